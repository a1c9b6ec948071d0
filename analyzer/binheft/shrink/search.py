"""Trying the levers one after another, each on top of those that were kept."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from binheft.build.commands import Progress
from binheft.levers import table
from binheft.levers.lever import RECIPE, SOURCE, Lever
from binheft.levers.toolchain import Flags
from binheft.model.gate import COUNT_METRICS
from binheft.model.memory import RESIDENT_METRICS, SMALLEST_RESIDENT_CHANGE
from binheft.model.shrink import Status, Step
from binheft.model.units import format_size
from binheft.shrink.bench import Bench, Size, Verdict
from binheft.shrink.choices import Choice, Chooser
from binheft.shrink.figures import PADDED_METRICS
from binheft.shrink.prospects import Prospects
from binheft.shrink.trees import compiled_part

Group = tuple[Lever, ...]
"""Levers that are tried in one build."""

# The others build on the first. LTO makes every later link slow, the tests of the others need
# their asserts, and an order holds only for the code that it was taken from.
_FIRST = (table.OPTIMIZE_SIZE, table.COLLECT)
_LAST = (
    table.OTHER_LINKER,
    table.FOLD_SAFE,
    table.FOLD,
    table.MERGE_STRINGS,
    table.LTO,
    table.NO_ASSERTS,
    table.ORDER_FUNCTIONS,
)
# Those that seldom lose or break, and so may share a build when builds are short.
_MILD = (
    table.NO_PLT,
    table.NO_INTERPOSITION,
    table.MERGE_CONSTANTS,
    table.HIDE_INLINES,
    table.SOURCE_PATHS,
    table.NO_STACK_CHECKS,
    table.OPTIMIZE_SMALLEST,
    table.BIND_SYMBOLIC,
    table.SEGMENT_PADDING,
    table.NO_RELRO,
    table.PACK_RELOCATIONS,
    table.MERGE_STRINGS,
)
_WORTH_ANOTHER_LINKER = 0.005
_WORTH_KEEPING = 64
_OUT_OF_BUILDS = "the builds ran out; raise --builds"


@dataclass(frozen=True)
class _State:
    choice: Choice
    value: int
    content: int
    steady: int | None


@dataclass(frozen=True)
class _Kept:
    group: Group
    delta: int
    verdict: Verdict
    switched: bool
    """It brought another linker."""


class Search:
    def __init__(
        self, bench: Bench, chooser: Chooser, prospects: Prospects, progress: Progress
    ) -> None:
        self._bench, self._chooser, self._prospects = bench, chooser, prospects
        self._goal, self._progress = bench.goal, progress
        plain = chooser.choice((), chooser.toolchain.linker)
        self.best = self._base = _State(
            plain, bench.start.value, bench.start.content, bench.start.steady
        )
        """`_base` also has the levers that saved bytes inside padding, and may yet save a page."""
        self.notes: list[str] = []
        self._kept: list[_Kept] = []
        self._others: list[Step] = []
        self._waiting: list[Group] = []

    def run(self, levers: Sequence[Lever]) -> list[Step]:
        hopeful = [lever for lever in levers if self._is_hopeful(lever)]
        hopeful.sort(key=lambda lever: -self._prospects.gain(lever))
        allowed = self._planned([lever for lever in hopeful if self._goal.allows(lever)])
        self._waiting = allowed + [(own,) for own in hopeful if not self._goal.allows(own)]
        while self._waiting:
            group = self._waiting.pop(0)
            (self._try if self._goal.allows(group[0]) else self._price)(group)
        for lever in self._riders():
            reason = "the little that it saves is lost in the padding between segments"
            self._others.append(self._step((lever,), Status.NO_GAIN, 0, reason))
        kept = self._kept_steps()
        return kept + sorted(self._others, key=lambda step: list(Status).index(step.status))

    def _is_hopeful(self, lever: Lever) -> bool:
        """One that is not gets its step here, unless this toolchain has no such thing."""
        chooser = self._chooser
        own = (chooser.own_flags(lever, linker) for linker in chooser.linkers)
        flags = next((flags for flags in own if flags is not None), None)
        if not flags and (lever is not table.OTHER_LINKER or len(chooser.linkers) < 2):
            return False
        reason = self._prospects.hopeless(lever, flags or Flags())
        if not reason and not chooser.ways(self.best.choice, [lever]):
            reason = f"the toolchain refuses it: {chooser.refusal(lever, self.best.choice.linker)}"
        if reason:
            status = Status.NOT_TRIED if self._goal.allows(lever) else Status.NOT_ALLOWED
            self._others.append(self._step((lever,), status, None, reason))
        return not reason

    def _planned(self, levers: list[Lever]) -> list[Group]:
        """Of levers with the most promising first: those that the builds allow, then the others."""
        costly = [lever for lever in levers if self._may_compile(lever)]
        excess = len(costly) - self._builds_left()
        linker = self.best.choice.linker
        mild = [own for own in costly if own in _MILD and not self._chooser.refusal(own, linker)]
        shared = tuple(mild[-excess - 1 :]) if excess > 0 else ()
        groups = [(lever,) for lever in levers if lever not in shared] + [shared] * bool(shared)
        groups.sort(key=lambda group: -sum(map(self._prospects.gain, group)))
        beyond = [group for group in groups if group[0] in costly][max(0, self._builds_left()) :]

        def turn(group: Group) -> int:
            lever = group[0]
            early = _FIRST.index(lever) - len(_FIRST) if lever in _FIRST else 0
            return _LAST.index(lever) + 1 if group == (lever,) and lever in _LAST else early

        return sorted((group for group in groups if group not in beyond), key=turn) + [
            (lever,) for group in beyond for lever in group
        ]

    def _may_compile(self, lever: Lever) -> bool:
        own = lever.compilers.get(self._chooser.toolchain.compiler, Flags())
        apart = table.COLLECT.compilers.get(self._chooser.toolchain.compiler, Flags())
        has = set() if lever is table.COLLECT else set(apart.compile)
        return not self._bench.start.can_relink or not has.issuperset(compiled_part(own).words)

    def _builds_left(self) -> int:
        """One is set aside for the proof, and one for a recipe that may have to be made firmer."""
        bench = self._bench
        unproven = bench.builds == 1 and bench.trees.recipe.works_by_variables
        return self._goal.builds - bench.builds - 1 - (unproven and self._goal.builds > 3)

    def _sizes(self, group: Group) -> list[tuple[Choice, Size]]:
        """Of each way that the builds allow, the best first."""
        bench, name = self._bench, _name(group)
        sizes: list[tuple[Choice, Size]] = []
        for way in self._chooser.ways(self._base.choice, group):
            compiles = bench.compiles(way)
            if compiles and (sizes or self._builds_left() < 1):
                break
            step = f"build {bench.builds + 1} of {self._goal.builds}" if compiles else "relink"
            flags = _shown(self._flags(group, way, way.linker != self._base.choice.linker))
            self._progress(f"[{step}{self._time_left(compiles)}] {name}: {flags}")
            sizes.append((way, bench.size(way, name)))
        return sorted(sizes, key=lambda own: (bool(own[1].problem), own[1].value, own[1].content))

    def _try(self, group: Group) -> None:
        bench, name = self._bench, _name(group)
        if table.ORDER_FUNCTIONS in group and (problem := bench.find_order(self._base.choice)):
            return self._drop(group, Status.NOT_TRIED, None, problem)
        if not (sizes := self._sizes(group)):
            return self._drop(group, Status.NOT_TRIED, None, self._why_not_tried(group))
        way, size = sizes[0]
        if size.value is None or size.problem:
            return self._drop(group, Status.REJECTED, self._delta(size), size.problem, way)
        switched = way.linker != self._base.choice.linker
        gains = self.best.value - size.value > self._least_gain(size, switched)
        if size.steady is not None and self.best.steady is not None:
            gains &= self.best.steady - size.steady > SMALLEST_RESIDENT_CHANGE
        if not gains and (switched or not self._may_ride(group, size)):
            reason = "it saves too little to change the linker for" if switched else "it is noise"
            reason = reason if size.value < self.best.value else "it saves nothing"
            reason = "it makes it larger" if size.value > self.best.value + size.noise else reason
            return self._drop(group, Status.NO_GAIN, self._delta(size), reason, way)
        if (verdict := bench.verdict(way, name)).problem:
            self._drop(group, Status.REJECTED, self._delta(size), verdict.problem, way)
            self._others[-1] = replace(
                self._others[-1], cpu_seconds=verdict.cpu_seconds, rss=verdict.rss
            )
            return None
        bench.keep(way)
        self.notes += size.notes
        group, delta = (*group, *self._riders()), size.value - self.best.value
        self._base = _State(way, size.value, size.content, size.steady)
        if gains:
            self._kept.append(_Kept(group, delta, verdict, switched))
            self.best = self._base
        return self._progress(f"  kept: {self._amount(delta)}" if gains else "  kept for now")

    def _price(self, group: Group) -> None:
        sizes, about = self._sizes(group), self._prospects.about(group[0])
        way, size = sizes[0] if sizes else (None, Size(problem=self._why_not_tried(group)))
        reason = size.problem
        if not sizes and about:
            reason = (
                f"the project as it comes has {format_size(about)} of what it removes; {reason}"
            )
        delta = None if size.problem else self._delta(size)
        self._others.append(self._step(group, Status.NOT_ALLOWED, delta, reason, way))

    def _why_not_tried(self, group: Group) -> str:
        possible = self._chooser.ways(self._base.choice, group)
        return _OUT_OF_BUILDS if possible else "no linker takes it with the steps that were kept"

    def _least_gain(self, size: Size, switched: bool) -> float:
        noise = SMALLEST_RESIDENT_CHANGE if self._goal.metric in RESIDENT_METRICS else 0
        return max(noise, size.noise, switched * _WORTH_ANOTHER_LINKER * self.best.value)

    def _may_ride(self, group: Group, size: Size) -> bool:
        """Sections of their own are also what folding, hiding and ordering need."""
        assert size.value is not None
        if table.COLLECT in group and size.value <= self.best.value + self._least_gain(size, False):
            return True
        saves = size.content < self._base.content - _WORTH_KEEPING
        return saves and self._goal.metric in PADDED_METRICS

    def _riders(self) -> Group:
        return self._base.choice.levers[len(self.best.choice.levers) :]

    def _delta(self, size: Size) -> int | None:
        return None if size.value is None else size.value - self.best.value

    def _drop(
        self,
        group: Group,
        status: Status,
        delta: int | None,
        reason: str,
        way: Choice | None = None,
    ) -> None:
        self._others.append(self._step(group, status, delta, reason, way))
        if way:
            self._progress(f"  {status}: {reason}")

    def _kept_steps(self) -> list[Step]:
        """A step that a later change of linker undid gives its saving to the step that did so."""
        final, steps = self.best.choice, []
        last = next((kept for kept in reversed(self._kept) if kept.switched), None)
        undone = 0
        for kept in self._kept:
            stays = [own for own in kept.group if not self._chooser.refusal(own, final.linker)]
            stays = [own for own in stays if own is not table.OTHER_LINKER or kept is last]
            for lever in (own for own in kept.group if own not in stays):
                reason = f"{_name(last.group if last else ())} needs {final.linker}, and saves more"
                self._others.append(self._step((lever,), Status.NO_GAIN, None, reason))
            if not stays:
                undone += kept.delta
                continue
            delta = kept.delta + undone * (kept is last)
            step = self._step(tuple(stays), Status.KEPT, delta, "", final, kept is last)
            steps.append(replace(step, cpu_seconds=kept.verdict.cpu_seconds, rss=kept.verdict.rss))
        return steps

    def _flags(self, group: Group, way: Choice | None, switched: bool) -> Flags:
        chooser = self._chooser
        linkers = [way.linker] if way else [self._base.choice.linker, *chooser.linkers]
        flags = chooser.linker_flags(linkers[0]) if switched else Flags()
        for lever in group:
            flags += next(filter(None, (chooser.own_flags(lever, own) for own in linkers)), Flags())
        return flags

    def _step(
        self,
        group: Group,
        status: Status,
        delta: int | None,
        reason: str,
        way: Choice | None = None,
        switched: bool | None = None,
    ) -> Step:
        if switched is None:
            switched = way is not None and way.linker != self._base.choice.linker
        risks = tuple(dict.fromkeys(str(lever.risk) for lever in group if lever.risk))
        if status == Status.NOT_ALLOWED:
            reason = "; ".join(filter(None, (f"needs --allow {risks[0]}", reason)))
        return Step(
            _name(group),
            "; ".join(lever.title for lever in group),
            _shown(self._flags(group, way, switched)),
            status,
            delta,
            reason,
            risks,
            " ".join(dict.fromkeys(lever.price for lever in group if lever.price)),
        )

    def _amount(self, delta: int) -> str:
        return f"{delta:+,}" if self._goal.metric in COUNT_METRICS else format_size(delta, True)

    def _time_left(self, compiles: bool) -> str:
        taken = self._bench.seconds
        if not taken[True]:
            return ""
        costly = sum(self._may_compile(group[0]) for group in self._waiting) + compiles
        counts = {
            True: min(costly, self._builds_left()) + 1,
            False: len(self._waiting) - costly + 1,
        }
        left = sum(n * statistics.mean(taken[kind] or [0]) for kind, n in counts.items())
        # About half of the steps gain, and so are tested.
        left += statistics.mean(self._bench.seconds_to_judge or [0]) * sum(counts.values()) / 2
        return f", about {left / 60:.0f} min left" if left > 90 else f", about {left:.0f} s left"


def _name(group: Group) -> str:
    return " + ".join(lever.name for lever in group)


def _shown(flags: Flags) -> str:
    return str(flags.replacing(RECIPE, "").replacing(SOURCE, "$SOURCE"))


def shown_flags(choice: Choice) -> str:
    return _shown(choice.flags)
