"""Which atom keeps which: references as they are, and those that have to be inferred."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binheft.formats import instructions, x86
from binheft.graph.atoms import Atoms
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    containing,
    distinct,
    factorize,
    filled,
    gather,
    ints,
    joined,
    pick,
    run_starts,
    spread,
)
from binheft.model.image import Image, References
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

_FRAMES = (b".eh_frame", b"__eh_frame")
_NEAR, _FAR = 32, 1024
"""How far before a table its only reference may point, if it has others and if it has none."""
_SHORTEST_PROSE = 80
_RUN_UP = 64
"""Bytes decoded ahead of a reference, for the decoding to fall into step."""
_RELATIVE_HOLDERS = (b"??_R", b"_TI", b"_CT", b"TI", b"CT", b"$", b"__DELAY_IMPORT")


class Edges(NamedTuple):
    """Between atoms. A source of NOWHERE makes the target a root."""

    source: Ints
    target: Ints

    @staticmethod
    def concat(*parts: Edges) -> Edges:
        return Edges(joined([p.source for p in parts]), joined([p.target for p in parts]))


def by_offset(references: References, symbols: Symbols) -> Bools:
    """The references that give a place but name no symbol."""
    real = (symbols.position >= 0) & ~symbols.has(SymbolFlag.LABEL)
    unnamed: Bools = ~np.append(real, False)[references.symbol] & (references.target >= 0)
    return unnamed


def scanned_code(image: Image, symbols: Symbols, atoms: Atoms) -> References:
    """References between the functions of a linked image, less most of the false ones."""
    found = instructions.code_references(image)
    sections = image.sections
    # A function and its cold part, or a stub and its table, are entered in the middle.
    cold = (sections.name.startswith(b".plt", b".iplt", b"__stubs"))[atoms.section]
    cold |= ~atoms.named & (image.format == "PE")
    named = np.flatnonzero(atoms.named & atoms.is_code)
    names = symbols.name.take(atoms.symbol[named])
    tails = Names(
        names.blob, names.starts + np.maximum(names.lengths - 5, 0), np.minimum(names.lengths, 5)
    )
    cold[named] |= tails.equals(b".cold")
    # Looked up by file offset: the line of positions can be far longer than the file.
    entered = np.zeros(len(image.data) + 1, bool)
    entered[sections.offset_of(np.append(symbols.position, atoms.position))] = True
    offset = sections.offset_of(atoms.position)
    cold &= atoms.is_code & (offset >= 0)
    entered[spread(offset[cold], np.minimum(atoms.size, len(image.data) - offset)[cold])] = True
    entered[NOWHERE] = False
    real = entered[sections.offset_of(found.target)]
    return References.between(found.source[real], found.target[real])


def misreadings(image: Image, atoms: Atoms, found: References) -> Bools:
    """Scanned references that are really the middle of another x86 instruction.

    Decoding is slow, so only those are checked that chance could well have made: short jumps,
    and all that land inside their target, other than by a 64-bit LEA or MOV.
    """
    wrong = np.zeros(len(found.source), bool)
    if image.architecture != "x86_64":
        return wrong
    sections = image.sections
    in_code = sections.in_class(found.source, Class.CODE)
    rows = np.flatnonzero(in_code & (found.symbol < 0))
    # Pointers among the code, such as mingw's list of constructors, are no instructions.
    stored = image.pointers.source
    stored = distinct(stored[sections.in_class(stored, Class.CODE)])
    if len(stored):
        holder = containing(stored, stored + image.pointer_size, found.source[rows])
        wrong[rows] = (holder >= 0) & (found.source[rows] != stored[holder])
        rows = rows[holder < 0]
    place = np.maximum(sections.offset_of(found.source[rows]), 3)
    last = image.data[place - 1]
    usual = (gather(image.data, place - 3, "<u2") & 0xF9F8 == 0x8948) | (last & 0xFE == 0xE8)
    rows, place, last = rows[~usual], place[~usual], last[~usual]
    doubtful = (last == 0xEB) | ~among(found.target[rows], atoms.position)
    rows, place, last = rows[doubtful], place[doubtful], last[doubtful]
    into_function = found.source[rows] - atoms.position[atoms.at(found.source[rows])]
    start = place - np.clip(into_function, 0, np.minimum(place, _RUN_UP))
    displacement, immediate = x86.operands_at(image.data, start, place)
    wrong[rows] = ~displacement & ~(immediate & ((last == 0xEB) | image.fixed_address))
    return wrong


def settled_calls(image: Image, atoms: Atoms, relocated: Ints, taking_part: Bools) -> Edges:
    """Calls within one section of an object, for which the assembler leaves no relocation."""
    code = atoms.section[atoms.is_code]
    shared = distinct(code[~run_starts(code)])
    shared = shared[taking_part[shared]]
    if image.format == "Mach-O":
        return Edges(ints(), ints())
    if image.architecture not in (*instructions.ARCHITECTURES, "x86"):
        return ring(np.flatnonzero(among(atoms.section, shared)), atoms.section)
    found = References.concat(
        [instructions.references_within(image, row) for row in shared.tolist()]
    )
    target = atoms.at(found.target)
    real = (pick(atoms.position, target) == found.target) & ~among(found.source, relocated)
    return Edges(atoms.at(found.source[real]), target[real])


def fall_through(image: Image, symbols: Symbols, atoms: Atoms) -> Edges:
    """A label in hand-written assembly is reached from the instruction before it."""
    flags = np.append(symbols.flags, 0)[atoms.symbol]
    rows = np.flatnonzero(atoms.is_code & (flags & SymbolFlag.UNSIZED != 0))
    rows = rows[(rows > 0) & (atoms.section[rows] == atoms.section[rows - 1])]
    is_label = flags[rows] & SymbolFlag.FUNCTION == 0
    if image.architecture == "arm64":
        word = gather(image.data, image.sections.offset_of(atoms.position[rows]) - 4, "<u4")
        # B and BL; BR and RET; BRK; UDF.
        stops = (word & 0x7C000000 == 0x14000000) | (word >> 25 == 0x6B) | (word >> 24 == 0xD4)
        is_label |= ~stops & (word > 0xFFFF)
    return Edges(rows[is_label] - 1, rows[is_label])


def shared_tails(image: Image, atoms: Atoms, found: References, hit: Ints) -> Bools:
    """References to the end of another's literal, where a linker stores a shorter one."""
    literal = np.append((atoms.literal >= 0) & ~atoms.named, False)[hit]
    depth = found.target - atoms.position[hit]
    whole = depth == 0
    if image.architecture == "x86_64":
        rows = np.flatnonzero(literal & (depth == atoms.size[hit] - 1))
        whole[rows] |= _counts_back(image, found.source[rows], depth[rows])
    owned = np.zeros(len(atoms), bool)
    owned[hit[literal & whole]] = True
    shared: Bools = literal & ~whole & owned[hit]
    return shared


