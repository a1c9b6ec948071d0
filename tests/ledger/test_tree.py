"""The steps of the group-by, each on a handful of integers."""

import numpy as np
import pytest

from binheft.ledger.groupings import Grouping
from binheft.ledger.namesakes import Pairs, qualifiers
from binheft.ledger.sums import Sums
from binheft.ledger.tables import chain_ends
from binheft.ledger.tree import Tree, children_of, count_distinct, leaves_of, levels_of, ranked
from binheft.model.arrays import containing, ints, ordinals_of, repeated
from binheft.model.folding import folded, split_top
from binheft.model.ledger import Labels
from binheft.model.names import Names
from binheft.model.owners import Owner
from binheft.model.size import Measure


def test_rows_with_one_path_are_one_leaf() -> None:
    leaf, paths = leaves_of([ints([1, 0, 1, 1]), ints([2, 2, 0, 2])], [2, 3])
    assert leaf.tolist() == [2, 0, 1, 2]
    assert [path.tolist() for path in paths] == [[0, 1, 1], [2, 0, 2]]


def test_paths_too_many_for_one_number_stay_apart() -> None:
    most = 2**31 - 1
    codes = [ints([0, most, most]), ints([most, 0, 0]), ints([most, most, 0])]
    assert leaves_of(codes, [most + 1] * 3)[0].tolist() == [0, 2, 1]


def test_a_group_under_two_parents_is_two_nodes() -> None:
    outer, inner = levels_of([ints([4, 4, 7]), ints([0, 5, 5])])
    assert [column.tolist() for column in outer] == [[0, 0, 1], [0, 0], [4, 7]]
    assert [column.tolist() for column in inner] == [[0, 1, 2], [0, 0, 1], [0, 5, 5]]


def test_nodes_rank_within_their_parent() -> None:
    shown = np.array([True, True, False, True, True])
    parent, weight, tie_break = ints([1, 0, 0, 1, 1]), ints([5, 1, 9, 5, 7]), ints([0, 0, 0, 3, 0])
    nodes = ranked(shown, parent, [weight, tie_break])
    assert nodes.tolist() == [1, 4, 3, 0]
    runs = children_of(ints([1, 2, 0]), nodes, parent)
    assert [run.tolist() for run in runs] == [[4, 3, 0], [], [1]]


def test_an_item_counts_once_in_each_node() -> None:
    assert count_distinct(ints([0, 0, 0, 2]), ints([5, 5, 6, 5]), 3).tolist() == [2, 0, 1]


def columns(file: list[int], vm: list[int] | None = None, gaps: list[int] | None = None) -> dict:
    nothing = [0] * len(file)
    sizes = {Measure.FILE: file, Measure.VM: vm or nothing, Measure.GAPS: gaps or nothing}
    return {measure: ints(column) for measure, column in sizes.items()}


def rows_of(sums: Sums, top: int, **views: str) -> list:
    """Each view gives a one-letter name for each row."""
    groupings = {view: Grouping(Labels(*Names.of(row).unique())) for view, row in views.items()}
    tree = Tree(groupings, sums, np.zeros(len(next(iter(views.values()))), bool))
    return list(
        tree.rows(
            top,
            lambda node, rows: (
                node.name,
                node.figures.before.file,
                node.figures.after.file,
                *rows,
            ),
        )
    )


def test_each_level_folds_on_its_own() -> None:
    sums = Sums({}, columns([1, 2, 4, 8, 16]))
    assert rows_of(sums, 1, outer="aabbb", inner="xyxyz") == [
        ("b", 0, 28, ("z", 0, 16), ("[2 others]", 0, 12)),
        ("[1 other]", 0, 3),
    ]


def test_a_parent_whose_changes_cancel_is_shown_and_an_unchanged_one_is_not() -> None:
    sums = Sums(columns([5, 1, 9]), columns([2, 4, 9]))
    (row,) = rows_of(sums, 0, outer="aab" * 2, inner="xyx" * 2)
    assert (row[:3], sorted(row[3:])) == (("a", 6, 6), [("x", 5, 2), ("y", 1, 4)])


def test_padding_with_no_file_bytes_ranks_last() -> None:
    sums = Sums({}, columns([0, 8, 0], vm=[4096, 8, 16], gaps=[4096, 0, 0]))
    assert [row[0] for row in rows_of(sums, 0, view="pcz")] == ["z", "c", "p"]


@pytest.mark.parametrize(("top", "shown"), [(0, 4), (1, 1), (2, 2), (3, 4), (9, 4)])
def test_a_lone_row_is_not_folded(top: int, shown: int) -> None:
    assert split_top("abcd", top) == ("abcd"[:shown], "abcd"[shown:])


def test_the_folded_row_is_named_for_its_count() -> None:
    assert folded(range(1201), 1, lambda name, rest: (name, sum(rest)), "steps") == [
        0,
        ("[1,200 other steps]", 1200 * 1201 // 2),
    ]


def test_equal_keys_are_found_and_counted() -> None:
    keys = ints([7, 3, 7, 9, 7, 3])
    assert ordinals_of(keys).tolist() == [0, 0, 1, 0, 2, 1]
    assert repeated(keys).tolist() == [True, True, True, False, True, True]


def test_only_lone_keys_pair_and_then_the_rest_in_order() -> None:
    pairs, keys = Pairs(np.arange(7) < 4), np.array([1, 2, 2, 3, 2, 1, 4], np.uint64)
    pairs.join_lone(keys)
    assert pairs.partner.tolist() == [5, 1, 2, 3, 4, 0, 6]
    pairs.join_in_order(keys)
    assert pairs.partner.tolist() == [5, 4, 2, 3, 1, 0, 6]


def test_namesakes_get_the_least_that_tells_them_apart() -> None:
    homes = [
        ("", "", 0),
        ("/src/x/util.c", "", 0),
        ("/src/y/util.c", "", 0),
        ("/src/y/main.c", "", 0),
        ("io.c", "one.o", 0),
        ("io.c", "two.o", 1),
        ("io.c", "two.o", 0),
    ]
    owners = [Owner("t", scope=scope, member=member, ordinal=n) for scope, member, n in homes]
    assert qualifiers(owners) == [
        "",
        " (x/util.c)",
        " (y/util.c)",
        " (main.c)",
        " (io.c, one.o)",
        " (io.c, two.o) #2",
        " (io.c, two.o)",
    ]


def test_a_chain_of_pointers_ends_at_a_long_step() -> None:
    points = ints([0, 8, 24, 100, 108])
    assert chain_ends(points, ints([0, 8, 100]), 16).tolist() == [24, 24, 108]


def test_long_runs_of_points_find_their_ranges() -> None:
    starts, ends = ints([0, 3000, 9000]), ints([2000, 9000, 9500])
    points = np.append(np.arange(-100, 10000), [5, 9400, 2500])
    expected = [next((i for i in range(3) if starts[i] <= p < ends[i]), -1) for p in points]
    assert containing(starts, ends, points).tolist() == expected
