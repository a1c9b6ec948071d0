"""Telling which file of one release is which file of another."""

import re
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from binheft.ledger.namesakes import Pairs
from binheft.model.names import Names

# auditwheel and delvewheel put a hash of the contents in the names of the libraries they bundle,
# and cargo one of the build settings.
_HASH = re.compile(r"-[0-9a-f]{8}(?:[0-9a-f]{8}){0,3}(?=[-.]|$)")
_VERSION = re.compile(r"[-._]?\d+(?:[-._]\d+)*(?:[-._]?(?:alpha|beta|rc|dev|post)(?![a-z]))?")
# The whole path, then less and less of it: a file may have moved, or be given from another folder.
_DEPTHS = (0, 6, 5, 4, 3, 2, 1)


def pair_paths(before: Sequence[str], after: Sequence[str]) -> dict[str, str]:
    """For each path of `after` that has a counterpart, its path in `before`.

    Likenesses are tried from the closest on. One pairs two paths only when no other path that
    is still free shares it, so a doubtful file is left as added or removed.
    """
    paths = [*before, *after]
    pairs = Pairs(np.arange(len(paths)) < len(before))
    likenesses: list[Callable[[str], str]] = [str, _digits_masked, _unversioned]
    for depth, likeness in product(_DEPTHS, likenesses):
        rows = zip(paths, pairs.free.tolist(), strict=True)
        keys = Names.of(likeness(_tail(path, depth)) if free else "" for path, free in rows)
        pairs.join_lone(keys.hashes())
    return {paths[new]: paths[old] for new, old in enumerate(pairs.partner.tolist()) if old < new}


def _tail(path: str, depth: int) -> str:
    return "/".join(path.split("/")[-depth:])


def _digits_masked(path: str) -> str:
    """Keeps libz.so.1 apart from libz.so.1.3, as a package may hold both."""
    return re.sub(r"\d+", "0", _HASH.sub("", path.lower()))


def _unversioned(path: str) -> str:
    return _VERSION.sub("", _HASH.sub("", path.lower()))
