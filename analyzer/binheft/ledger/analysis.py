"""From a file to its ledger."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from binheft.debuginfo.find import read_debug_info
from binheft.files import release
from binheft.formats.binary import Binary, open_binary, reading
from binheft.formats.instructions import data_references, stored_pointers
from binheft.formats.rtti import rtti_symbols
from binheft.ledger.attribution import attribute
from binheft.ledger.combine import combined
from binheft.ledger.layers import Attribution
from binheft.ledger.origins import origin_edges, origin_labels
from binheft.model.arrays import Ints, distinct, ints, narrowed
from binheft.model.debug import DebugInfo
from binheft.model.errors import BinheftError
from binheft.model.image import Image, Kind, References
from binheft.model.ledger import Aliases, Labels, Ledger
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag
from binheft.model.size import ORIGIN_VIEWS, SYMBOL_VIEWS, VIEWS, Companions
from binheft.model.symbols import SymbolFlag, Symbols

EXPLAIN, EXPLAIN_IF_QUICK = "explained", "explained if quick"
"""Among the views asked for: find the explained share, though no view needs symbols."""

# Sections alone should come at once, and past these sizes attribution would dominate.
_EXPLAINED_UP_TO = {EXPLAIN: 32 << 20, EXPLAIN_IF_QUICK: 4 << 20}

_NO_COMPANIONS = Companions()


@dataclass
class Analysis:
    """One image with everything known about it. `ledger` has a row for each attributed range."""

    path: Path
    image: Image
    debug: DebugInfo
    with_origins: bool = True
    for_ledger_only: bool = False
    """Free the image's tables once they are used, which lowers the peak for a large one."""

    @property
    def lacks_symbols(self) -> bool:
        """It is stripped, and no debug file or map makes up for that."""
        return self.image.stripped and not len(self.debug.symbols)

    @cached_property
    def symbols(self) -> Symbols:
        """The image's own, then those from debug information or else from RTTI."""
        image = self.image
        if self.lacks_symbols:
            found = rtti_symbols(image, self._pointers)
            return Symbols.concat([image.symbols, self._ended_at_other_tables(found)])
        return Symbols.concat([image.symbols, self.debug.symbols])

    def _ended_at_other_tables(self, found: Symbols) -> Symbols:
        """A table of functions after a vtable looks like more of it, but has users of its own."""
        if not len(found):
            return found
        starts = np.append(distinct(self.references.target), self.image.sections.span)
        first_function = found.position + 2 * self.image.pointer_size
        room = starts[np.searchsorted(starts[:-1], first_function, "right")] - found.position
        size = np.where(found.has(SymbolFlag.UNSIZED), np.minimum(found.size, room), found.size)
        return replace(found, size=size)

    @cached_property
    def _pointers(self) -> References:
        image = self.image
        if image.linked and image.fixed_address:
            return References.concat([image.pointers, stored_pointers(image)])
        return image.pointers

    @cached_property
    def references(self) -> References:
        image = self.image
        scanned = [data_references(image)] if image.linked else []
        # Code comes before pointers: a literal that both use is charged to the function.
        return References.concat([*scanned, image.references, self._pointers])

    @cached_property
    def _attributed(self) -> tuple[Attribution, Aliases]:
        with reading(self.path):
            layers, aliases = attribute(self.image, self.debug, self.symbols, self.references)
        release(self.image.data)
        if self.for_ledger_only:
            _ = self._description
            del self.references, self._pointers
            self.image.forget()
        ranges = layers.finish()
        cuts = [_zero_tails(self.image), *([origin_edges(self.debug)] * self.with_origins)]
        return ranges.cut(np.concatenate(cuts)), aliases

    @property
    def attribution(self) -> Attribution:
        return self._attributed[0]

    @cached_property
    def ledger(self) -> Ledger:
        image, (ranges, aliases) = self.image, self._attributed
        compiler, sources, notes = self._description
        ledger = _ledger_of(self.path, image, ranges, compiler)
        scope, extra = self.symbols.scope, len(ranges.names) - len(self.symbols)
        columns = (np.pad(narrowed(column), (0, extra)) for column in (scope.starts, scope.lengths))
        scopes = Names(scope.blob, *columns)
        ledger.labels["symbol"] = Labels(ranges.owner, ranges.names, scopes)
        if self.with_origins:
            ledger.labels.update(origin_labels(image, self.path, self.debug, self.symbols, ranges))
        read_only = ledger.classes == Class.RODATA
        total = int(ledger.vm[read_only].sum())
        unnamed = int(ledger.vm[read_only & (ranges.kind == Kind.UNNAMED)].sum())
        return replace(
            ledger,
            # The symbols' names come first in the blob of all owners, so the aliases can share it.
            aliases=Aliases(aliases.symbol, replace(aliases.names, blob=ranges.names.blob)),
            explained=1 - unnamed / total if total else 1.0,
            sources=sources,
            notes=notes,
        )

    @cached_property
    def _description(self) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
        notes = (*self.image.notes, *self.debug.notes, *self._advice())
        return self.image.compiler, self._sources(), notes

    def _sources(self) -> tuple[str, ...]:
        image = self.image
        own = ["exports" if image.stripped else "symbol table"] * bool(
            (image.symbols.position >= 0).any()
        )
        if self.lacks_symbols:
            own += ["unwind tables"] * bool(len(image.functions.position))
            own += ["RTTI"] * (len(self.symbols) > len(image.symbols))
        return (*own, *self.debug.sources)

    def _advice(self) -> list[str]:
        if self.lacks_symbols and not self.debug.notes:
            return [
                "The file has no symbol table, so only exports have names. The unstripped file, "
                "--debug-file or --map would name the rest."
            ]
        return []


