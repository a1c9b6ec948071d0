"""What a reader must know so as not to misread an experiment's figures."""

from collections.abc import Iterator, Sequence

from binheft.build.project import ARCHIVE_SUFFIXES, is_linked
from binheft.experiment.plan import Built
from binheft.experiment.sizes import Sized
from binheft.ledger.demangle import display_name
from binheft.model.experiment import GC_DATA, NO_DOCS, Experiment
from binheft.model.platforms import Format
from binheft.model.units import format_size

_FLAGS_UNSEEN = (
    " No compiler was seen to run, so the flags may not have reached it: check that the build "
    "passes on CFLAGS, CXXFLAGS and LDFLAGS."
)
_RUST = (
    "rustc drops unreferenced data by default, and reads neither CFLAGS nor LDFLAGS. In a "
    "[[variant]], set RUSTFLAGS or a CARGO_PROFILE_ variable by 'env'."
)
_NO_EFFECT = {
    GC_DATA: "Either none is unreferenced, or it is exported (build with -fvisibility=hidden), or "
    "the link keeps it (/DEBUG without /OPT:REF), or LTO had already dropped it",
    NO_DOCS: "The macro may be misspelt, or the build may be at -O0, which keeps unused strings",
}


def caveats(experiment: Experiment, baseline: Sized, built: Sequence[Built]) -> Iterator[str]:
    yield from _lost_exports(experiment)
    yield from (f"In {own.name}, {miss}." for own in built for miss in own.misses)
    if experiment.matrix and any(
        {"-fdata-sections", "/Gw"} & {*c.arguments} for c in built[0].commands
    ):
        yield "The project turns data elimination on by itself, so it has this saving already."
    seen = experiment.included or any(variant.commands for variant in built)
    yield from _switches_without_effect(experiment, "rustc" in baseline.ledger.compiler, seen)
    if experiment.matrix and baseline.ledger.format == Format.MACHO:
        yield (
            "Mach-O has no switch for data alone: gc-data is dead stripping, which drops "
            "unreferenced code too."
        )
    linked, *others = (artifact.path for artifact in experiment.variants[0].artifacts)
    if not is_linked(linked):
        yield (
            f"{linked.name} is not linked, and only the linker drops data. Add the program or "
            "shared library to 'artifacts' in [build]."
        )
    elif not baseline.libraries and any(path.suffix.lower() in ARCHIVE_SUFFIXES for path in others):
        yield (
            "To see which static library each byte came from, have the linker write a map to "
            f"{linked.name}.map, beside it."
        )
    for variant in experiment.variants:
        if variant.measurement.not_run:
            yield f"Not run: {variant.measurement.not_run.rstrip('.')}."


def _lost_exports(experiment: Experiment) -> Iterator[str]:
    for effect in (effect for effect in experiment.effects if effect.lost_exports):
        first, *others = effect.lost_exports
        name = display_name(first.encode(errors="surrogateescape"))
        more = f" and {len(others)} more" if others else ""
        rest = "It exports none of the API" if effect.exports_nothing else "Clients may need that"
        yield f"{effect.name} no longer exports {name}{more}. {rest}."


def _switches_without_effect(experiment: Experiment, rust: bool, seen: bool) -> Iterator[str]:
    first, *others = experiment.variants
    doubt = "" if seen else _FLAGS_UNSEEN
    for variant, effect in zip(others, experiment.effects, strict=True):
        if rust and not any(effect.totals.values()):
            yield f"{variant.name} equals {first.name} in every size. {_RUST}"
        elif experiment.matrix:
            same = f"{variant.name} has as much global data as {first.name}."
            if variant.name in _NO_EFFECT and not effect.totals["global_data"]:
                yield f"{same} {_NO_EFFECT[variant.name]}.{doubt}"
        elif not any(effect.totals.values()):
            yield f"{variant.name} equals {first.name} in every size.{doubt}"


def run_caveats(experiment: Experiment) -> Iterator[str]:
    yield from _shifted_pages(experiment)
    measurements = [variant.measurement for variant in experiment.variants]
    for measurement in measurements:
        if measurement.no_heap and not measurement.not_run:
            yield f"No heap counts: {measurement.no_heap.rstrip('.')}."
        yield from measurement.notes
    outputs = {measurement.output for measurement in measurements if not measurement.not_run}
    if outputs and experiment.checksums_agree is None:
        yield (
            f"The variants print {'the same' if len(outputs) == 1 else 'different'} output. Print "
            "a line with the word checksum to have a difference fail the experiment."
        )


def _shifted_pages(experiment: Experiment) -> Iterator[str]:
    if shifts := [abs(effect.shifted) for effect in experiment.effects if effect.rss_is_biased]:
        yield (
            f"Up to {format_size(max(shifts))} of a change in RSS marked ~ is clean pages of "
            "libraries that did not change, which a shift in their addresses is enough to cause. "
            "Private memory and the linked file's own RSS do not have this bias."
        )
