"""Which function of the source a DWARF entry is a copy of: its name, and its file."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.forms import (
    FORM_LINE_STRP,
    FORM_STRING,
    FORM_STRP,
    STRING_INDEX_FORMS,
    fixed_at,
    strings_at,
)
from binheft.debuginfo.dwarf.line_tables import LineTable, line_table, source_path
from binheft.debuginfo.dwarf.tree import Entries, Tree
from binheft.debuginfo.dwarf.units import unit_values
from binheft.model.arrays import NOWHERE, Ints, among, factorize, filled, ints, pick
from binheft.model.names import Names

# A copy refers to the definition, that to the declaration, and link-time units add a step or two.
_LONGEST_CHAIN = 8
_STRING_SECTIONS = {FORM_STRING: "info", FORM_STRP: "str", FORM_LINE_STRP: "line_str"}
_OFFSET_BITS, _INDEX_BITS = 48, 32
_NO_INDEX = (1 << _INDEX_BITS) - 1


class Declarations(NamedTuple):
    name: Ints
    """A string's form above its offset, or NOWHERE."""
    file: Ints
    """A unit above an index into its line table."""
    is_external: Ints


class Functions(NamedTuple):
    of_declarations: Ints
    """NOWHERE for one with no name."""
    names: Names
    home: Ints
    files: list[str]


def read_declarations(tree: Tree, offsets: Ints) -> Declarations:
    """What entries say of their functions, themselves or through those that they refer to."""
    mangled, plain, file, is_external = (filled(len(offsets), NOWHERE) for _ in range(4))
    rows = np.flatnonzero(tree.holds(offsets))
    entries = Entries(tree, offsets[rows])
    unit = filled(len(offsets), 0)
    unit[rows] = entries.unit
    for _ in range(_LONGEST_CHAIN):
        form, index = entries.values(At.DECL_FILE)
        for known, new in (
            (mangled, _string_keys(tree, entries, At.LINKAGE_NAME, At.MIPS_LINKAGE_NAME)),
            (plain, _string_keys(tree, entries, At.NAME)),
            (file, np.where(form != 0, entries.unit << _INDEX_BITS | index & _NO_INDEX, NOWHERE)),
            (is_external, np.where(entries.values(At.EXTERNAL).form != 0, 1, NOWHERE)),
        ):
            known[rows] = np.where(known[rows] == NOWHERE, new, known[rows])
        further = entries.references(At.SPECIFICATION, At.ABSTRACT_ORIGIN)
        if not len(going := np.flatnonzero(tree.holds(further))):
            break
        rows, entries = rows[going], Entries(tree, further[going])
    file = np.where(file == NOWHERE, unit << _INDEX_BITS | _NO_INDEX, file)
    return Declarations(np.where(mangled == NOWHERE, plain, mangled), file, is_external.clip(0))


def functions_of(tree: Tree, found: Declarations, emitted: Ints, symbols: Names) -> Functions:
    """The `emitted` rows have `symbols`. Statics of one name stay apart by their files."""
    name, names = _names(tree, found.name)
    # gcc gives no mangled name to a C++ static, nor the real one to a constructor.
    rows = np.flatnonzero(symbols.startswith(b"_Z", b"_R"))
    symbols = symbols.take(rows).packed()
    name[emitted[rows]] = len(names) + np.arange(len(rows))
    codes, names = Names.concat([names, replace(symbols, lengths=symbols.find(b"."))]).unique()
    name = pick(codes, name)

    # Spelling a path is slow, and an external function is the same in every unit.
    named = np.flatnonzero(name != NOWHERE)
    sighting, first = factorize(np.where(found.is_external, -1 - name, np.arange(len(name)))[named])
    seen = named[first]
    home, files = _paths(tree, found.file[seen])
    own, rows = factorize(name[seen] * len(files) + home)
    function = filled(len(name), NOWHERE)
    function[named] = own[sighting]
    return Functions(function, names.take(name[seen[rows]]), home[rows], files)


def _string_keys(tree: Tree, entries: Entries, *attributes: At) -> Ints:
    form, offset = entries.values(*attributes)
    if len(rows := np.flatnonzero(among(form, STRING_INDEX_FORMS))):
        unit, table = entries.unit[rows], tree.sections["str_offsets"]
        width = ints([own.encoding.offset_size for own in tree.units])[unit]
        at = unit_values(tree.units, At.STR_OFFSETS_BASE).number[unit] + offset[rows] * width
        form[rows], offset[rows] = FORM_STRP, fixed_at(table, at, width, tree.sections.order)
    is_here = among(form, tuple(_STRING_SECTIONS)) & (offset >> _OFFSET_BITS == 0)
    return np.where(is_here, form << _OFFSET_BITS | offset, NOWHERE)


def _names(tree: Tree, keys: Ints) -> tuple[Ints, Names]:
    """For each key an index into the names, or NOWHERE."""
    codes, first = factorize(keys)
    forms, offsets = np.divmod(keys[first], 1 << _OFFSET_BITS)
    texts = [b""] * np.count_nonzero(forms == NOWHERE)
    for form, section in sorted(_STRING_SECTIONS.items()):
        texts += strings_at(tree.sections[section], offsets[forms == form])
    names = Names.of(texts)
    return np.where(names.lengths[codes] > 0, codes, NOWHERE), names


def _paths(tree: Tree, keys: Ints) -> tuple[Ints, list[str]]:
    """An index into the paths for each. A function that names no file has its unit's."""

    @cache
    def table(unit: int) -> LineTable | None:
        return line_table(tree.sections, tree.units[unit])

    def path(unit: int, index: int) -> str:
        listed = own.path(index) if (own := table(unit)) else ""
        return listed or source_path(tree.sections, tree.units[unit])

    codes, first = factorize(keys)
    rows: dict[str, int] = {}
    paths = (path(*divmod(key, 1 << _INDEX_BITS)) for key in keys[first].tolist())
    return ints([rows.setdefault(own, len(rows)) for own in paths])[codes], list(rows)
