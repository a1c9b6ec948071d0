"""Views that are a table of named ranges: from a reader, or from debug information."""

from dataclasses import replace

import numpy as np

from binheft.ledger.groupings import labels_of
from binheft.ledger.layers import Attribution
from binheft.ledger.painting import Canvas
from binheft.model.arrays import Ints, containing, joined, pick
from binheft.model.ledger import Labels, Ledger
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Sections


def edges_of(views: dict[str, NamedRanges]) -> Ints:
    tables = {id(table.position): table for table in views.values()}.values()
    return joined([edge for own in tables for edge in (own.position, own.position + own.size)])


def with_range_views(
    ledger: Ledger, sections: Sections, ranges: Attribution, views: dict[str, NamedRanges]
) -> Ledger:
    """`ranges` are the ledger's rows, and have been cut at `edges_of(views)`."""
    labels = dict(ledger.labels)
    for view, table in views.items():
        pieces = Canvas(sections).take(table.position, table.size)
        piece = containing(pieces.position, pieces.position + pieces.size, ranges.position)
        label = pick(table.label[pieces.row], piece)
        rest = labels_of(ledger, view).take(label < 0).compacted()
        own = Labels(label[label >= 0], table.names, table.scopes).pooling(*table.pools)
        both = Labels.concat([own, rest])
        codes = np.empty(len(label), np.int32)
        codes[np.argsort(label < 0, kind="stable")] = both.codes
        labels[view] = replace(both, codes=codes)
    return replace(ledger, labels=labels)
