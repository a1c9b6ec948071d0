"""The steps of reading DWARF in bulk, each against a plain loop over seeded bytes."""

import random

import numpy as np
import pytest

from binheft.debuginfo.dwarf.forms import Width, fixed_at, numbers_at, value_ends
from binheft.debuginfo.dwarf.lanes import DAMAGED, PLAIN, marked_records
from binheft.debuginfo.dwarf.tree import _CLOSES, _OPENS, _WANTED, _parents
from binheft.debuginfo.inlines.from_dwarf import _innermost
from binheft.debuginfo.spans import Spans
from binheft.formats.leb128 import Cursor
from binheft.model.arrays import ints
from binheft.model.errors import MalformedError

SEEDS = range(12)


def as_bytes(content):
    return np.frombuffer(bytes(content), np.uint8)


@pytest.mark.parametrize("seed", SEEDS)
def test_lanes_find_the_records_that_a_loop_does(seed):
    """Few kinds of byte make lanes that never fall into step; long records leap over many."""
    chance = np.random.default_rng(seed)
    data = chance.integers(0, (1, 3, 200)[seed % 3], 300_000).astype(np.uint8)
    lengths = chance.integers(2, 30, 256)
    lengths[199] = 5000
    marks = chance.integers(PLAIN, PLAIN + 3, 256).astype(np.uint8)
    marks[0] = PLAIN + 1
    starts, ends = np.sort(chance.integers(0, len(data), 14)).reshape(-1, 2).T
    expected = []
    for at, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while at < end:
            expected += [(at, marks[data[at]])] * bool(marks[data[at]] != PLAIN)
            at += int(lengths[data[at]])
    found = marked_records(
        starts, ends, lambda at, _: (at + lengths[data[at]], marks[data[at]]), ""
    )
    assert list(zip(found.at.tolist(), found.mark.tolist(), strict=True)) == expected != []


def test_damage_counts_only_where_a_record_starts():
    data = as_bytes([7, 0, 0, 0, 0, 0, 0] * 5000)

    def step(at, _):
        return at + 7, np.where(data[at] == 7, PLAIN + 1, DAMAGED).astype(np.uint8)

    assert len(marked_records(ints([0]), ints([len(data)]), step, "info").at) == 5000
    with pytest.raises(MalformedError, match="debug_info"):
        marked_records(ints([1]), ints([len(data)]), step, "info")


@pytest.mark.parametrize("seed", SEEDS)
def test_values_at_every_byte_up_to_the_last(seed):
    chance = random.Random(seed)
    content = bytes(chance.choice([0, 1, 0x7F, 0x81, 0xFF, 65, 66]) for _ in range(200)) + b"\0"
    data, at = as_bytes(content), np.arange(len(content))
    for order, name in (("<", "little"), (">", "big")):
        for width in (1, 3, 4, 8):
            places = at[: len(content) - width + 1]
            expected = [int.from_bytes(content[own : own + width], name) for own in places]
            assert fixed_at(data, places, width, order).view(np.uint64).tolist() == expected
    strings = value_ends(data, at, np.full(len(at), Width.STRING), "<")
    assert strings.tolist() == [content.index(0, own) + 1 for own in at]
    for own, number, end in zip(at.tolist(), *numbers_at(data, at), strict=True):
        if end - own < 9:
            cursor = Cursor(data, own, len(data), "")
            assert (cursor.number(), cursor.at) == (number, end)


@pytest.mark.parametrize("seed", SEEDS)
def test_parents_are_those_of_a_stack(seed):
    chance = random.Random(seed)
    kinds = [_OPENS, _WANTED, _WANTED | _OPENS, _CLOSES, _CLOSES]
    marks, stack, expected = [chance.choice(kinds) for _ in range(400)], [], []
    for mark in marks:
        around = stack[-1] if stack else -1
        if mark & _OPENS:
            stack.append(len(expected) if mark & _WANTED else around)
        if mark & _WANTED:
            expected.append(around)
        if mark & _CLOSES and stack:
            stack.pop()
    assert _parents(as_bytes(marks), np.flatnonzero(ints(marks) & _WANTED)).tolist() == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_the_highest_owner_covers_each_byte(seed):
    chance = np.random.default_rng(seed)
    code = Spans(chance.integers(0, 900, 60), chance.integers(1, 100, 60), np.arange(60))

    def painted(spans):
        owners = np.full(1000, -1)
        for start, end, owner in zip(spans.start, spans.end, spans.owner, strict=True):
            owners[start:end] = owner
        return owners.tolist()

    found = _innermost(code)
    assert painted(found) == painted(code) and (found.start[1:] >= found.end[:-1]).all()
