"""Trying the levers one after another, each on top of those that were kept."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from binheft.build.commands import Progress
from binheft.levers import table
from binheft.levers.lever import Lever
from binheft.levers.toolchain import Flags
from binheft.model.gate import COUNT_METRICS
from binheft.model.memory import RESIDENT_METRICS, SMALLEST_RESIDENT_CHANGE
from binheft.model.shrink import Status, Step
from binheft.model.units import format_size
from binheft.shrink.bench import Bench, Size
from binheft.shrink.choices import Choice, Chooser
from binheft.shrink.figures import PADDED_METRICS
from binheft.shrink.prospects import Prospects
from binheft.shrink.steps import Group, Kept, kept_steps, name_of, parts_of, with_run

# The others build on the first. Unwind tables go only after exceptions, LTO makes every later link
# slow, the others' tests need their asserts, and an order suits only the code it came from.
_FIRST = (table.OPTIMIZE_SIZE, table.COLLECT)
_LAST = (
    table.NO_UNWIND_TABLES,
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
_UNKNOWN = Size()
_OUT_OF_BUILDS = "the builds ran out; raise --builds"


@dataclass(frozen=True)
class _State:
    choice: Choice
    value: int
    content: int
    steady: int | None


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
        self._kept: list[Kept] = []
        self._others: list[Step] = []
        self._waiting: list[Group] = []

    def run(self, levers: Sequence[Lever]) -> list[Step]:
        hopeful = [lever for lever in levers if self._is_hopeful(lever)]
        hopeful.sort(key=lambda lever: -self._prospects.gain(lever))
        allowed = self._planned([lever for lever in hopeful if self._goal.allows(lever)])
        self._waiting = allowed + [(own,) for own in hopeful if not self._goal.allows(own)]
        while self._waiting:
            group = self._waiting.pop(0)
            if step := (self._try if self._goal.allows(group[0]) else self._price)(group):
                self._others.append(step)
                if step.status in (Status.REJECTED, Status.NO_GAIN):
                    self._progress(f"  {step.status}: {step.reason}")
        for lever in self._riders():
            reason = "any little that it saves is lost in the padding between segments"
            self._others.append(
                replace(self._step((lever,), Status.NO_GAIN, reason, None), delta=0)
            )
        steps = kept_steps(self._chooser, self._kept, self.best.choice.linker) + self._others
        return sorted(steps, key=lambda step: list(Status).index(step.status))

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
            self._others.append(replace(self._step((lever,), status, reason, None), hopeless=True))
        return not reason

    def _planned(self, levers: list[Lever]) -> list[Group]:
        """Of levers with the most promising first: those that the builds allow, then the others."""
        costly = [lever for lever in levers if self._may_compile(lever)]
        excess = len(costly) - self._builds_left()
        linker = self.best.choice.linker
        mild = [own for own in costly if own in _MILD and not self._chooser.refusal(own, linker)]
        shared = tuple(mild[-excess - 1 :]) if excess > 0 else ()
        groups = [(lever,) for lever in levers if lever not in shared] + [shared] * bool(shared)
        # An order gains the most where it is wanted, and needs the sections of `collect`.
        sure = (table.ORDER_FUNCTIONS, table.COLLECT) if self._goal.counts_clean_pages else _FIRST
        groups.sort(key=lambda own: (own[0] not in sure, -sum(map(self._prospects.gain, own))))
        beyond = [group for group in groups if group[0] in costly][max(0, self._builds_left()) :]

        def turn(group: Group) -> int:
            lever = group[0]
            early = _FIRST.index(lever) - len(_FIRST) if lever in _FIRST else 0
            return _LAST.index(lever) + 1 if group == (lever,) and lever in _LAST else early

        planned = sorted((group for group in groups if group not in beyond), key=turn)
        return planned + [(lever,) for group in beyond for lever in group]

    def _may_compile(self, lever: Lever) -> bool:
        own, apart = map(self._chooser.compile_flags, (lever, table.COLLECT))
        has = set() if lever is table.COLLECT else set(apart.words)
        return not self._bench.start.can_relink or not has.issuperset(own.words)

    def _builds_left(self) -> int:
        """One is set aside for the proof, and one for a recipe that may have to be made firmer."""
        bench = self._bench
        unproven = bench.builds == 1 and bench.trees.recipe.works_by_variables
        return self._goal.builds - bench.builds - 1 - (unproven and self._goal.builds > 3)

    def _sizes(self, group: Group) -> list[tuple[Choice, Size]]:
        """Of each way that the builds allow, the best first."""
        bench, name = self._bench, name_of(group)
        sizes: list[tuple[Choice, Size]] = []
        for way in self._chooser.ways(self._base.choice, group):
            compiles = bench.compiles(way)
            if compiles and (sizes or self._builds_left() < 1):
                break
            step = f"build {bench.builds + 1} of {self._goal.builds}" if compiles else "relink"
            flags = self._step(group, Status.KEPT, "", way).flags
            self._progress(f"[{step}{self._time_left(compiles)}] {name}: {flags}")
            sizes.append((way, bench.size(way, name)))
        return sorted(sizes, key=lambda own: (bool(own[1].problem), own[1].value, own[1].content))

    def _try(self, group: Group) -> Step | None:
        """None if it is kept."""
        bench = self._bench
        if table.ORDER_FUNCTIONS in group and (problem := bench.find_order(self._base.choice)):
            return self._step(group, Status.NOT_TRIED, problem, None)
        if not (sizes := self._sizes(group)):
            return self._step(group, Status.NOT_TRIED, self._why_not_tried(group), None)
        way, size = sizes[0]
        if size.value is None or size.problem:
            return self._step(group, Status.REJECTED, size.problem, way, size)
        switched = way.linker != self._base.choice.linker
        no_gain = self._why_no_gain(size.value, size, switched)
        if no_gain and (switched or not self._may_ride(group, size)):
            return self._step(group, Status.NO_GAIN, no_gain, way, size)
        if (verdict := bench.verdict(way, name_of(group))).problem:
            return with_run(self._step(group, Status.REJECTED, verdict.problem, way, size), verdict)
        bench.keep(way)
        self.notes += size.notes
        kept = Kept((*group, *self._riders()), size.value - self.best.value, verdict, switched)
        self._base = _State(way, size.value, size.content, size.steady)
        linker = f", with {way.linker}" * switched
        self._progress(
            "  kept for now" if no_gain else f"  kept{linker}: {self._amount(kept.delta)}"
        )
        if not no_gain:
            self._kept.append(kept)
            self.best = self._base
        return None

    def _why_no_gain(self, value: int, size: Size, switched: bool) -> str:
        gain, noise, steady = self.best.value - value, self._noise(size), self.best.steady
        if gain <= 0:
            return "it makes it larger" if -gain > noise else "it saves nothing"
        if gain <= noise or (steady and size.steady and steady - size.steady <= noise):
            return "what it saves could be chance"
        if switched and gain <= _WORTH_ANOTHER_LINKER * self.best.value:
            return "it saves too little to change the linker for"
        return ""

    def _price(self, group: Group) -> Step:
        if sizes := self._sizes(group):
            way, size = sizes[0]
            measured = _UNKNOWN if size.problem else size
            return self._step(group, Status.NOT_ALLOWED, size.problem, way, measured)
        reason = self._why_not_tried(group)
        if about := self._prospects.about(group[0]):
            reason = f"as it comes, it has {format_size(about)} of what this removes; {reason}"
        return self._step(group, Status.NOT_ALLOWED, reason, None)

    def _why_not_tried(self, group: Group) -> str:
        possible = self._chooser.ways(self._base.choice, group)
        return _OUT_OF_BUILDS if possible else "no linker takes it with the steps that were kept"

    def _noise(self, size: Size) -> int:
        least = SMALLEST_RESIDENT_CHANGE if self._goal.metric in RESIDENT_METRICS else 0
        return max(least, size.noise)

    def _may_ride(self, group: Group, size: Size) -> bool:
        """Sections of their own are also what folding, hiding and ordering need."""
        assert size.value is not None
        does_no_harm = self._goal.counts_clean_pages or size.value <= self.best.value + self._noise(
            size
        )
        if table.COLLECT in group and does_no_harm:
            return True
        saves = size.content < self._base.content - _WORTH_KEEPING
        return saves and self._goal.metric in PADDED_METRICS

    def _riders(self) -> Group:
        return self._base.choice.levers[len(self.best.choice.levers) :]

    def _step(
        self, group: Group, status: Status, reason: str, way: Choice | None, size: Size = _UNKNOWN
    ) -> Step:
        linker = way.linker if way else self._base.choice.linker
        parts = parts_of(self._chooser, group, linker, linker != self._base.choice.linker)
        if status == Status.NOT_ALLOWED:
            reason = "; ".join(filter(None, (f"needs --allow {group[0].risk}", reason)))
        delta = None if size.value is None else size.value - self.best.value
        return Step(parts, status, delta, reason)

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
