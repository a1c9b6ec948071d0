"""The bulk operations, against the plain Python that they stand in for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from binheft.formats.layout import Section, sections_of
from binheft.ledger.painting import Canvas
from binheft.model.arrays import factorize, ints, rows_of
from binheft.model.errors import BinheftError
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.units import format_size, parse_size

texts = st.lists(st.text("ab.\0", max_size=20).map(str.encode), max_size=12)
ranges = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), max_size=6)


@given(texts, st.text("ab.", min_size=1, max_size=11).map(str.encode))
def test_names_answer_as_bytes_do(names: list[bytes], prefix: bytes) -> None:
    column = Names.of(names)
    assert column.packed().tolist() == names
    assert column.startswith(prefix).tolist() == [name.startswith(prefix) for name in names]
    assert column.equals(prefix).tolist() == [name == prefix for name in names]
    assert column.find(b".").tolist() == [(name + b".").index(b".") for name in names]


@given(texts)
def test_hashes_are_equal_exactly_for_equal_names(names: list[bytes]) -> None:
    codes, distinct = Names.of([*names, *reversed(names)]).unique()
    assert sorted(distinct.tolist()) == sorted(set(names))
    assert distinct.take(codes).tolist() == [*names, *reversed(names)]


def test_names_that_overlap_beyond_reason_are_refused() -> None:
    table = np.ones(1 << 20, np.uint8)
    assert Names.terminated(table, np.arange(256)).lengths[-1] == len(table) - 255
    with pytest.raises(BinheftError, match="over 64 times"):
        Names.terminated(table, np.arange(257))


@given(st.lists(st.integers(-5, 5)))
def test_factorize_gives_first_rows(keys: list[int]) -> None:
    codes, first = factorize(ints(keys))
    assert first.tolist() == [keys.index(key) for key in sorted(set(keys))]
    assert [keys[row] for row in first[codes]] == keys


@given(st.lists(ranges, max_size=4))
def test_each_byte_goes_to_the_first_layer_and_range_that_asks(layers) -> None:
    sections = sections_of([Section("a", Class.CODE, 0, 20), Section("b", Class.CODE, 20, 20)])
    canvas, free = Canvas(sections), {*range(20), *range(21, 41)}
    for layer in layers:
        expected = {}
        for row, (start, size) in sorted(enumerate(layer), key=lambda item: item[1][0]):
            taken = free & set(range(start, start + size))
            expected |= dict.fromkeys(taken, row)
            free -= taken
        pieces = canvas.take(*np.array(layer, np.int64).reshape(-1, 2).T)
        columns = zip(pieces.position, pieces.size, pieces.row, strict=True)
        got = [(p + i, row) for p, size, row in columns for i in range(size)]
        assert got == sorted(expected.items())


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("85k", 87040),
        ("85 KiB", 87040),
        ("85\u00a0kib", 87040),
        ("85 KB", 85000),
        ("85kb", 85000),
        (" 1.5M ", 1572864),
        ("1.2 MB", 1200000),
        ("87,040", 87040),
        ("87_040 bytes", 87040),
        ("0x1000", 4096),
    ],
)
def test_sizes_as_typed(typed: str, size: int) -> None:
    assert parse_size(typed) == size


@pytest.mark.parametrize("typed", ["1,5 MB", "1,500 KB", "1.5", "85 parsecs", "", "-4k"])
def test_unclear_sizes_are_refused(typed: str) -> None:
    with pytest.raises(BinheftError, match=f"'{typed}'"):
        parse_size(typed)


def test_sizes_as_shown() -> None:
    shown = [format_size(size) for size in (0, 1023, 1024, 98304, 1048575, -10235)]
    assert shown == ["0 B", "1023 B", "1.00 KiB", "96.0 KiB", "1.00 MiB", "-10.0 KiB"]


def test_names_that_grow_in_place_leave_their_relatives_alone() -> None:
    base = Names.concat([Names.of(["first" * 9]), Names.of(["second"])])
    one, other = (Names.concat([base, Names.of([last])]) for last in ("one", "other"))
    assert np.shares_memory(base.blob, one.blob)
    assert [own.texts()[1:] for own in (base, one, other)] == [
        ["second"],
        ["second", "one"],
        ["second", "other"],
    ]


@given(st.lists(st.binary(max_size=100), max_size=8))
def test_packing_keeps_names_of_every_length(names: list[bytes]) -> None:
    packed = Names.of(names).take(np.arange(len(names))[::-1]).packed()
    assert packed.blob.tobytes() == b"".join(reversed(names))


@given(st.lists(st.integers(0, 5)), st.lists(st.integers(-1, 6)))
def test_the_last_row_with_each_key_is_found(keys: list[int], wanted: list[int]) -> None:
    last = {key: row for row, key in enumerate(keys)}
    assert rows_of(ints(keys), ints(wanted)).tolist() == [last.get(key, -1) for key in wanted]
