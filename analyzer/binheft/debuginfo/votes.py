"""Settling which of several things something mostly belongs to."""

import numpy as np

from binheft.model.arrays import NOWHERE, Ints, factorize, filled, ints, sum_by


def most_voted(
    voter: Ints, choice: Ints, count: int, votes: Ints | int = 1, quorum: Ints | int = 0
) -> Ints:
    """For each of `count` voters, its choice with the most votes if they exceed its quorum."""
    codes, first = factorize(ints(voter) * (int(choice.max(initial=0)) + 1) + choice)
    sums = sum_by(codes, np.broadcast_to(votes, len(codes)), len(first))
    order = np.argsort(sums, kind="stable")
    order = order[sums[order] > np.broadcast_to(quorum, count)[voter[first[order]]]]
    winner = filled(count, NOWHERE)
    winner[voter[first[order]]] = choice[first[order]]
    return winner
