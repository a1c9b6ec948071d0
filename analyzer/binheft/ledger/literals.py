"""Which of the bytes that no symbol covers are string literals."""

import numpy as np

from binheft.formats.literals import Literals, find_literals
from binheft.ledger.painting import Canvas
from binheft.model.arrays import Ints, among, containing, distinct, factorize, ints, pick
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.symbols import Symbols

_PIECE = 16
_LONGEST_CONSTANT_TAIL = 7


def unowned_literals(image: Image, canvas: Canvas, symbols: Symbols, targets: Ints) -> Literals:
    """`targets` are the sorted positions that something refers to."""
    in_data = among(image.class_at(canvas.starts), (Class.RODATA, Class.DATA))
    found = _from_their_start(image, find_literals(image, canvas.free(in_data)), targets)
    return _with_named(image, found, symbols)


def cut_at_uses(literals: Literals, targets: Ints) -> Literals:
    """Rust ends no string with a terminator, so what looks like one literal is many."""
    start, end = literals.position, literals.end
    inside = targets[pick(literals.width, containing(start, end, targets)) == 1]
    position = distinct(np.append(start, inside))
    row = containing(start, end, position)
    stop = np.minimum(end[row], np.append(position[1:], end[-1:]))
    return Literals(position, stop - position, literals.width[row] * (stop == end[row]))


def _from_their_start(image: Image, found: Literals, targets: Ints) -> Literals:
    """Drop the front of a literal when it is really the end of a constant that looks like text."""
    sections, start, end = image.sections, found.position, found.end
    rank = ints(np.searchsorted(targets, start))
    first, second = pick(targets, rank), pick(targets, np.minimum(rank + 1, len(targets)))
    last = pick(targets, ints(np.searchsorted(targets, end)) - 1)
    # Compilers copy short text from a pool of 16-byte pieces, which have no terminator.
    in_pieces = (first == start) & (second - first == _PIECE) & (second < end)
    in_pieces &= ((last - first) % _PIECE == 0) & (sections.address_of(first) % _PIECE == 0)
    starts_late = (first > start) & (first < end) & (first <= start + _LONGEST_CONSTANT_TAIL)
    starts_late &= ~found.wide & (image.data[sections.offset_of(start) - 1] != 0)
    start = np.where(in_pieces, last, np.where(starts_late, first, start))
    return Literals(start, end - start, found.width).take(end - start > 1)


def _with_named(image: Image, found: Literals, symbols: Symbols) -> Literals:
    """MSVC names each literal, so those too short or odd to be recognised are known as well."""
    named = symbols.take(symbols.name.startswith(b"??_C@_0") & (symbols.size > 1))
    named = named.take(~among(named.position, found.position))
    named = named.take(factorize(named.position)[1])
    named = named.take(image.sections.offset_of(named.position) >= 0)
    if not len(named):
        return found
    position, offset = named.position, image.sections.offset_of(named.position)
    texts = Names(image.data, offset, np.minimum(named.size, len(image.data) - offset)).packed()
    size = texts.find(b"\0") + 1
    before, after = np.searchsorted(found.end, position, "right"), position + size
    new = (before == np.searchsorted(found.position, after)) & (size > 1) & (size <= named.size)
    both = Literals.concat([found, Literals(position, size, np.ones_like(size)).take(new)])
    return both.take(np.argsort(both.position, kind="stable"))
