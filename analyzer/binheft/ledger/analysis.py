"""From a file to its ledger. What only names need is imported on use: sections come at once."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.files import release
from binheft.formats.binary import Binary, open_binary, reading
from binheft.formats.scanning import data_references, stored_pointers
from binheft.ledger.combine import combined
from binheft.ledger.evidence import has_lost_names
from binheft.ledger.explained import open_ended
from binheft.ledger.groupings import Grouping, grouping_of
from binheft.ledger.identity import defining_members, symbol_labels
from binheft.ledger.layers import Attribution
from binheft.ledger.range_views import edges_of, with_range_views
from binheft.ledger.sections import by_section, classed, described, reader_views, with_rows
from binheft.model.arrays import Ints, distinct
from binheft.model.debug import DebugInfo
from binheft.model.delivery import Delivery
from binheft.model.errors import BinheftError
from binheft.model.image import Image, References
from binheft.model.ledger import Aliases, Labels, Lack, Ledger
from binheft.model.names import Names
from binheft.model.owners import Owner
from binheft.model.platforms import Format
from binheft.model.ranges import NamedRanges
from binheft.model.size import CAUSE_LABELS, ORIGIN_VIEWS, SYMBOL_VIEWS, Companions, Explain, Needs
from binheft.model.symbols import SymbolFlag, Symbols

# Sections alone should come at once, and past these sizes attribution would dominate.
_EXPLAINED_UP_TO = {Explain.NO: 0, Explain.IF_QUICK: 4 << 20, Explain.YES: 32 << 20}

_STANDARD_NEEDS = Needs()
_NO_COMPANIONS = Companions()


class _Attributed(NamedTuple):
    ranges: Attribution
    aliases: Aliases
    lacks: Lack


@dataclass(eq=False, repr=False)
class Analysis:
    """One image with everything known about it. `ledger` has a row for each attributed range."""

    path: Path
    image: Image
    debug: DebugInfo
    with_origins: bool = True
    for_ledger_only: bool = False
    """Free the image's tables once they are used, which lowers the peak for a large one."""
    views: dict[str, NamedRanges] = field(default_factory=dict)

    @cached_property
    def lacks_symbols(self) -> bool:
        """It is stripped, and no debug file or map makes up for that."""
        return self.image.stripped and not len(self.debug.symbols)

    @cached_property
    def symbols(self) -> Symbols:
        """The image's own, then those from its other tables, then from debug files or RTTI."""
        image, further = self.image, self.debug.symbols
        if self.lacks_symbols:
            from binheft.formats.rtti import rtti_symbols

            further = self._ended_at_other_tables(rtti_symbols(image, self._pointers))
        return Symbols.concat([image.symbols, *(own.symbols for own in image.recovered), further])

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
    def _pointer_sources(self) -> Ints:
        return self._pointers.source if self.image.linked else self.image.references.source

    @cached_property
    def references(self) -> References:
        image = self.image
        scanned = [data_references(image)] if image.linked else []
        # Code comes before pointers: a literal that both use is charged to the function.
        return References.concat([*scanned, image.references, self._pointers])

    @cached_property
    def _attributed(self) -> _Attributed:
        from binheft.ledger.attribution import attribute

        image = self.image
        with reading(self.path):
            # The scan of the code has the most temporaries, so it comes while least is held.
            references, claims, symbols = self.references, list(image.claims), self.symbols
            if self.for_ledger_only:
                _ = self._description, self._members, self._pointer_sources
                del self.references, self._pointers
                image.forget()
            layers, aliases = attribute(image, self.debug, symbols, references, claims)
        del references
        release(image.data)
        ranges = classed(image, layers.finish())
        lacks = self._lacked_names(ranges)
        tables = [*self.views.values(), *(self.debug.origins if self.with_origins else ())]
        return _Attributed(ranges.cut(edges_of(tables)), aliases, lacks)

    @property
    def attribution(self) -> Attribution:
        return self._attributed.ranges

    @cached_property
    def ledger(self) -> Ledger:
        from binheft.ledger.origins import origin_labels

        (ranges, aliases, lacks), image, symbols = self._attributed, self.image, self.symbols
        ledger = with_rows(self._description, image, ranges)
        ledger.labels["symbol"] = self.symbol_labels
        if self.with_origins:
            ledger.labels.update(origin_labels(image, self.path, self.debug, symbols, ranges))
        return replace(
            with_range_views(ledger, image.sections, ranges, self.views),
            # The symbols' names come first in the blob of all owners, so the aliases can share it.
            aliases=Aliases(aliases.symbol, replace(aliases.names, blob=ranges.names.blob)),
            lacks=ledger.lacks | lacks,
            open_ended=open_ended(ranges, symbols.name),
        )

    @cached_property
    def symbol_labels(self) -> Labels:
        """This and `units` are as in `ledger`, for those who need no more of it."""
        from binheft.ledger.origins import symbol_scopes

        ranges, scopes = self.attribution, symbol_scopes(self.debug, self.symbols)
        return symbol_labels(ranges, self.symbols, scopes, self._members)

    @cached_property
    def units(self) -> Labels | None:
        from binheft.ledger.origins import unit_labels

        if not self.with_origins:
            return None
        return unit_labels(self.image, self.debug, self.symbols, self.attribution)

    def owners(self, rows: Ints) -> list[Owner]:
        """Of these ranges, as the rows of the symbol view have them."""
        return self._by_symbol.owners(self._by_symbol.codes[rows])

    def names(self, rows: Ints) -> list[str]:
        """Of the owners of these ranges, as the symbol view shows them."""
        groups = distinct(self._by_symbol.codes[rows])
        texts = dict(zip(groups.tolist(), self._by_symbol.texts(groups), strict=True))
        return [texts[group] for group in self._by_symbol.codes[rows].tolist()]

    @cached_property
    def _by_symbol(self) -> Grouping:
        labels = {"symbol": self.symbol_labels}
        return grouping_of(replace(self._description, labels=labels), "symbol")

    @cached_property
    def _members(self) -> Names | None:
        return defining_members(self.image, self.symbols)

    def _lacked_names(self, ranges: Attribution) -> Lack:
        if self.lacks_symbols:
            return Lack.SYMBOLS | Lack.LOCAL_SYMBOLS
        lost = has_lost_names(self.image, self.symbols, ranges, self._pointer_sources)
        return Lack.LOCAL_SYMBOLS if lost else Lack.NOTHING

    @cached_property
    def _description(self) -> Ledger:
        ledger = described(self.path, self.image)
        return replace(
            ledger,
            sources=self._sources(),
            notes=(*ledger.notes, *self.debug.notes, *self._advice()),
            firmware=ledger.firmware and ledger.firmware.with_regions(self.debug.regions),
        )

    def _sources(self) -> tuple[str, ...]:
        image = self.image
        has_names = bool((image.symbols.position >= 0).any())
        own = ["exports" if image.stripped else "symbol table"] * has_names + self._recovered()
        if self.lacks_symbols:
            known = len(image.symbols) + sum(len(found.symbols) for found in image.recovered)
            boundaries = "code section" if image.format == Format.WASM else "unwind tables"
            own += [boundaries] * bool(len(image.functions.position))
            own += ["RTTI"] * (len(self.symbols) > known)
        return (*own, *self.debug.sources)

    def _recovered(self) -> list[str]:
        return [own.source for own in self.image.recovered if own.source and len(own.symbols)]

    def _advice(self) -> list[str]:
        if not self.lacks_symbols or self.debug.notes:
            return []
        others = " and ".join(self._recovered())
        named = f"names come from exports and {others}" if others else "only exports have names"
        return [
            f"The file has no symbol table, so {named}. The unstripped file, --debug-file or "
            "--map would name the rest."
        ]


