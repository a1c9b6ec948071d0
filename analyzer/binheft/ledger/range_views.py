"""Views that are a table of named ranges: from a reader, or from debug information."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from binheft.ledger.groupings import STAND_INS, labels_of
from binheft.ledger.layers import Attribution
from binheft.ledger.painting import first_holders
from binheft.ledger.steady import linkage_free_hashes, steady_names
from binheft.model.arrays import Ints, joined, narrowed, pick, repeated, rows_of
from binheft.model.debug import Origins
from binheft.model.image import Ranges
from binheft.model.ledger import Labels, Ledger
from binheft.model.names import Names, combined_hashes
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Sections
from binheft.model.size import FUNCTION_LABELS


def edges_of(tables: Iterable[NamedRanges | Origins]) -> Ints:
    """Where their ranges start and end. Several views may share one table's."""
    shared = {id(own.position): Ranges(own.position, own.size) for own in tables}.values()
    sized = [own.take(own.size > 0) for own in shared]
    return joined([edge for own in sized for edge in (own.position, own.end)])


def with_range_views(
    ledger: Ledger, sections: Sections, ranges: Attribution, views: dict[str, NamedRanges]
) -> Ledger:
    """`ranges` are the ledger's rows, and have been cut at the edges of these tables."""
    labels = dict(ledger.labels)
    for view, table in views.items():
        label = pick(
            table.label, first_holders(sections, table.position, table.size, ranges.position)
        )
        rest = labels_of(ledger, view).take(label < 0).compacted()
        own = Labels(label[label >= 0], table.names, table.scopes).pooling(*table.pools)
        both = Labels.concat([own, rest])
        codes = np.empty(len(label), np.int32)
        codes[np.argsort(label < 0, kind="stable")] = both.codes
        if view in STAND_INS and view in FUNCTION_LABELS:
            codes = np.append(np.arange(len(own.names)), _same_functions(own, rest))[codes]
        labels[view] = replace(both, codes=narrowed(codes))
    return replace(ledger, labels=labels)


def _same_functions(table: Labels, symbols: Labels) -> Ints:
    """For each symbol, its function's code in the table; or else a code of its own, after those.

    So a function's literals and unwind records are in the row that has its code.
    """
    count = len(table.names)
    both = Labels.concat([table, symbols])
    name = linkage_free_hashes(steady_names(both, np.ones(len(both.names), bool)))
    file = (both.scopes or Names.blank(len(name))).path_tails(1).hashes()
    codes = np.arange(count, len(name))
    for keys in (name, combined_hashes(name, file)):
        lone = np.flatnonzero(~repeated(keys[:count]))
        found = rows_of(keys[lone], keys[count:])
        codes[found >= 0] = lone[found[found >= 0]]
    return codes