def _counts_back(image: Image, source: Ints, length: Ints) -> Bools:
    """GCC may take the address of a literal's end, and then its start by LEA."""
    near = np.zeros(len(source), bool)
    offset = image.sections.offset_of(source)
    for ahead in range(4, _NEAR):
        at = np.clip(offset + ahead, 0, len(image.data) - 6)
        mode = image.data[at + 1] >> 6
        distance = np.where(
            mode == 1, gather(image.data, at + 2, "i1"), gather(image.data, at + 2, "<i4")
        )
        near |= (image.data[at] == 0x8D) & (distance == -length)
    return near


def ring(members: Ints, group: Ints) -> Edges:
    """Edges by which each of `members` keeps all that have the same `group[member]`."""
    codes, first = factorize(group[members])
    leader = members[first[codes]]
    return Edges(np.append(members, leader), np.append(leader, members))


def grouped(image: Image, atoms: Atoms) -> Edges:
    """The sections of a COMDAT group stay together, and a companion stays with its parent."""
    groups, sections = image.groups, image.sections
    index = np.append(is_unwind_index(image), True)
    first = atoms.at(sections.start)
    first[index[:-1]] = NOWHERE
    key = filled(len(sections), NOWHERE)
    key[groups.comdat] = (
        groups.signature.unique()[0] * len(image.members) + sections.member[groups.comdat]
    )
    # Nothing splits a section that is already one symbol's own.
    whole = groups.companion
    if image.format == "COFF":
        sized = (image.symbols.size > 0) & (image.symbols.position >= 0)
        whole = np.append(whole, sections.index_of(image.symbols.position[sized]))
    key[whole] = np.where(key[whole] == NOWHERE, -2 - whole, key[whole])
    members = np.flatnonzero((key[atoms.section] != NOWHERE) & ~index[atoms.section])
    companions = Edges(first[groups.parent], first[groups.companion])
    real = companions.source >= 0
    return Edges.concat(
        ring(members, key[atoms.section]), Edges(companions.source[real], companions.target[real])
    )