def analyse(path: Path, companions: Companions = _NO_COMPANIONS) -> list[Analysis]:
    """One for each slice."""
    return [
        analysis_of(path, image, companions) for image in open_binary(path, companions.arch).images
    ]


def read_ledger(
    path: Path,
    companions: Companions = _NO_COMPANIONS,
    needs: Needs = _STANDARD_NEEDS,
) -> Ledger:
    """The ledger of a binary, with only as much attribution as is needed."""
    binary, views, explain = open_binary(path, companions.arch), needs.views, needs.explain
    with_origins = any(view in (*ORIGIN_VIEWS, "source", "producer") for view in views)
    needs_names = (
        with_origins
        or any(view in (*SYMBOL_VIEWS, *CAUSE_LABELS) for view in views)
        or bool(companions.debug_file or companions.map_file)
    )

    def ledger_of(image: Image) -> Ledger:
        notes = []
        if needs_names or image.firmware or len(image.data) <= _EXPLAINED_UP_TO[explain]:
            try:
                analysis = analysis_of(path, image, companions, with_origins, views)
                if needs.keep:
                    needs.keep(analysis)
                analysis.for_ledger_only = not needs.keep
                return analysis.ledger
            except BinheftError as error:
                if needs_names:
                    raise
                # A stale debug file beside the binary says nothing against its sections.
                notes = [f"Names were not read: {error}"]
        _, ledger = by_section(path, image, views)
        return replace(ledger, notes=(*ledger.notes, *notes))

    with reading(path):
        return whole_ledger(path, binary, [ledger_of(image) for image in binary.images])


def whole_ledger(path: Path, binary: Binary, ledgers: list[Ledger]) -> Ledger:
    """The ledger of a file, from those of its images."""
    if binary.wrapper is None:
        return ledgers[0]
    from binheft.formats.containers.fat import HEADER_ROW, fat_overhead

    whole = combined(ledgers, path.name)
    _, wrapper = by_section(path, binary.wrapper)
    for view in whole.labels.keys() - wrapper.labels.keys():
        wrapper.labels[view] = wrapper.labels["section"]
    stripped = [own.delivery.totals()["stripped"] for own in ledgers]
    delivery = Delivery({HEADER_ROW: fat_overhead(binary.wrapper.data, stripped)})
    return combined([whole, replace(wrapper, architecture="", delivery=delivery)], path.name)


def analysis_of(
    path: Path,
    image: Image,
    companions: Companions,
    with_origins: bool = True,
    views: Collection[str] = (),
) -> Analysis:
    """Of the labels that are tables of ranges, only those in `views` are read."""
    from binheft.debuginfo.find import read_debug_info

    with reading(path):
        debug = read_debug_info(image, path, companions, with_origins, views)
        tables = reader_views(image, views) | debug.views
    return Analysis(path, image, debug, with_origins, views=tables)
