"""The unit of vtables and RTTI, which DWARF does not describe."""

import numpy as np

from binheft.debuginfo.spans import Spans
from binheft.formats.scanning import data_references, stored_pointers
from binheft.model.arrays import NOWHERE, Ints, among, containing, distinct, filled, pick
from binheft.model.image import Image, References
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.symbols import Symbols

_PREFIX = len(b"_ZTV")
_UNCHOSEN = np.iinfo(np.int64).max


def class_data(image: Image, wanted: Symbols, starts: Ints, found: Spans) -> Spans:
    """Of `wanted`, those whose unit follows from `found`. `starts` are those of all symbols.

    A vtable is from the first unit that both uses it and has one of its functions. A class's
    other tables go with its vtable, or if it has none, to the first unit that uses one of them.
    """
    tables = wanted.take(wanted.name.startswith(b"_ZTV", b"_ZTT", b"_ZTI", b"_ZTS"))
    if not len(tables):
        return Spans.concat([])
    tables = tables.take(np.argsort(tables.position, kind="stable"))
    edges = distinct(np.append(starts, image.sections.span))
    reach = edges[np.searchsorted(edges, tables.position, "right")]
    ends = np.where(tables.size > 0, tables.position + tables.size, reach)
    code = found.take(found.size > 0)
    count = int(found.owner.max(initial=0)) + 1

    def pairs(in_table: Ints, in_code: Ints) -> Ints:
        """A number for each table and unit that a reference joins."""
        table = containing(tables.position, ends, in_table)
        unit = pick(code.owner, containing(code.start, code.end, in_code[table != NOWHERE]))
        return distinct((table[table != NOWHERE] * count + unit)[unit != NOWHERE])

    pointers = image.pointers
    if image.fixed_address:
        pointers = References.concat([pointers, stored_pointers(image)])
    implemented = pairs(pointers.source, pointers.target)
    # Many a file's only DWARF is that of the C runtime, which is not worth a scan of all the code.
    sections = image.sections
    described = code.size[sections.in_class(code.start, Class.CODE)].sum()
    if (
        not len(implemented)
        and 10 * described < sections.vm_size[sections.of_class(Class.CODE)].sum()
    ):
        return Spans.concat([])
    uses = data_references(image)
    table, unit = np.divmod(
        used := pairs(_through_got(image, pointers, uses.target), uses.source), count
    )
    name = tables.name
    kind, classes = Names(name.blob, name.starts + _PREFIX, name.lengths - _PREFIX).unique()
    is_vtable = name.startswith(b"_ZTV")
    has_vtable = among(kind, kind[is_vtable])
    sure = (is_vtable[table] & among(used, implemented)) | ~has_vtable[table]
    first = filled(len(classes), _UNCHOSEN)
    np.minimum.at(first, kind[table[sure]], unit[sure])
    return Spans.of(tables.position, 0, first[kind]).take(first[kind] != _UNCHOSEN)


def _through_got(image: Image, pointers: References, targets: Ints) -> Ints:
    """A reference to a slot of the global offset table is one to what the slot points at."""
    sections = image.sections
    slots = np.flatnonzero(sections.in_class(pointers.source, Class.LINKING))
    slots = slots[np.argsort(pointers.source[slots])]
    slot = pick(slots, containing(pointers.source[slots], pointers.source[slots] + 1, targets))
    return np.where(slot != NOWHERE, pick(pointers.target, slot), targets)
