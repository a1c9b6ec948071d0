"""Proving the best flags by a clean build, and handing them back."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from binheft.build.commands import Progress, shown
from binheft.build.products import read_product
from binheft.build.project import is_linked
from binheft.build.source_copy import own_folder, reused_libraries
from binheft.build.trees import remove_tree
from binheft.insights.savings import find_savings
from binheft.ledger.views import size_result
from binheft.levers.table import EXPORTS_FILE, ORDER_FILE
from binheft.model.arrays import ints
from binheft.model.errors import BinheftError
from binheft.model.ledger import Ledger
from binheft.model.memory import MemoryComparison
from binheft.model.names import Names
from binheft.model.shrink import Shrinking, Step
from binheft.model.size import Query
from binheft.model.units import format_size
from binheft.shrink.baseline import Baseline
from binheft.shrink.bench import Bench
from binheft.shrink.choices import Choice
from binheft.shrink.recipes import RECIPE_FILES
from binheft.shrink.search import Search
from binheft.shrink.stage import Tree
from binheft.shrink.steps import shown_flags

_PATH_START, _WORTH_A_NOTE = 20, 256
_PROOF = "the recipe alone"
_SHIPPED = ("code", "rodata", "data", "tls", "unwind", "linking", "other")
_INCLUDED = (
    "No CMake, Meson, Cargo or Make project was found here, so this is the included runtime. It "
    "was written to have much to remove: run 'binheft shrink' in your own project's folder."
)


def toolchain_text(baseline: Baseline) -> str:
    own = baseline.toolchain
    linker = f" and {own.linker}" if is_linked(baseline.artifact) else ""
    name = "zig's clang" if own.name == "zig" else own.name
    return f"{name} {own.version}".strip() + linker


def _prove(
    bench: Bench, best: Choice, copy: Path, progress: Progress
) -> tuple[int, MemoryComparison | None]:
    """The metric in a clean build, whose artifact goes to `copy` before the tests can change it."""
    trees = bench.trees
    is_unproven = best.flags.link and not bench.links_arrive and trees.recipe.works_by_variables
    if is_unproven and trees.recipe.can_force and not bench.can_retry:
        # No build is left with which to find out that the plain recipe is not enough.
        bench.force()
    while True:
        bench.builds += 1
        progress(f"[build {bench.builds} of {bench.goal.builds}] a clean build with {_PROOF}")
        bench.write_order(best.linker)
        trees.build(best.flags, _PROOF, clean=True)
        if not trees.needs_force():
            break
        bench.force()
    size = bench.measured(best)
    shutil.copy(bench.baseline.artifact, copy)
    verdict, memory = bench.judge(best, _PROOF, precisely=True)
    if (problem := size.problem or verdict.problem) or size.value is None:
        copy.unlink()
        raise BinheftError(
            f"each step passed, but not a clean build with all of them: {problem}",
            f"The flags were {shown_flags(best.flags)}",
        )
    return size.value, memory


def proved_result(
    bench: Bench,
    search: Search,
    steps: Sequence[Step],
    totals: dict[str, int],
    out: Path,
    progress: Progress,
) -> Shrinking:
    setup, baseline, best = bench.builder.setup, bench.baseline, search.best
    copy = own_folder(out / "shrunk") / baseline.artifact.name
    after, memory = best.value, None
    if best.choice.levers:
        after, memory = _prove(bench, best.choice, copy, progress)
    else:
        bench.builder.stage.present(Tree.BASELINE)
        shutil.copy(baseline.artifact, copy)
    recipe, flags = bench.trees.recipe, best.choice.flags
    for earlier in (path for name in RECIPE_FILES for path in out.glob(name)):
        remove_tree(earlier) if earlier.is_dir() else earlier.unlink()
    for name in (name for name in (EXPORTS_FILE, ORDER_FILE) if name in str(flags)):
        shutil.copy(bench.files / name, out)
    heading = (
        f"From 'binheft shrink'. With {toolchain_text(baseline)}, the metric "
        f"'{bench.goal.metric}' of {copy.name} goes from {bench.start.value:,} to {after:,}."
    )
    file = recipe.write(flags, out, setup.project.root, heading)
    interface = baseline.interfaces.get(baseline.artifact)
    findings = find_savings([copy]).findings if is_linked(copy) else ()
    return Shrinking(
        subject=copy.name,
        build_system=setup.system,
        toolchain=toolchain_text(baseline),
        optimisation=", ".join(baseline.levels),
        metric=bench.goal.metric,
        before=bench.start.value,
        after=after,
        builds=bench.builds,
        artifact=copy,
        recipe=file,
        usage=recipe.usage(file),
        flags=shown_flags(flags),
        steps=tuple(steps),
        check=shown(setup.check) if setup.check and bench.start.has_tests else None,
        checksum=bench.start.checksum,
        api=len(interface.api) if interface else None,
        totals_before=totals,
        left=size_result(
            _ledger(copy, bench.builder.stage.home), Query(("section", "symbol"), _SHIPPED, top=8)
        ),
        findings=tuple(finding for finding in findings if not finding.lever),
        memory=memory,
        notes=tuple(_notes(bench, best.value, after)),
    )


def _ledger(file: Path, home: Path) -> Ledger:
    """A string is named by its first characters, which in `__FILE__` are the path of our copy."""
    ledger = read_product(file).ledger
    symbols, start = ledger.labels["symbol"], os.fsencode(home.as_posix())[:_PATH_START]
    rows = ints([row for row, name in enumerate(symbols.names.tolist()) if start in name])
    names = symbols.names.replaced(rows, Names.of(["[path of a source file]"] * len(rows)))
    return replace(ledger, labels={**ledger.labels, "symbol": replace(symbols, names=names)})


def about_paths(size: int, copy: Path, root: Path) -> Iterator[str]:
    more = size - size * len(str(root)) // len(str(copy))
    if abs(more) >= _WORTH_A_NOTE:
        yield (
            "It holds the paths of its sources, and was built in a copy. In your own folder they "
            f"take {format_size(abs(more))} {'less' if more > 0 else 'more'}."
        )


def _notes(bench: Bench, searched: int, proved: int) -> Iterator[str]:
    builder, artifact = bench.builder, bench.baseline.artifact
    if builder.setup.included:
        yield _INCLUDED
    if proved != searched:
        yield f"The steps add up to {searched:,}, and the clean build measured {proved:,}."
    if not is_linked(artifact):
        yield (
            f"{artifact.name} is a static library, so no lever of the linker applies. For those, "
            "shrink the program or shared library that is linked from it (--artifact)."
        )
    elif not bench.start.can_relink:
        yield "This build's link cannot be repeated by itself, so every step took a full build."
    if bench.trees.recipe.forceful:
        yield (
            "The usual way to give this build flags was not seen to work, so the recipe puts them "
            "at the end of each compiler's command."
        )
    if reused := reused_libraries(builder.stage.folder / "source"):
        named = {word for own in bench.baseline.commands for word in own.arguments}
        if linked := [name for name in reused if any(Path(name).name in word for word in named)]:
            yield f"Linked as they are, and not built with the flags: {', '.join(linked[:5])}."
