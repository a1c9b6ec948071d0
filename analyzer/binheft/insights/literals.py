"""The literals of an image, with their owners and whether each is documentation."""

import re

import numpy as np

from binheft.formats.literals import Literals
from binheft.graph.literals import all_literals, texts_of
from binheft.insights.prose import are_docs
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import Bools, containing
from binheft.model.ledger import Labels
from binheft.model.names import Names
from binheft.model.strings import StringTable
from binheft.model.symbols import Symbols

_DOC_NAME = re.compile(rb"(?:_doc|Doc|_DOC|^doc_|(?<=\d)doc_)(?![a-z])|[Dd]oc_?[Ss]tr")
_SHORTEST_NAMED_DOC = 20


def string_table(analysis: Analysis) -> StringTable:
    image, symbols, ranges = analysis.image, analysis.symbols, analysis.attribution
    literals = all_literals(image, symbols, analysis.references)
    text = texts_of(image, literals)
    row = containing(ranges.position, ranges.position + ranges.size, literals.position)
    section = Labels(image.sections.index_of(literals.position), image.sections.label)
    owner = analysis.ledger.labels["symbol"].take(row)
    doc = doc_flags(text, literals, symbols)
    return StringTable(text, literals.position, literals.size, section, owner, doc)


def doc_flags(text: Names, literals: Literals, symbols: Symbols) -> Bools:
    """By their words, or because they are the whole of an array named like `Add_doc`."""
    doc = are_docs(text)
    undecided = np.flatnonzero(~doc & (text.lengths >= _SHORTEST_NAMED_DOC))
    start = literals.position[undecided]
    literal = containing(start, start + 1, symbols.position)
    rows = np.flatnonzero((literal >= 0) & ~symbols.name.startswith(b"_ZTS", b"??_C@"))
    for name, row in zip(symbols.name.take(rows).tolist(), undecided[literal[rows]], strict=True):
        doc[row] |= bool(_DOC_NAME.search(name)) and text.raw(row).count(b" ") > 2
    return doc
