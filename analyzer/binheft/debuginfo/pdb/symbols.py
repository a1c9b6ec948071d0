"""One symbol for each thing in a PE, from the several records that a PDB has of it."""

from dataclasses import replace

import numpy as np

from binheft.debuginfo.pdb.records import Records, SymbolRecords
from binheft.debuginfo.pdb.types import FIRST_RECORD, TypeRecords
from binheft.debuginfo.spans import Spans
from binheft.formats.tables import scopes, without_prefix
from binheft.model.arrays import NOWHERE, Bools, Ints, containing, factorize, ints, joined, pick
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.platforms import Architecture
from binheft.model.symbols import SymbolFlag, Symbols


def pdb_symbols(
    image: Image, records: SymbolRecords, types: TypeRecords, pieces: Spans, modules: Names
) -> Symbols:
    """`pieces` are the sorted contributions by relative address, each of one of `modules`.

    A public record has the mangled name, which tells overloads apart, but no size. A private one
    has a size or a type, and is the only record of a static.
    """
    publics = records.publics
    if image.architecture == Architecture.X86:
        names = without_prefix(publics.name, publics.name.startswith(b"_"))
        publics = replace(publics, name=names)
    variables = _sized(records, types, pieces)
    private = Records.concat([records.procedures, variables])
    is_code = np.arange(len(private)) < len(records.procedures)
    public_size = pick(private.detail, _largest_at(private, publics.address)).clip(0)
    shown = _adds_a_name(private, publics)

    named = Records.concat([publics, private.take(shown)])
    size = joined([public_size, private.detail[shown]])
    is_code = np.concatenate([publics.detail > 0, is_code[shown]])
    # Code that was moved out of a procedure goes by that procedure's name.
    parent = _largest_at(named, records.fragment_parent)
    moved = records.fragments.take(parent != NOWHERE)
    rows = joined([np.arange(len(named)), parent[parent != NOWHERE]])
    address, size = joined([named.address, moved.address]), joined([size, moved.detail])

    is_local = named.is_local[rows] > 0
    module = pick(pieces.owner, containing(pieces.start, pieces.end, named.address[rows]))
    module = np.where(named.module[rows] != NOWHERE, named.module[rows], module)
    flags = (
        is_code[rows] * int(SymbolFlag.FUNCTION)
        + ~is_local * int(SymbolFlag.GLOBAL)
        + (size == 0) * int(SymbolFlag.UNSIZED)
    )
    position = image.sections.at_address(address + image.base_address)
    scope = scopes(modules, np.where(is_local, module, NOWHERE))
    symbols = Symbols.of(named.name.take(rows), position, size, ints(flags), scope=scope)
    return symbols.take(position != NOWHERE)


def _sized(records: SymbolRecords, types: TypeRecords, pieces: Spans) -> Records:
    """Types become sizes. One that overruns its piece of the image is not the variable's."""
    variables = records.variables
    codes, first = factorize(variables.detail)
    size = ints([types.size_of(index) for index in variables.detail[first].tolist()])[codes]
    piece = containing(pieces.start, pieces.end, variables.address)
    end = pick(pieces.end, piece)
    size[(end != NOWHERE) & (variables.address + size > end)] = 0
    # An assembler types a table's label as its first element. It writes no build record.
    assembled = pick(records.build_info, pick(pieces.owner, piece)) == 0
    size[assembled & (variables.detail < FIRST_RECORD)] = 0
    return replace(variables, detail=size)


def _largest_at(records: Records, addresses: Ints) -> Ints:
    """The row with the largest `detail` at each address, the first of equals, or NOWHERE."""
    order = ints(np.lexsort((-np.arange(len(records)), records.detail, records.address)))
    starts = records.address[order]
    return pick(order, containing(starts, starts + 1, addresses))


def _adds_a_name(private: Records, publics: Records) -> Bools:
    """Private records less repeats, and less those that a public one at the address stands for."""
    _, first = factorize(private.keys())
    unique = np.zeros(len(private), bool)
    unique[first] = True
    public_names = _count_at(publics.address, private.address)
    # A static that was folded into another function makes more private names than public.
    folded = (private.is_local > 0) & (
        _count_at(private.address[first], private.address) > public_names
    )
    unique &= folded | (public_names == 0)
    return unique


def _count_at(addresses: Ints, points: Ints) -> Ints:
    ordered = np.sort(addresses)
    return ints(np.searchsorted(ordered, points, "right") - np.searchsorted(ordered, points))