def is_unwind_index(image: Image) -> Bools:
    """Tables that list every function, and so keep none."""
    names = (*_FRAMES, b".pdata", b".ARM.exidx", b"__compact_unwind", b"__unwind_info", b".sframe")
    return image.sections.name.startswith(*names)


def unwinding(image: Image, atoms: Atoms, source: Ints, target: Ints) -> Edges:
    """A function keeps the handlers that its record in an unwind index refers to."""
    order = np.argsort(source, kind="stable")
    source, target = source[order], atoms.at(target[order])
    sections = image.sections
    section = sections.index_of(source)
    record = filled(len(sections), 8)
    record[sections.name.startswith(b".pdata") & (image.architecture == "x86_64")] = 12
    record[sections.name.startswith(b"__compact_unwind")] = 32
    is_frame = sections.name.startswith(*_FRAMES)[section]
    opens = np.where(
        is_frame,
        (pick(atoms.classes, target) == Class.CODE) | (target < 0),
        (source - sections.start[section]) % record[section] == 0,
    )
    opener = np.maximum.accumulate(np.where(opens, np.arange(len(source)), 0))
    # The personality routine is in a CIE, ahead of the functions that share it.
    belongs = opens[opener] & (source - source[opener] < 32) & (section == section[opener])
    belongs &= ~is_frame | (pick(atoms.classes, target) == Class.UNWIND) | opens
    function_end = ~is_frame & (pick(atoms.classes, target) == Class.CODE) & (record[section] == 12)
    wanted = ~opens & ~function_end & (~belongs | (target[opener] >= 0))
    return Edges(np.where(belongs, target[opener], NOWHERE)[wanted], target[wanted])