def analyse(path: Path, companions: Companions = _NO_COMPANIONS) -> list[Analysis]:
    """One for each slice."""
    return [
        analysis_of(path, image, companions) for image in open_binary(path, companions.arch).images
    ]


def read_ledger(
    path: Path, companions: Companions = _NO_COMPANIONS, views: Collection[str] = VIEWS
) -> Ledger:
    """The ledger of a binary, with only as much attribution as `views` need."""
    binary = open_binary(path, companions.arch)
    with_origins = any(view in ORIGIN_VIEWS for view in views)
    needs_names = (
        with_origins
        or any(view in SYMBOL_VIEWS for view in views)
        or bool(companions.debug_file or companions.map_file)
    )

    def ledger_of(image: Image) -> Ledger:
        notes = []
        if needs_names or any(len(image.data) <= _EXPLAINED_UP_TO.get(view, 0) for view in views):
            try:
                analysis = analysis_of(path, image, companions, with_origins)
                return replace(analysis, for_ledger_only=True).ledger
            except BinheftError as error:
                if needs_names:
                    raise
                # A stale debug file beside the binary says nothing against its sections.
                notes = [f"Names were not read: {error}"]
        ledger = _ledger_of(path, image, _by_section(image), image.compiler)
        return replace(ledger, notes=(*ledger.notes, *notes))

    with reading(path):
        return whole_ledger(path, binary, [ledger_of(image) for image in binary.images])


def whole_ledger(path: Path, binary: Binary, ledgers: list[Ledger]) -> Ledger:
    """The ledger of a file, from those of its images."""
    if binary.wrapper is None:
        return ledgers[0]
    whole = combined(ledgers, path.name)
    wrapper = _ledger_of(path, binary.wrapper, _by_section(binary.wrapper), "")
    for view in whole.labels.keys() - wrapper.labels.keys():
        wrapper.labels[view] = wrapper.labels["section"]
    wrapper = replace(wrapper, architecture="", explained=whole.explained)
    return combined([whole, wrapper], path.name)


def analysis_of(
    path: Path, image: Image, companions: Companions, with_origins: bool = True
) -> Analysis:
    with reading(path):
        debug = read_debug_info(image, path, companions, with_origins)
    return Analysis(path, image, debug, with_origins)


def _zero_tails(image: Image) -> Ints:
    """Where the file's copy of a data section stops short, as a PE's .data does."""
    sections = image.sections
    short = (sections.classes == Class.DATA) & (sections.file_size < sections.vm_size)
    return ints((sections.start + sections.file_size)[short])


def _by_section(image: Image) -> Attribution:
    sections = image.sections
    rows = np.flatnonzero(sections.extent > 0)
    kind = np.where(sections.has(SectionFlag.FILLER)[rows], Kind.PADDING, Kind.STRUCTURE)
    inferred, itself = np.zeros(len(rows), bool), np.arange(len(rows))
    ranges = Attribution(
        sections.start[rows],
        sections.extent[rows],
        kind,
        inferred,
        rows,
        itself,
        rows,
        sections.label,
    )
    return ranges.cut(_zero_tails(image))


def _ledger_of(path: Path, image: Image, ranges: Attribution, compiler: str) -> Ledger:
    """The figures, and the owners that sections alone give."""
    sections, section = image.sections, ranges.section
    stored = sections.file_size
    if image.stored_size is not None:
        stored = stored * (sections.file_offset < image.stored_size)

    def before(ends: Ints) -> Ints:
        room = ends[section]
        room -= ranges.position
        np.clip(room, 0, ranges.size, out=room)
        return narrowed(room)

    classes = sections.classes.astype(np.int8)[section]
    data = np.flatnonzero(classes == Class.DATA)
    zeroed = ranges.position[data] >= (sections.start + sections.file_size)[section[data]]
    classes[data[zeroed]] = Class.BSS

    def of_sections(index: Ints, names: Names, other: str) -> Labels:
        if not len(names):
            return Labels.constant(other, len(section))
        table = Names.concat([names, Names.of([other])])
        return Labels(section, table.take(np.where(index >= 0, index, len(names))))

    whole_file = "[archive]" if len(image.members) or not image.linked else path.name
    return Ledger(
        path.name,
        image.format,
        image.architecture,
        compiler,
        before(sections.start + stored),
        before(sections.start + sections.vm_size),
        classes,
        ranges.kind,
        ranges.inferred,
        {
            "section": Labels(section, sections.label),
            "segment": of_sections(sections.segment, Names.of(image.segments), "[in no segment]"),
            "member": of_sections(sections.member, image.members, whole_file),
            "slice": Labels.constant(image.architecture, len(section)),
        },
        notes=tuple(image.notes),
    )
