"""A WebAssembly module, an object, or all the objects of an archive."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from binheft.formats.layout import Members, cover, sections_of
from binheft.formats.tables import entries, member_scopes, owners
from binheft.formats.wasm import custom
from binheft.formats.wasm.module import CODE, CUSTOM, DATA, START, Module, read_module
from binheft.formats.wasm.sections import UNNAMED_SEGMENT, module_rows
from binheft.model.arrays import NOWHERE, Bytes, Ints, ints, joined, offsets_of
from binheft.model.image import Claim, Image, Kind, Ranges, References
from binheft.model.names import Names
from binheft.model.platforms import Architecture, Format
from binheft.model.symbols import SymbolFlag, Symbols


class _Entry(NamedTuple):
    name: bytes
    offset: int
    size: int
    flags: int
    kept: bool = False
    """The loader calls it, or the linker may not drop it."""
    name_entry: tuple[int, int] = (NOWHERE, 0)


class WasmImage(Image):
    def __init__(self, data: Bytes, members: Members) -> None:
        modules = [read_module(data, members, member) for member in range(len(members))]
        linked = (
            len(modules) == 1 and not modules[0].start and not modules[0].body(CUSTOM, b"linking")
        )
        if linked:
            members = Members(Names.of([""]), members.offset, members.size)
        rows = [
            row
            for member, module in enumerate(modules)
            for row in module_rows(module, NOWHERE if linked else member)
        ]
        sections = cover(sections_of(rows), data, members)
        names = Names.of() if linked else members.name
        super().__init__(Format.WASM, Architecture.WASM, linked, data, sections, 4, members=names)
        self._members, self._modules = members, modules
        if any(row.name == UNNAMED_SEGMENT for row in rows):
            self.notes.append(
                "The data segments have no names, so read-only data cannot be told from "
                "writable and counts as data. Link without --strip-all to keep their names."
            )
        elif linked and modules[0].segments:
            self.notes.append(
                "A linked module has no symbols for its data. Its objects and archives name them."
            )

    @cached_property
    def _edges(self) -> list[list[int]]:
        return [module.function_edges() for module in self._modules]

    @cached_property
    def _entries(self) -> list[list[_Entry]]:
        read = _named_functions if self.linked else _linking_symbols
        return [list(read(*pair)) for pair in zip(self._modules, self._edges, strict=True)]

    @cached_property
    def symbols(self) -> Symbols:
        listed = [entry for part in self._entries for entry in part]
        offset, size, flags = ints([entry[1:4] for entry in listed]).reshape(-1, 3).T.copy()
        member = owners(ints([len(part) for part in self._entries]))
        return Symbols.of(
            Names.of(entry.name for entry in listed),
            np.where(size > 0, self.sections.at_offset(offset), NOWHERE),
            size,
            flags,
            None if self.linked else member,
            member_scopes(self._members, member, flags & SymbolFlag.GLOBAL == 0),
        )

    @cached_property
    def stripped(self) -> bool:
        return self.linked and not custom.name_map(self._modules[0], custom.FUNCTION_NAMES)

    @cached_property
    def functions(self) -> Ranges:
        starts = joined([ints(edges[:-1]) for edges in self._edges])
        sizes = joined([ints(np.diff(edges)) for edges in self._edges])
        return Ranges(self.sections.at_offset(starts), sizes)

    @cached_property
    def references(self) -> References:
        counts = ints([len(part) for part in self._entries])
        found = [
            (offset, first + symbol)
            for module, first, count in zip(self._modules, offsets_of(counts), counts, strict=True)
            for section in module.sections
            if section.id in (CODE, DATA) and not self.linked
            for offset, symbol in custom.relocations(module, section)
            if symbol < count
        ]
        offset, symbol = ints(found).reshape(-1, 2).T
        return References(self.sections.at_offset(offset), self.symbols.position[symbol], symbol)

    @cached_property
    def entry_points(self) -> Ints:
        kept = np.array([entry.kept for part in self._entries for entry in part], bool)
        return ints(self.symbols.position[kept & (self.symbols.position >= 0)])

    @cached_property
    def claims(self) -> list[Claim]:
        spans = [entry.name_entry for part in self._entries for entry in part]
        offset, size = ints(spans).reshape(-1, 2).T
        position = self.sections.at_offset(offset)
        return [
            entries(Kind.SYMBOL_ENTRY, "[function names]", position, size, self.symbols.position)
        ]

    @cached_property
    def compiler(self) -> str:
        return custom.producers(self._modules[0])


def _body(edges: list[int], index: int) -> tuple[int, int]:
    """The offset and size of a function, counted from the first that is not imported."""
    if not 0 <= index < len(edges) - 1:
        return NOWHERE, 0
    return edges[index], edges[index + 1] - edges[index]


def _named_functions(module: Module, edges: list[int]) -> Iterator[_Entry]:
    imports, exports = len(module.imported_functions()), module.exported_functions()
    names, start = custom.name_map(module, custom.FUNCTION_NAMES), module.body(START)
    first = start.number() if start else None
    listed = set()
    for index in sorted(names.keys() | exports.keys()):
        flags = SymbolFlag.FUNCTION | (SymbolFlag.UNDEFINED if index < imports else 0)
        flags |= SymbolFlag.GLOBAL | SymbolFlag.EXPORTED if index in exports else 0
        name, at, end = names.get(index) or (exports[index], NOWHERE, NOWHERE)
        yield _Entry(name, *_body(edges, index - imports), flags, index == first, (at, end - at))
        listed.add(name)
    # The host knows imports and exports by these names, which need not be the functions' own.
    outside = [(name, SymbolFlag.UNDEFINED) for name, _ in module.imports()]
    outside += [(name, SymbolFlag.EXPORTED) for name, _, _ in module.exports()]
    for name, flags in outside:
        if name not in listed:
            yield _Entry(name, NOWHERE, 0, flags | SymbolFlag.GLOBAL)


def _linking_symbols(module: Module, edges: list[int]) -> Iterator[_Entry]:
    imports, called = module.imported_functions(), set(custom.initializer_symbols(module))
    for index, symbol in enumerate(custom.linking_symbols(module)):
        name, place, bits = symbol.name, (NOWHERE, 0), symbol.flags
        defined = not bits & custom.UNDEFINED
        if symbol.kind == custom.FUNCTION:
            place = _body(edges, symbol.item - len(imports))
            name = imports[symbol.item] if not name and symbol.item < len(imports) else name
        elif symbol.kind == custom.DATA and defined and symbol.item < len(module.segments):
            segment = module.segments[symbol.item]
            if symbol.offset + symbol.size <= segment.size:
                place = (segment.start + symbol.offset, symbol.size)
        visible = bits & custom.EXPORTED or not bits & (custom.LOCAL | custom.HIDDEN)
        traits = {
            SymbolFlag.FUNCTION: symbol.kind == custom.FUNCTION,
            SymbolFlag.GLOBAL: not bits & custom.LOCAL,
            SymbolFlag.WEAK: bits & custom.WEAK,
            SymbolFlag.EXPORTED: defined and visible,
            SymbolFlag.UNDEFINED: not defined,
            SymbolFlag.LABEL: name.startswith(b".L"),
        }
        flags = sum(flag for flag, applies in traits.items() if applies)
        yield _Entry(name, *place, flags, index in called or bool(bits & custom.NO_STRIP))