def near_misses(
    image: Image, symbols: Symbols, atoms: Atoms, found: References, known: Edges
) -> Edges:
    """`table[i - 1]` and `table + count` compile to addresses just outside the table."""
    source, hit = atoms.at(found.source), atoms.at(found.target)
    valid = (source >= 0) & (hit >= 0)
    source, hit, place = source[valid], hit[valid], found.target[valid]
    at_start = place == atoms.position[hit]
    flags = np.append(symbols.flags, 0)[atoms.symbol]
    # In an ELF object, a global symbol is always referred to by its name.
    by_name = (flags & SymbolFlag.GLOBAL != 0) & (image.format == "ELF" and not image.linked)
    tables = atoms.is_data & atoms.named & ~by_name
    if image.linked:
        # Nobody indexes prose from before its start.
        tables &= (atoms.literal < 0) | (atoms.size < _SHORTEST_PROSE)
    orphan = np.ones(len(atoms), bool)
    orphan[known.target[(known.target >= 0) & (known.source != known.target)]] = False
    orphan &= tables & ((flags & SymbolFlag.GLOBAL == 0) | (image.linked and image.format != "ELF"))

    inner = np.flatnonzero(~at_start & atoms.is_data[hit] & atoms.is_code[source])
    explained = among(source[inner] << 32 | hit[inner], (source << 32 | hit)[at_start])
    in_padding = place[inner] >= (atoms.position + atoms.size)[hit[inner]]
    inner = inner[~explained | in_padding]
    if image.linked:
        inner = inner[~_starts_text(image, place[inner])]
    inner = inner[np.argsort(place[inner])]
    rows = np.flatnonzero(tables)
    reach = np.where(orphan[rows], _FAR if not image.linked else _FAR // 4, _NEAR)
    low = np.maximum(atoms.position[rows] - reach, image.sections.start[atoms.section[rows]])
    first = ints(np.searchsorted(place[inner], low))
    counts = np.searchsorted(place[inner], atoms.position[rows]) - first
    before = Edges(source[inner[spread(first, counts)]], np.repeat(rows, counts))
    if image.linked:
        return before

    ends = np.flatnonzero(at_start & (hit > 0) & atoms.is_data[hit])
    previous = hit[ends] - 1
    touching = (atoms.position + atoms.size)[previous] == place[ends]
    users = np.bincount(distinct(hit[ends] << 32 | source[ends]) >> 32, minlength=len(atoms))
    doubtful = by_name[hit[ends]] | (orphan[previous] & (users[hit[ends]] > 1))
    past = touching & tables[previous] & doubtful
    return Edges.concat(before, Edges(source[ends[past]], previous[past]))


def _starts_text(image: Image, positions: Ints) -> Bools:
    """A terminator, then two characters: a literal too short to have been recognised."""
    offset = np.clip(image.sections.offset_of(positions), 1, len(image.data) - 2)
    before, first, second = (image.data[offset + ahead] for ahead in (-1, 0, 1))
    text: Bools = (before == 0) & (first - 0x20 < 0x5F) & (second - 0x20 < 0x5F)
    return text


def relative_tables(image: Image, atoms: Atoms) -> Edges:
    """Jump tables, and clang's tables of pointers, hold 32-bit distances from their own start.

    Within one section the assembler works those out, so not even an object has relocations.
    """
    sections, word = image.sections, f"{image.byte_order}i4"
    offset = sections.offset_of(atoms.position)
    stored = (sections.start + sections.file_size)[atoms.section] - atoms.position
    rows = np.flatnonzero(
        (atoms.classes == Class.RODATA) & ~atoms.named & (atoms.literal < 0) & (stored >= 8)
    )
    rows = rows[(atoms.size[rows] >= 8) & ~sections.has(SectionFlag.STRINGS)[atoms.section[rows]]]

    def followed(table: Ints, entry: Ints) -> tuple[Ints, Bools]:
        """The atom that each entry leads to, and whether it could be such an entry."""
        distance = ints(gather(image.data, entry, word))
        if image.linked:
            target = atoms.at(sections.at_address(start_address[table] + distance))
        else:
            target = atoms.at(atoms.position[table] + distance)
            target[atoms.section[target] != atoms.section[table]] = NOWHERE
        # Zero is padding, or a place for a relocation.
        return target, (distance == 0) | ((target >= 0) & (target != table))

    start_address = sections.address_of(atoms.position)
    for probe in (0, 4):
        rows = rows[followed(rows, offset[rows] + probe)[1]]
    counts = np.minimum(atoms.size, stored)[rows] // 4
    source, entry = np.repeat(rows, counts), spread(offset[rows], counts, 4)
    target, plausible = followed(source, entry)
    # Plain numbers land in a neighbour too, but seldom all of them, and seldom on its first byte.
    distance = ints(gather(image.data, entry, word))
    telling = plausible & (target != source)
    telling &= (atoms.position[source] + distance == atoms.position[target]) | (distance < -_FAR)
    telling |= plausible & (atoms.section[target] != atoms.section[source])
    is_table = np.zeros(len(atoms), bool)
    is_table[source[telling]] = True
    is_table[source[~plausible]] = False
    real = (target >= 0) & (is_table[source] | (image.linked & (atoms.literal[target] >= 0)))
    return Edges(source[real], target[real])


def image_relative(image: Image, symbols: Symbols, atoms: Atoms) -> Edges:
    """Exception data and RTTI in a PE hold offsets from its base, which nothing relocates."""
    sections = image.sections
    rows = np.flatnonzero(
        sections.of_class(Class.RODATA, Class.UNWIND)
        & ~is_unwind_index(image)
        & (sections.vm_size > 0)
    )
    found = References.concat([instructions.relative_words(image, row) for row in rows.tolist()])
    source, target = atoms.at(found.source), atoms.at(found.target)
    holds = np.append(symbols.name.startswith(*_RELATIVE_HOLDERS), True)[atoms.symbol]
    holds |= atoms.classes == Class.UNWIND
    real = (source >= 0) & holds[source] & (atoms.literal[source] < 0)
    real &= (target >= 0) & (atoms.position[target] == found.target) & atoms.named[target]
    return Edges(np.where(atoms.named[source], source, NOWHERE)[real], target[real])
