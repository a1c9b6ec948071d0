"""Measuring a build with some levers, and finding out whether they broke anything."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from binheft.build.exports import read_exports
from binheft.files import write_atomically
from binheft.levers.table import EXPORTS_FILE, HIDE, ORDER_FILE
from binheft.levers.toolchain import Flags, Linker
from binheft.memory.comparison import compare_measurements
from binheft.memory.native import UnavailableError
from binheft.memory.ordering import order_for
from binheft.model.errors import BinheftError
from binheft.model.experiment import checksum_of
from binheft.model.memory import Measurement, MemoryComparison
from binheft.shrink.baseline import Baseline
from binheft.shrink.builder import Builder
from binheft.shrink.choices import Choice
from binheft.shrink.figures import figures_of
from binheft.shrink.goal import Goal
from binheft.shrink.running import Runner, slowdown
from binheft.shrink.stage import Journal, Tree
from binheft.shrink.start import Start, find_start
from binheft.shrink.trees import Trees, compiled_part

# How each linker's order file names a function.
_ORDER_PREFIXES = {Linker.GOLD: ".text.", Linker.LD64: "_", Linker.LD64_LLD: "_"}


@dataclass(frozen=True)
class Size:
    value: int | None = None
    content: int = 0
    noise: int = 0
    """How far from `value` another run could be."""
    steady: int | None = None
    """The part of an RSS that does not move by chance."""
    problem: str = ""
    notes: list[str] = field(default_factory=list)
    retried: bool = False
    """The build was made again, with a recipe that overrides it."""
    forceful: bool = False
    """Such a recipe is needed from here on."""


@dataclass(frozen=True)
class Verdict:
    problem: str = ""
    cpu_seconds: float | None = None
    rss: int | None = None


@dataclass(frozen=True)
class Order:
    names: list[str]
    problem: str = ""


class Bench:
    def __init__(self, builder: Builder, baseline: Baseline, goal: Goal, journal: Journal) -> None:
        self.builder, self.baseline, self.goal, self._journal = builder, baseline, goal, journal
        self.files = builder.stage.home / "files"
        self.trees = Trees(builder, baseline, baseline.recipe, self.files)
        self.runner = Runner(builder, baseline.artifact, goal)
        self.builds = 1
        self.seconds: dict[bool, list[float]] = {False: [], True: []}
        """What each trial took, by whether it compiled."""
        self.seconds_to_judge: list[float] = []
        self.links_arrive = False
        self._order: list[str] = []
        self._compiled = {Tree.KEPT: Flags()}
        setup = builder.setup
        self._question = (baseline.artifact, goal.metric, goal.max_slowdown, setup)
        interface = baseline.interfaces.get(baseline.artifact)
        script = interface.script(baseline.toolchain.format) if interface else ""
        write_atomically(self.files / EXPORTS_FILE, script.encode(errors="surrogateescape"))
        self.start = journal.result(
            Start, self._question, lambda: find_start(self.trees, self.runner)
        )
        self.trees.can_relink = self.start.can_relink

    @property
    def can_retry(self) -> bool:
        """There is a build to spare, besides the proof, for a firmer recipe."""
        return self.builds + 2 <= self.goal.builds

    def compiles(self, choice: Choice) -> bool:
        """Whether measuring it takes a full compile."""
        at_hand = compiled_part(choice.flags) in self._compiled.values()
        return not (self.start.can_relink and at_hand)

    def size(self, choice: Choice, name: str) -> Size:
        if compiles := self.compiles(choice):
            self.builds += 1
            self._compiled.pop(Tree.TRIAL, None)
        key = (self._question, choice.flags, self.can_retry)
        size = self._journal.result(Size, key, lambda: self._timed_size(choice, name, compiles))
        if compiles and size.value is not None:
            self._compiled[Tree.TRIAL] = compiled_part(choice.flags)
        self.builds += size.retried
        self.force(size.forceful or self.trees.recipe.forceful)
        self.links_arrive |= bool(compiles and choice.flags.link and not size.problem)
        return size

    def verdict(self, choice: Choice, name: str) -> Verdict:
        def judged() -> Verdict:
            try:
                self._establish(choice, name)
                self.trees.complete(name)
            except BinheftError as error:
                return Verdict(self._why_it_fails(error, choice, name))
            return self.judge(choice, name)[0]

        began = time.monotonic()
        verdict = self._journal.result(Verdict, (self._question, choice.flags), judged)
        self.seconds_to_judge.append(time.monotonic() - began)
        return verdict

    def keep(self, choice: Choice) -> None:
        self._compiled[Tree.KEPT] = compiled_part(choice.flags)
        self.trees.keep(choice.flags)

    def force(self, forceful: bool = True) -> None:
        self.trees.recipe = replace(self.trees.recipe, forceful=forceful)

    def find_order(self, choice: Choice) -> str:
        """Record which functions this build runs. Returns why that cannot be done, or nothing."""

        def traced() -> Order:
            try:
                self._establish(choice, "the best so far")
                subject = self.runner.subject(self.trees.tree)
                return Order(list(order_for(subject, self.baseline.artifact).names))
            except (BinheftError, UnavailableError) as error:
                return Order([], self.builder.plain(str(error)))

        order = self._journal.result(Order, (self._question, choice.flags), traced)
        self._order = order.names
        self.write_order(choice.linker)
        return order.problem

    def write_order(self, linker: Linker) -> None:
        text = "".join(f"{_ORDER_PREFIXES.get(linker, '')}{name}\n" for name in self._order)
        write_atomically(self.files / ORDER_FILE, text.encode(errors="surrogateescape"))

    def judge(
        self, choice: Choice, name: str, precisely: bool = False
    ) -> tuple[Verdict, MemoryComparison | None]:
        """Of the whole tree that is on the stage. The tests come last, as they may change it."""
        for path in self.baseline.interfaces:
            if lost := self._lost_exports(path, choice):
                return Verdict(lost), None
        if self.start.loads and (failure := self.runner.load_error()):
            return Verdict(f"it no longer loads: {failure}"), None
        verdict, memory = Verdict(), None
        if self.runner:
            paired = precisely or self.goal.max_slowdown is not None
            try:
                *before, after = self.runner.measure(
                    [Tree.BASELINE] * paired + [self.trees.tree], paired
                )
            except BinheftError as error:
                return Verdict(f"the run fails: {error}"), None
            verdict = self._judged_run(before[0] if paired else None, after)
            if paired and not (before[0].not_run or after.not_run):
                memory = compare_measurements(before[0], after)
        try:
            if self.start.has_tests and not verdict.problem:
                self.builder.test(f"testing {name}", self.trees.recipe)
        except BinheftError as error:
            cause = self.builder.cause(error, f"testing {name}")
            verdict = replace(verdict, problem=f"the tests fail: {cause}")
        return verdict, memory

    def _judged_run(self, before: Measurement | None, after: Measurement) -> Verdict:
        cpu, rss = (after.metrics.get(name) for name in ("cpu_seconds", "rss"))
        verdict = Verdict("", cpu.median if cpu else None, int(rss.median) if rss else None)
        limit = self.goal.max_slowdown
        if self.start.checksum and checksum_of(after) != self.start.checksum:
            problem = f"it prints '{checksum_of(after) or ''}' for '{self.start.checksum}'"
            return replace(verdict, problem=f"the checksum changes: {problem}")
        if before and limit is not None and after.not_run:
            return replace(verdict, problem=f"its time could not be measured: {after.not_run}")
        if before and limit is not None and (slower := slowdown(before, after, limit)):
            problem = f"it runs {slower:.0%} slower, and --max-slowdown is {100 * limit:g}%"
            return replace(verdict, problem=problem)
        return verdict

    def _establish(self, choice: Choice, name: str) -> None:
        self.write_order(choice.linker)
        self.trees.establish(choice.flags, name)

    def _timed_size(self, choice: Choice, name: str, compiles: bool) -> Size:
        began, retried = time.monotonic(), False
        try:
            self._establish(choice, name)
            if retried := self.trees.needs_force() and self.can_retry:
                self.builder.progress("the build overrides the flags: trying a firmer recipe")
                self.force()
                self.trees.build(choice.flags, name)
            self.seconds[compiles].append(time.monotonic() - began)
            size = self.measured(choice)
        except BinheftError as error:
            size = Size(problem=self._why_it_fails(error, choice, name))
        if retried and any(miss.is_total for miss in self.trees.misses):
            self.force(False)
        return replace(size, retried=retried, forceful=self.trees.recipe.forceful)

    def _why_it_fails(self, error: BinheftError, choice: Choice, name: str) -> str:
        # What links to a library fails first, if that has lost its exports.
        with suppress(BinheftError):
            if lost := self._lost_exports(self.baseline.artifact, choice):
                return lost
        return f"the build fails: {self.builder.cause(error, f'building {name}')}"

    def measured(self, choice: Choice) -> Size:
        """Of the artifact that is on the stage."""
        if lost := [miss for miss in self.trees.misses if miss.is_total]:
            return Size(problem=str(lost[0]))
        try:
            size = Size(*figures_of(self.baseline.artifact, self.goal.metric))
            if problem := self._lost_exports(self.baseline.artifact, choice):
                return replace(size, problem=problem)
            if self.goal.needs_a_run:
                self.trees.complete("the rest")
                value, noise, steady = self.runner.figure(self.runner.measure([self.trees.tree])[0])
                size = replace(size, value=value, noise=noise, steady=steady)
        except BinheftError as error:
            return Size(problem=self.builder.plain(str(error)))
        return replace(size, notes=[f"{miss}." for miss in self.trees.misses])

    def _lost_exports(self, path: Path, choice: Choice) -> str:
        interface = self.baseline.interfaces.get(path)
        now = read_exports(path) if interface and path.is_file() else None
        lost = interface.lost(now, HIDE in choice.levers) if interface and now else ""
        return lost and f"{path.name} would no longer export {lost}"
