"""The steps that make the graph, each on a handful of integers."""

import numpy as np
import pytest

from binheft.graph.atoms import cut_at, joined_runs
from binheft.graph.copies import refined
from binheft.graph.edges import (
    Edges,
    destinations,
    neighbours,
    plumbed,
    points_within,
    ring,
    within_functions,
)
from binheft.graph.linked import may_be_in
from binheft.graph.passengers import flanked
from binheft.graph.search import Graph, path_to
from binheft.model.arrays import factorize, ints


def marks(text):
    return np.array([character == "x" for character in text], bool)


def edges(*pairs):
    return Edges(ints([pair[0] for pair in pairs]), ints([pair[1] for pair in pairs]))


def pairs(found):
    return {(a, b) for a, b in zip(*map(np.ndarray.tolist, found), strict=True) if b not in (a, -1)}


def test_the_parts_of_a_whole_are_joined_and_padding_goes_to_the_run_before():
    start, end = ints([0, 4, 8, 10, 16, 21, 24, 30]), ints([4, 8, 10, 16, 20, 24, 28, 32])
    whole = ints([7, 7, 8, 9, 5, 5, 6, 4])
    first, run_end, room_end = joined_runs(start, end, whole, marks("..xx...x"))
    # The ranges at 16 and 21 do not touch, nor does the last padding touch anything.
    assert first.tolist() == [0, 4, 5, 6]
    assert run_end.tolist() == [8, 20, 24, 28]
    assert room_end.tolist() == [16, 20, 24, 28]


def test_no_ranges_make_no_runs():
    assert [len(column) for column in joined_runs(ints(), ints(), ints(), marks(""))] == [0, 0, 0]


def test_only_divisible_ranges_are_cut():
    start, end = ints([0, 10, 30]), ints([10, 20, 40])
    position, run = cut_at(start, end, marks(".xx"), ints([35, 5, 12, 12, 10, 25, 40, -1]))
    assert position.tolist() == [0, 10, 12, 30, 35]
    assert run.tolist() == [0, 1, 1, 2, 2]


def test_a_ring_ties_each_group_to_its_first_member():
    assert pairs(ring(ints([0, 1, 3, 4]), ints([5, 6, 5, 5, 6]))) == {
        (3, 0),
        (0, 3),
        (4, 1),
        (1, 4),
    }


def test_neighbours_share_a_section():
    assert pairs(neighbours(marks("xx.xx"), ints([0, 0, 0, 0, 1]))) == {(0, 1), (1, 0)}


def test_a_stub_means_what_its_slot_holds_and_an_import_means_itself():
    # 0 calls stubs 1 and 2, whose slots are 3 and 4. Stub 1 also leads to the loader's stub, 6.
    plumbing, known = (
        marks(".xxxx.x"),
        edges((0, 1), (0, 2), (1, 3), (1, 6), (2, 4), (3, 5), (4, -1)),
    )
    assert destinations(plumbing, known).tolist() == [0, 5, 2, 5, 4, 5, 6]
    assert {pair for pair in pairs(plumbed(plumbing, known)[0]) if pair[0] == 0} == {(0, 5), (0, 2)}


def test_a_slot_that_nothing_uses_stays_with_what_it_holds():
    assert pairs(plumbed(marks("...xx"), edges((0, 3), (3, 1), (4, 2)))[1]) == {(2, 4)}


def test_a_jump_table_belongs_to_the_function_that_it_leads_back_to():
    # Table 5 is function 1's. Table 6 leads back to nobody, so nothing is known against it.
    known = edges((1, 5), (5, 1), (5, 2), (5, 4), (3, 5), (0, 6), (6, 2))
    assert pairs(within_functions(marks(".....xx"), known)) == {
        (1, 5),
        (5, 1),
        (5, 4),
        (0, 6),
        (6, 2),
    }


def test_points_within_ranges_that_overlap():
    found = points_within(ints([0, 5, 9]), ints([6, 8, 9]), ints([0, 5, 7, 8]))
    assert sorted(zip(*map(np.ndarray.tolist, found), strict=True)) == [
        (0, 0),
        (0, 1),
        (1, 1),
        (1, 2),
    ]


def test_the_quick_test_misses_nothing():
    far = 1 << 40
    queries = ints([7, far + 1, 1000, 1999, 8, 5000])
    likely = may_be_in(ints([7, far + 1]), ints([1000]), ints([2000]), queries)
    assert likely.tolist() == [True, True, True, True, False, False]


def test_flanked_needs_a_mark_on_each_side():
    assert flanked(marks(".x..x....x."), 2).tolist() == marks(".xxxx....x.").tolist()


def test_equal_functions_call_equal_functions_even_in_a_circle():
    # 0 and 1 call each other, as do 2 and 3. 4 and 5 look alike, but call 6 and 7, which differ.
    keys = np.array([1, 2, 1, 2, 3, 3, 4, 5], np.uint64)
    found = refined(keys, ints([0, 1, 2, 3, 4, 5]), ints([0] * 6), ints([1, 0, 3, 2, 6, 7]))
    codes, first = factorize(found)
    assert first[codes].tolist() == [0, 1, 0, 1, 4, 5, 6, 7]


def test_a_long_sure_path_is_preferred_to_a_guess_and_one_guess_to_two():
    sure = [(0, 1), (1, 2), (2, 3), (4, 5), (5, 6)]
    guessed = [(0, 3), (3, 4), (0, 7), (7, 6)]
    parent = Graph.of(9, *edges(*sure, *guessed)).search_preferring(
        Graph.of(9, *edges(*sure)), ints([0])
    )
    assert path_to(6, parent) == [0, 1, 2, 3, 4, 5, 6]
    assert path_to(8, parent) == []


@pytest.mark.parametrize("seed", range(10))
def test_search_agrees_with_powers_of_the_adjacency_matrix(seed):
    source, target = np.random.default_rng(seed).integers(0, 80, (2, 40 + 30 * seed))
    adjacent = np.zeros((80, 80), int)
    adjacent[source, target] = 1
    depth, reached = np.full(80, -1), np.arange(80) == 0
    for step in range(80):
        depth[reached & (depth < 0)] = step
        reached = reached @ adjacent > 0
    parent = Graph.of(80, source, target).search(np.array([0]))
    assert [len(path_to(node, parent)) - 1 for node in range(80)] == depth.tolist()


def test_long_chains_end_in_few_passes():
    count = 20_000
    source = np.arange(count - 1)
    guessed, sure = Graph.of(count, source, source + 1), Graph.of(count, ints(), ints())
    assert path_to(count - 1, guessed.search_preferring(sure, ints([0]))) == list(range(count))
    # Each calls the next, so no two are equal, though only the last looks different.
    keys = np.append(np.ones(count - 1, np.uint64), np.uint64(2))
    assert len(set(refined(keys, source, 0 * source, source + 1).tolist())) == count
