"""What the project does as it comes, and so what each step must still do."""

from dataclasses import dataclass

from binheft.build.project import is_shared
from binheft.levers.toolchain import Flags
from binheft.model.errors import BinheftError
from binheft.model.experiment import checksum_of
from binheft.shrink.builder import Builder
from binheft.shrink.figures import figures_of, require_metric
from binheft.shrink.running import Runner
from binheft.shrink.stage import Tree
from binheft.shrink.systems import System
from binheft.shrink.trees import Trees


@dataclass(frozen=True)
class Start:
    value: int
    content: int
    steady: int | None
    has_tests: bool
    loads: bool
    checksum: str | None
    can_relink: bool
    notes: list[str]


def find_start(trees: Trees, runner: Runner) -> Start:
    artifact, goal, notes = runner.artifact, runner.goal, []
    trees.builder.stage.present(Tree.BASELINE)
    require_metric(artifact, goal.metric)
    value, content = figures_of(artifact, goal.metric)
    length = artifact.stat().st_size if goal.metric == "file" else None
    loads = is_shared(artifact) and not runner.load_error()
    checksum = steady = None
    if runner:
        (run,) = runner.measure([Tree.BASELINE], precisely=goal.needs_a_run)
        if goal.needs_a_run:
            value, _, steady = runner.figure(run)
        if run.not_run and goal.max_slowdown is not None:
            raise BinheftError(f"--max-slowdown: the run cannot be timed: {run.not_run}")
        checksum = checksum_of(run)
        notes += [f"Not run: {run.not_run.rstrip('.')}."] if run.not_run else []
    elif goal.needs_a_run:
        raise BinheftError(f"--metric {goal.metric} needs a workload: give --run COMMAND")
    link = trees.copy_baseline()
    linked = link.outputs[0].stat().st_mtime_ns if link else None
    has_tests = _tests_pass(trees.builder, notes)
    # Tests that link it again would do so without the flags of a relink.
    untouched = link and link.outputs[0].is_file() and link.outputs[0].stat().st_mtime_ns == linked
    can_relink = bool(untouched) and _relinks_alike(trees, content, length)
    return Start(value, content, steady, has_tests, loads, checksum, can_relink, notes)


def _tests_pass(builder: Builder, notes: list[str]) -> bool:
    setup = builder.setup
    try:
        return builder.test("testing it as it comes")
    except BinheftError as error:
        # A rule that happens to be called `check` may need anything.
        if not (setup.check_is_guessed and setup.system in (System.MAKE, System.CONFIGURE)):
            advice = "give other tests with --check COMMAND, or none with --check none"
            raise BinheftError(f"{error}; {advice}", error.detail) from error
        notes.append(f"'{setup.check}' fails on the project as it comes, so it was not used.")
        return False


def _relinks_alike(trees: Trees, content: int, length: int | None) -> bool:
    """It does not if the build goes on to change what it linked."""
    try:
        trees.keep(Flags())
        trees.establish(Flags(), "a relink")
        trees.complete("a relink")
        again = figures_of(trees.baseline.artifact, "file")
    except (BinheftError, OSError):
        return False
    return again.content == content and length in (None, again.value)
