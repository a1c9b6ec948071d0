"""Holding a build against its rules."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from binheft.build.commands import Progress, silent
from binheft.gate.amounts import resolved
from binheft.gate.bans import check_ban
from binheft.gate.baseline import Baseline, differences
from binheft.gate.evidence import require_absence
from binheft.gate.explain import Explainer
from binheft.gate.figures import capacity, earlier_figure, figure, regions_of, require_name
from binheft.gate.running import Runnable, Runner, name_of
from binheft.gate.selection import select, wants_download
from binheft.gate.slices import in_todays_slices
from binheft.gate.targets import Build, Target
from binheft.gate.waivers import waivers_for
from binheft.ledger.load import shared_with
from binheft.model.errors import BinheftError
from binheft.model.gate import (
    LIMITS,
    RUN_METRICS,
    Ban,
    Budget,
    Check,
    GateResult,
    Outcome,
    Rule,
    Rules,
    Unknown,
    Waiver,
    is_growth,
)
from binheft.model.memory import RESIDENT_METRICS, SMALLEST_RESIDENT_CHANGE
from binheft.model.regions import Region
from binheft.model.size import Companions
from binheft.model.snapshot import Interval

_NO_COMPANIONS = Companions()
# In a large package every library may break a budget, and explaining one takes a while.
_MOST_EXPLAINED = 20


@dataclass
class Measured:
    """A check, with the two sides that it is of."""

    budget: Budget
    check: Check
    subjects: Sequence[Runnable]
    earlier: Sequence[Target]


def run_gate(
    rules: Rules,
    files: Sequence[Path] = (),
    companions: Companions = _NO_COMPANIONS,
    since: str | None = None,
    progress: Progress = silent,
) -> GateResult:
    baseline = str(rules.baseline) if rules.baseline else None
    with_strings = any(budget.metric == "doc_strings" for budget in rules.budgets)
    with_strings |= any(ban.kind == "string" for ban in rules.bans)
    try:
        gate = Gate(rules, files, companions, with_strings, progress)
        if rules.baseline and not any(budget.limits_growth for budget in rules.budgets):
            gate.require_baseline()
    except BinheftError as error:
        every: list[Rule] = [*rules.budgets, *rules.bans]
        unknown = [Unknown(_subject(rule, files), rule, str(error), True) for rule in every]
        return GateResult(tuple(unknown), (), baseline, ())
    found = [own for budget in rules.budgets for own in gate.check(budget)]
    broken = [own for own in found if isinstance(own, Measured) and own.check.broken]
    waivers: tuple[Waiver, ...] = ()
    if rules.config and (grown := [own for own in broken if own.check.broken == "max_growth"]):
        waivers, notes = waivers_for(rules, since)
        gate.notes += notes
        for own in grown if waivers else ():
            own.check = replace(own.check, status="waived")
    explainer = Explainer(gate.runner, gate.notes)
    for own in sorted(broken, key=lambda own: own.check.status != "fail")[:_MOST_EXPLAINED]:
        regions = gate.regions(own.budget)
        explanation = explainer.explain(own.check, own.subjects, own.earlier, regions)
        own.check = replace(own.check, explanation=explanation)
    if len(broken) > _MOST_EXPLAINED:
        gate.notes.append(f"Causes are given for the first {_MOST_EXPLAINED} broken budgets only.")
    outcomes: list[Outcome] = [own.check if isinstance(own, Measured) else own for own in found]
    outcomes += [own for ban in rules.bans for own in gate.search(ban)]
    return GateResult(tuple(outcomes), waivers, baseline, gate.all_notes())


def require_known(result: GateResult) -> None:
    if result.unknown:
        raise BinheftError(str(result.unknown[0]))


def judged(
    budget: Budget, subject: str, now: Interval, before: Interval | None, room: int | None = None
) -> Check:
    """A limit is broken only when the whole of the interval is past it."""
    limits = {
        key: resolved(budget.limits[key], before.median if before and is_growth(key) else room or 0)
        for key in LIMITS
        if key in budget.limits and (before or not is_growth(key))
    }
    floor = SMALLEST_RESIDENT_CHANGE if budget.metric in RESIDENT_METRICS else 0

    def is_broken(key: str) -> bool:
        if before and is_growth(key):
            return now.low - before.high > max(limits[key], floor)
        return now.low > limits[key]

    broken = next(filter(is_broken, limits), None)
    return Check(
        subject,
        budget.metric,
        now.median,
        before.median if before else None,
        (now.low, now.high) if budget.metric in RUN_METRICS else None,
        limits,
        "pass" if broken is None else "fail" if broken.startswith("max") else "warn",
        broken,
        room,
    )


class Gate:
    """Today's files, and the baseline's once a budget asks for them."""

    def __init__(
        self,
        rules: Rules,
        files: Sequence[Path],
        companions: Companions,
        with_strings: bool,
        progress: Progress,
    ) -> None:
        self.rules, self._companions, self._with_strings = rules, companions, with_strings
        self.selection = select(rules, files, companions, with_strings)
        self.runner = Runner(rules, progress)
        self.notes: list[str] = []

    def check(self, budget: Budget, with_baseline: bool = True) -> Iterator[Measured | Unknown]:
        """One for each subject of the budget."""
        yield from self._lacking(budget)
        for name, subjects in self._subjects(budget):
            try:
                yield self._measure(budget, name, subjects, with_baseline)
            except BinheftError as error:
                yield Unknown(name, budget, str(error))

    def search(self, ban: Ban) -> Iterator[Outcome]:
        yield from self._lacking(ban)
        for target in self.selection.targets.get(ban, []):
            try:
                yield check_ban(ban, target)
            except BinheftError as error:
                yield Unknown(target.name, ban, str(error))
            if ban.kind == "string" and any(own.pieces is None for own in target.inventories):
                self.notes.append(
                    f"The snapshot of {target.name} is too old to show text that instructions "
                    "build; make it again with 'binheft snapshot'."
                )
            if ban.kind == "import" and not any(own.imports for own in target.inventories):
                self.notes.append(
                    f"{target.name} imports nothing at all. To find what is linked in "
                    "statically, forbid a 'symbol'."
                )

    def regions(self, budget: Budget) -> tuple[Region, ...]:
        return (*self.rules.regions, *budget.regions)

    def require_baseline(self) -> Baseline:
        if isinstance(self.baseline, BinheftError):
            raise self.baseline
        return self.baseline

    def all_notes(self) -> tuple[str, ...]:
        selection = self.selection
        left_out = [
            f"{target.name}: {note}"
            for target in selection.build.targets
            for note in target.artifact.notes
        ]
        unchecked = [
            f"{rule.where} needs files that were not given, and was not checked."
            for rule in selection.skipped
        ]
        unchecked += [
            f"{rule.where} is a total, so the files that were not given count in it too."
            for rule in selection.partial
            if isinstance(rule, Budget) and rule.total
        ]
        return tuple(dict.fromkeys([*self.notes, *left_out, *self.runner.notes, *unchecked]))

    @cached_property
    def baseline(self) -> Baseline | BinheftError:
        """Or why there is none."""
        if (path := self.rules.baseline) is None:
            return BinheftError(
                "growth needs a baseline; give --baseline FILE, or 'baseline' in [gate]"
            )
        if not path.exists():
            return BinheftError(
                f"{path}: the baseline is missing; make it from the earlier build with "
                f"'binheft snapshot --output {path}'"
            )
        build, companions = Build(), shared_with(path, self._companions)
        try:
            build.add(path, companions, self._with_strings, wants_download(self.rules))
        except BinheftError as error:
            return error
        return Baseline(build, self.selection, self.rules)

    def _lacking(self, rule: Rule) -> list[Unknown]:
        reasons = self.selection.lacking.get(rule, [])
        return [Unknown(_subject(rule), rule, reason) for reason in reasons]

    def _subjects(self, budget: Budget) -> Iterator[tuple[str, Sequence[Runnable]]]:
        targets = self.selection.targets.get(budget, [])
        if budget.command:
            yield name_of(budget.command), [budget.command]
        elif not budget.total:
            yield from ((target.name, [target]) for target in targets)
        elif targets and budget not in self.selection.lacking:
            yield ", ".join(budget.patterns or [target.name for target in targets]), targets

    def _measure(
        self, budget: Budget, name: str, subjects: Sequence[Runnable], with_baseline: bool
    ) -> Measured:
        build = self.selection.build
        targets = [own for own in subjects if isinstance(own, Target)]
        if budget.metric in RUN_METRICS:
            now = self.runner.interval(subjects[0], budget.metric, None if build.is_live else build)
        else:
            now = _exactly(sum(figure(own, budget.metric, self.regions(budget)) for own in targets))
        before, earlier = self._before(budget, targets) if with_baseline else (None, [])
        known = list(self.selection.targets.get(budget, []))
        if self.rules.baseline and isinstance(self.baseline, Baseline):
            known += [*earlier, *filter(None, map(self.baseline.pairs.get, known))]
        require_name(budget.metric, known)
        for target in targets if not now.high else ():
            require_absence(target, budget.metric)
        check = judged(budget, name, now, before, self._capacity(budget, targets))
        rooms = {key: -replace(check, broken=key).excess for key in check.limits}
        room = min((own for key, own in rooms.items() if key.startswith("max")), default=math.inf)
        if check.status != "fail" and (why := self.runner.doubt(subjects[0], check.metric, room)):
            raise BinheftError(f"{budget.metric} of {name} may be higher than was seen: {why}")
        if not check.broken and min(rooms.values(), default=0) < 0:
            self.notes.append(f"{budget.metric} of {name} is past a limit by less than the noise.")
        return Measured(budget, check, subjects, earlier)

    def _before(
        self, budget: Budget, targets: Sequence[Target]
    ) -> tuple[Interval | None, list[Target]]:
        """A budget that does not limit growth shows the earlier figure only where there is one."""
        if budget.limits_growth:
            return self._earlier(budget, targets)
        try:
            is_paired = all(own in self.require_baseline().pairs for own in targets)
            if is_paired and budget.metric not in RUN_METRICS:
                return self._earlier(budget, targets)
        except BinheftError:
            pass
        return None, []

    def _earlier(self, budget: Budget, targets: Sequence[Target]) -> tuple[Interval, list[Target]]:
        baseline = self.require_baseline()
        earlier = baseline.earlier(budget, targets) if targets else []
        for own in targets:
            if own in baseline.pairs:
                old = baseline.pairs[own]
                alike = in_todays_slices(old, own, self.notes)
                earlier = [alike if other is old else other for other in earlier]
                self.notes += differences(own, alike)
            else:
                self.notes.append(f"{own.name} is not in the baseline, so all of it is growth.")
        try:
            if budget.metric not in RUN_METRICS:
                regions = regions_of(targets, self.regions(budget))
                return _exactly(earlier_figure(earlier, targets, budget.metric, regions)), earlier
            if not (subjects := [budget.command] if budget.command else earlier):
                return _exactly(0), earlier
            return self.runner.interval(subjects[0], budget.metric, baseline.build), earlier
        except BinheftError as error:
            raise BinheftError(f"in the baseline, {error}", error.detail) from error

    def _capacity(self, budget: Budget, targets: Sequence[Target]) -> int | None:
        rooms = [capacity(own, budget.metric, self.regions(budget)) for own in targets]
        room = budget.capacity or (rooms[0] if len(set(rooms)) == 1 else None)
        shares = [key for key, own in budget.limits.items() if isinstance(own, Fraction)]
        if room is None and not all(map(is_growth, shares)):
            raise BinheftError(
                f"a percentage needs the capacity of {budget.metric}; give the map that GNU ld "
                "wrote, or 'regions' or 'capacity' in the config"
            )
        return room


def _exactly(value: int) -> Interval:
    return Interval(value, value, value)


def _subject(rule: Rule, files: Sequence[Path] = ()) -> str:
    if isinstance(rule, Budget) and rule.command:
        return name_of(rule.command)
    return ", ".join(rule.patterns or [file.as_posix() for file in files])
