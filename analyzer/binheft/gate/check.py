"""Holding a build against its rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from binheft.build.commands import Progress, silent
from binheft.gate.amounts import resolved
from binheft.gate.bans import check_ban
from binheft.gate.baseline import counterparts, differences, removed
from binheft.gate.explain import explain, largest, savings_for
from binheft.gate.figures import figure, require_measurable, require_name
from binheft.gate.rules import about
from binheft.gate.running import Runnable, Runner, name_of
from binheft.gate.targets import Build, Selection, Target, select
from binheft.gate.waivers import TRAILER, obstacle, read_waivers
from binheft.ledger.load import shared_with
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import (
    LIMITS,
    RUN_METRICS,
    Budget,
    Check,
    Explanation,
    GateResult,
    Rules,
    Waiver,
    is_growth,
)
from binheft.model.memory import RESIDENT_METRICS, SMALLEST_RESIDENT_CHANGE
from binheft.model.savings import Finding
from binheft.model.size import Companions
from binheft.model.snapshot import Interval

_NO_COMPANIONS = Companions()
# In a large package every library may break a budget, and explaining one takes a while.
_MOST_EXPLAINED = 20


def run_gate(
    rules: Rules,
    files: Sequence[Path] = (),
    companions: Companions = _NO_COMPANIONS,
    since: str | None = None,
    progress: Progress = silent,
) -> GateResult:
    _require_baseline(rules)
    with_strings = any(budget.metric == "doc_strings" for budget in rules.budgets)
    with_strings |= any(ban.kind == "string" for ban in rules.bans)
    selection = select(rules, files, companions, with_strings)
    gate = Gate(selection, Runner(rules, progress))
    if rules.baseline:
        gate.load_baseline(rules.baseline, shared_with(rules.baseline, companions), with_strings)
    found = [
        (budget, check, subjects)
        for budget in rules.budgets
        for check, subjects in gate.check(budget)
    ]
    checks = [check for _, check, _ in found]
    notes = gate.notes

    waivers: tuple[Waiver, ...] = ()
    if rules.config and any(check.broken == "max_growth" for check in checks):
        waivers = _waivers(rules, since, notes)
    if waivers:
        checks = [
            replace(own, status="waived") if own.broken == "max_growth" else own for own in checks
        ]
    gravest = sorted(range(len(checks)), key=lambda index: checks[index].status != "fail")
    for index in [index for index in gravest if checks[index].broken][:_MOST_EXPLAINED]:
        checks[index] = replace(checks[index], explanation=gate.explain(*found[index]))

    bans = []
    for ban in rules.bans:
        with about(ban.where):
            bans += [check_ban(ban, target) for target in selection.targets.get(ban, [])]
    notes += gate.runner.notes
    notes += [
        f"{rule.where} needs files that were not given, and was not checked."
        for rule in selection.skipped
    ]
    baseline = str(rules.baseline) if rules.baseline else None
    return GateResult(tuple(checks), tuple(bans), waivers, baseline, tuple(dict.fromkeys(notes)))


def _waivers(rules: Rules, since: str | None, notes: list[str]) -> tuple[Waiver, ...]:
    if reason := obstacle(rules.root):
        if since is not None:
            raise BinheftError(f"--since {since}: {reason}")
        notes += [f"No {TRAILER} trailer could be read: {reason}"] * rules.allow_waivers
        return ()
    waivers = read_waivers(rules.root, since)
    if waivers and not rules.allow_waivers:
        notes.append(f"A commit has a {TRAILER} trailer, but [gate] does not set allow_waivers.")
    elif rules.allow_waivers and not waivers:
        notes.append(
            f"If the growth is meant, end a commit message with a blank line and "
            f"'{TRAILER}: <reason>'."
        )
    return waivers if rules.allow_waivers else ()


def judged(budget: Budget, subject: str, now: Interval, before: Interval | None) -> Check:
    """A limit is broken only when the whole of the interval is past it."""
    limits = {
        key: resolved(budget.limits[key], before.median if before else 0)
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
    )


@dataclass
class Gate:
    selection: Selection
    runner: Runner
    baseline: Build | None = None
    pairs: dict[Target, Target] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    findings: dict[Target, list[Finding]] = field(default_factory=dict)

    def load_baseline(self, path: Path, companions: Companions, with_strings: bool) -> None:
        self.baseline = Build()
        self.baseline.add(path, companions, with_strings)
        targets = [own for found in self.selection.targets.values() for own in found]
        self.pairs = counterparts(targets, self.baseline)
        self.notes += [note for pair in self.pairs.items() for note in differences(*pair)]

    def check(self, budget: Budget) -> list[tuple[Check, Sequence[Runnable]]]:
        """A check for each subject of the budget, with what it measured."""
        if not budget.command and budget not in self.selection.targets:
            return []
        with about(budget.where):
            return [
                (self._check(budget, name, subjects), subjects)
                for name, subjects in self._subjects(budget)
            ]

    def explain(self, budget: Budget, check: Check, subjects: Sequence[Runnable]) -> Explanation:
        if check.metric in RUN_METRICS:
            return Explanation(symbols=largest(self.runner.largest(subjects[0], check.metric)))
        targets = [own for own in subjects if isinstance(own, Target)]
        old = self._old(budget, targets)
        found = explain(check.metric, targets, old if (check.delta or 0) > 0 else [])
        # What a name is unknown for is worth saying only beside that name.
        if not all(cause.source for cause in found.symbols[:1] if cause.bytes):
            self.notes += [note for target in targets for note in target.ledger.notes]
        return replace(
            found, savings=savings_for(check.metric, targets, check.excess, self.findings)
        )

    def _subjects(self, budget: Budget) -> Iterator[tuple[str, Sequence[Runnable]]]:
        if budget.command:
            yield name_of(budget.command), [budget.command]
            return
        targets = self.selection.targets[budget]
        for target in targets:
            require_measurable(target, budget.metric)
            if budget.metric == "file":
                self.notes += [f"{target.name}: {note}" for note in target.artifact.notes]
        require_name(budget.metric, [*targets, *self._old(budget, targets)])
        # A new library beside known ones is growth, but a baseline with none is the wrong one.
        if self.baseline and budget.limits_growth and not self.pairs:
            names = [own.name for target in self.baseline.targets for own in target.members]
            hint = suggestion(targets[0].name, names) if names else "it holds no binary"
            raise BinheftError(f"the baseline has nothing like {targets[0].name}; {hint}")
        if budget.total:
            yield ", ".join(budget.patterns or [target.name for target in targets]), targets
        else:
            yield from ((target.name, [target]) for target in targets)

    def _check(self, budget: Budget, name: str, subjects: Sequence[Runnable]) -> Check:
        build = self.selection.build
        now = self._figure(budget.metric, subjects, None if build.is_live else build)
        check = judged(budget, name, now, self._earlier(budget, subjects))
        if not check.broken and any(replace(check, broken=key).excess > 0 for key in check.limits):
            self.notes.append(f"{budget.metric} of {name} is past a limit by less than the noise.")
        return check

    def _earlier(self, budget: Budget, subjects: Sequence[Runnable]) -> Interval | None:
        if self.baseline is None or (budget.metric in RUN_METRICS and not budget.limits_growth):
            return None
        new = [own for own in subjects if isinstance(own, Target) and own not in self.pairs]
        if new and not budget.limits_growth:
            return None
        self.notes += [f"{own.name} is not in the baseline, so all of it is growth." for own in new]
        old = subjects if budget.command else self._old(budget, subjects)
        try:
            return self._figure(budget.metric, old, self.baseline)
        except BinheftError as error:
            if budget.limits_growth:
                raise BinheftError(f"in the baseline, {error}", error.detail) from error
            return None

    def _old(self, budget: Budget, subjects: Sequence[Runnable]) -> list[Target]:
        """Their counterparts. A total was also made of the files that have since gone."""
        old = [self.pairs[own] for own in subjects if isinstance(own, Target) and own in self.pairs]
        if budget.total and self.baseline:
            old += removed(budget.patterns, self.baseline, self.pairs)
        return old

    def _figure(self, metric: str, subjects: Sequence[Runnable], records: Build | None) -> Interval:
        if metric in RUN_METRICS and subjects:
            return self.runner.interval(subjects[0], metric, records)
        total = sum(figure(own, metric) for own in subjects if isinstance(own, Target))
        return Interval(total, total, total)


def _require_baseline(rules: Rules) -> None:
    if rules.baseline and not rules.baseline.exists():
        raise BinheftError(
            f"{rules.baseline}: the baseline is missing; make it from the earlier build with "
            f"'binheft snapshot --output {rules.baseline}'"
        )
    for budget in rules.budgets:
        if budget.limits_growth and not rules.baseline:
            raise BinheftError(
                f"{budget.where}: growth needs a baseline; give --baseline FILE, or 'baseline' "
                "in [gate]"
            )
