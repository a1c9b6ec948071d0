"""Who refers to whom among the ledger's ranges, without working out what is in use."""

import numpy as np

from binheft.formats.binary import reading
from binheft.graph import edges
from binheft.graph.linked import scanned
from binheft.graph.linking import resolve
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import Bools, Ints, ints, pick


def references_between(analysis: Analysis, among: Bools | None = None) -> tuple[Ints, Ints]:
    """The row that makes each reference, if it is `among` those wanted, and the row referred to.

    A stub or slot is seen through where the file defines its target. Nothing is guessed.
    """
    image, ranges = analysis.image, analysis.attribution
    with reading(analysis.path):
        if image.linked:
            atoms, found, known = scanned(analysis)
            meant = edges.destinations(edges.is_plumbing(image, atoms), known)
            referred = pick(atoms.row[meant], known.target)
        else:
            found = resolve(image, np.ones(len(image.members), bool), ints()).references
            referred = ranges.at(found.target)
    referrer = ranges.at(found.source)
    real = (referrer >= 0) & (referred >= 0)
    if among is not None:
        real &= among[referrer]
    return referrer[real], referred[real]
