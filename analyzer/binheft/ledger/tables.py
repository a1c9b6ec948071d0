"""Read-only data that has no symbol, but that something refers to: constants and tables.

Nothing records where such data ends. It is taken to reach the next thing known, but only a little
past its last entry that can be recognised. The rest stays unexplained.
"""

import numpy as np

from binheft.files import release
from binheft.formats.machines import machine_of
from binheft.ledger.anonymous import reach
from binheft.ledger.layers import Layers
from binheft.ledger.users import Referrers
from binheft.model.arrays import NOWHERE, Bools, Ints, among, pick, spread, stable_order
from binheft.model.image import Image, Kind, References
from binheft.model.names import Names
from binheft.model.sections import Class

LONGEST_GUESS = 2048
"""As long as a table with a word for each value of a byte."""

_LONGEST_OPERAND = 64
_USERS_AT_ONCE = 256
# A jump table's cases lie in the function that uses it.
_LONGEST_JUMP = 1 << 17
_CASE, _MOST_CASES = 4, 1 << 16
_POOLS = {
    Kind.JUMP_TABLE: "[jump tables]",
    Kind.POINTER_TABLE: "[pointer tables]",
    Kind.CONSTANT: "[constants]",
}


def paint_tables(
    layers: Layers, image: Image, references: References, referrers: Referrers, edges: Ints
) -> None:
    rows = image.class_at(referrers.targets) == Class.RODATA
    position, user = referrers.targets[rows], referrers.sources[rows]
    size = reach(layers, position, np.concatenate([position, edges]))

    slots = _unowned_pointers(layers, image, references)
    first = np.searchsorted(slots.source, position)
    holds_pointer = pick(slots.source, first) == position
    jumps_to = np.where(holds_pointer, pick(slots.target, first), _cases(image, position, position))
    is_jump = _is_case_of(image, user, jumps_to) & (size >= 2 * _CASE)
    is_jump &= ~among(jumps_to, image.functions.position)

    longest = _longest_guesses(image, size, user)
    known = np.where(holds_pointer, chain_ends(slots.source, position, LONGEST_GUESS) - position, 0)
    long = np.flatnonzero(is_jump & ~holds_pointer & (size > longest))
    known[long] = _CASE * _count_cases(image, position[long], size[long], user[long])
    longest[long] = 0
    size = np.minimum(size, known + longest)

    kind = np.select([is_jump, holds_pointer], [Kind.JUMP_TABLE, Kind.POINTER_TABLE], Kind.CONSTANT)
    pool = np.zeros(len(Kind), np.int64)
    pool[list(_POOLS)] = layers.named(Names.of(_POOLS.values()))
    layers.paint(position, size, kind, pool[kind], user, inferred=True)
    if image.linked:
        word = np.full_like(slots.source, image.pointer_size)
        layers.paint(slots.source, word, Kind.POINTER_TABLE, int(pool[Kind.POINTER_TABLE]))


def chain_ends(points: Ints, starts: Ints, longest_step: int) -> Ints:
    """From each start, the last of the sorted `points` that short steps lead to."""
    last = np.flatnonzero(np.diff(points, append=np.iinfo(np.int64).max) > longest_step)
    return pick(points[last], np.searchsorted(points[last], starts))


def _unowned_pointers(layers: Layers, image: Image, references: References) -> References:
    """Those in read-only data, in order."""
    free = layers.canvas.free(image.class_at(layers.canvas.starts) == Class.RODATA)
    # Most are in code, which lies all before or after.
    low, high = free.position.min(initial=image.sections.span), free.end.max(initial=0)
    rows = np.flatnonzero((references.source >= low) & (references.source < high))
    rows = rows[free.at(references.source[rows]) >= 0]
    rows = rows[stable_order(references.source[rows])]
    return References.between(references.source[rows], references.target[rows])


def _longest_guesses(image: Image, room: Ints, user: Ints) -> Ints:
    """An instruction that loads a constant, and keeps no address, uses no more than an operand."""
    rows = np.flatnonzero((room > _LONGEST_OPERAND) & image.linked)
    rows = rows[image.class_at(user[rows]) == Class.CODE]
    rows = rows[stable_order(user[rows])]
    longest = np.full_like(room, LONGEST_GUESS)
    # The users lie all over the code, which must not all become resident.
    for own in np.array_split(rows, 1 + len(rows) // _USERS_AT_ONCE):
        longest[own[~machine_of(image).makes_address(image, user[own])]] = _LONGEST_OPERAND
        release(image.data)
    return longest


def _cases(image: Image, entries: Ints, tables: Ints) -> Ints:
    """Where each entry leads, read as a 32-bit offset from its table."""
    sections = image.sections
    offset = image.numbers_at(entries, f"{image.byte_order}i{_CASE}") * image.linked
    return np.where(offset != 0, sections.at_address(sections.address_of(tables) + offset), NOWHERE)


def _is_case_of(image: Image, user: Ints, target: Ints) -> Bools:
    found: Bools = image.sections.index_of(target) == image.sections.index_of(user)
    found &= (abs(target - user) < _LONGEST_JUMP) & (image.class_at(user) == Class.CODE)
    return found


def _count_cases(image: Image, tables: Ints, room: Ints, users: Ints) -> Ints:
    """How many of each table's first entries lead into the function that uses it."""
    counts = np.minimum(room // _CASE, _MOST_CASES)
    table, entries = np.repeat(np.arange(len(tables)), counts), spread(tables, counts, _CASE)
    wrong = ~_is_case_of(image, users[table], _cases(image, entries, tables[table]))
    np.minimum.at(counts, table[wrong], (entries - tables[table])[wrong] // _CASE)
    return counts
