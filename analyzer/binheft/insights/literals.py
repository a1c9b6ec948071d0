"""Every text in an image: the ledger's literals, and the text inside named arrays."""

import re

import numpy as np

from binheft.formats.literals import Literals, find_literals
from binheft.graph.atoms import PRINTABLE, TEXT_KINDS, bytes_at
from binheft.insights.prose import are_docs
from binheft.ledger.analysis import Analysis
from binheft.ledger.layers import Attribution
from binheft.model.arrays import Bools, Ints, among, containing, distinct, ints
from binheft.model.image import Image, Kind, Ranges
from binheft.model.ledger import Labels
from binheft.model.names import Names
from binheft.model.platforms import Architecture
from binheft.model.sections import Class
from binheft.model.strings import StringTable

_DOC_NAME = re.compile(rb"(?:_doc|Doc|_DOC|^doc_|(?<=\d)doc_)(?![a-z])|[Dd]oc_?[Ss]tr")
_SHORTEST_NAMED_DOC = 20
_WORD, _TAIL, _LONGEST_MESSAGE = 8, 32, 400
_PIECE, _LARGE_TABLE = 16, 4096


def string_table(analysis: Analysis, with_fields: bool = True) -> StringTable:
    image, literals = analysis.image, literals_of(analysis, with_fields)
    text = texts_of(image, literals)
    section = Labels(image.sections.index_of(literals.position), image.sections.label)
    owner = analysis.symbol_labels.take(analysis.attribution.at(literals.position))
    doc = _doc_flags(analysis, text, literals)
    return StringTable(text, literals.position, literals.size, section, owner, doc)


def literals_of(analysis: Analysis, with_fields: bool = True) -> Literals:
    """Without `with_fields`, large tables that do not start as text are not searched."""
    image, ranges = analysis.image, analysis.attribution
    named = (ranges.symbol >= 0) & among(ranges.classes, (Class.RODATA, Class.DATA, Class.TLS))
    named &= ranges.kind != Kind.VTABLE
    if not with_fields:
        large = np.flatnonzero(named & (ranges.size > _LARGE_TABLE))
        named[large] = PRINTABLE[bytes_at(image, ranges.position[large], _WORD)].all(axis=1)
    parts = (
        _of_the_ledger(image, ranges),
        find_literals(image, Ranges(ranges.position[named], ranges.size[named])),
        _in_pieces(image, ranges),
    )
    found = Literals(
        np.concatenate([part.position for part in parts]),
        np.concatenate([part.size for part in parts]),
        np.concatenate([part.width for part in parts]),
    )
    return found.take(np.argsort(found.position, kind="stable"))


def _of_the_ledger(image: Image, ranges: Attribution) -> Literals:
    rows = np.flatnonzero(among(ranges.kind, TEXT_KINDS))
    # The ledger gives each of Rust's run-together messages to its own user. Here they are one.
    ends = image.numbers_at(ranges.position[rows] + ranges.size[rows] - 1, "u1") == 0
    opens = np.flatnonzero(np.append(True, ends[:-1] | (np.diff(rows) > 1))[: len(rows)])
    first, size = rows[opens], np.add.reduceat(ranges.size[rows], opens)
    return with_widths(image, ranges.position[first], size, ranges.kind[first])


def with_widths(image: Image, position: Ints, size: Ints, kind: Ints) -> Literals:
    """The width of a literal's characters is that of its terminator."""
    width = ints(image.numbers_at(position + size - 1, "u1") == 0)
    wide = np.flatnonzero(kind == Kind.WIDE_STRING)
    width[wide] = np.where(image.numbers_at((position + size - 4)[wide], "u4") == 0, 4, 2)
    return Literals(position, size, width)


def _in_pieces(image: Image, ranges: Attribution) -> Literals:
    """On x86, GCC copies a short text from 16-byte constants, and has its end in the code."""
    constant = (ranges.kind == Kind.CONSTANT) & (ranges.size == _PIECE)
    rows = np.flatnonzero(constant & (image.architecture == Architecture.X86_64))
    rows = rows[PRINTABLE[bytes_at(image, ranges.position[rows], _PIECE)].all(axis=1)]
    continues = (np.diff(rows) == 1) & (np.diff(ranges.root[rows]) == 0)
    first = np.flatnonzero(np.append(True, ~continues)[: len(rows)])
    size = np.diff(np.append(first, len(rows))) * _PIECE
    return Literals(ints(ranges.position[rows[first]]), size, 0 * size).take(size > _PIECE)


def texts_of(image: Image, literals: Literals) -> Names:
    """As UTF-8, without terminators."""
    offset = image.sections.offset_of(literals.position)
    stored = Names(image.data, offset, literals.size - literals.width)
    wide = np.flatnonzero(literals.wide)
    if not len(wide):
        return stored
    order = "le" if image.byte_order == "<" else "be"
    decoded = Names.of(
        text.decode(f"utf-{8 * width}-{order}", "backslashreplace")
        for text, width in zip(
            stored.take(wide).tolist(), literals.width[wide].tolist(), strict=True
        )
    )
    return stored.packed().replaced(wide, decoded)


def _doc_flags(analysis: Analysis, text: Names, literals: Literals) -> Bools:
    """By their words, or because they are the whole of an array named like `Add_doc`."""
    symbols, doc = analysis.symbols, are_docs(text)
    doc[doc] = ~run_together(literals.take(doc), analysis.references.target)
    undecided = np.flatnonzero(~doc & (text.lengths >= _SHORTEST_NAMED_DOC))
    start = literals.position[undecided]
    literal = containing(start, start + 1, symbols.position)
    rows = np.flatnonzero((literal >= 0) & ~symbols.name.startswith(b"_ZTS", b"??_C@"))
    for name, row in zip(symbols.name.take(rows).tolist(), undecided[literal[rows]], strict=True):
        doc[row] |= bool(_DOC_NAME.search(name)) and text.raw(row).count(b" ") > 2
    return doc


def run_together(literals: Literals, targets: Ints) -> Bools:
    """Rust and Go end no string with a terminator, so many look like one that is entered midway.

    A C compiler enters one only to copy it, word by word and then its end, or to share its tail.
    """
    start, end = literals.position, literals.position + literals.size - _TAIL
    entered = distinct(targets[containing(start, end, targets) >= 0])
    row = containing(start, end, entered)
    depth = entered - start[row]
    entries = np.bincount(row[(depth % _WORD != 0) & (depth > _WORD)], minlength=len(start))
    return (entries > 1) & (entries * _LONGEST_MESSAGE >= literals.size)
