"""What a gate asks of an image besides its bytes: imports, exports, initialisers and text."""

from dataclasses import replace

import numpy as np

from binheft.gate.constants import user_of_nameless_constant
from binheft.gate.pieces import text_pieces
from binheft.gate.text_runs import narrow_runs, wide_runs
from binheft.insights.literals import string_table
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import (
    Bools,
    Ints,
    among,
    containing,
    factorize,
    ints,
    joined,
    offsets_of,
    pick,
    spread,
)
from binheft.model.image import Kind, Ranges
from binheft.model.names import Names
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.snapshot import Inventory, Strings
from binheft.model.symbols import SymbolFlag

_NO_STRINGS = Strings(Names.of(), ints(), Names.of(), Names.of(), np.zeros(0, bool))


def inventory_of(analysis: Analysis, with_strings: bool) -> Inventory:
    image, symbols = analysis.image, analysis.image.symbols
    strings, fragments = _text(analysis) if with_strings else (_NO_STRINGS, _NO_STRINGS)
    return Inventory(
        architecture=image.architecture,
        exports=_each_once(symbols.name.take(symbols.has(SymbolFlag.EXPORTED))),
        imports=_each_once(_imports(analysis)),
        initializers=_initializers(analysis),
        strings=strings,
        fragments=fragments,
        marks=_each_once(_marks(analysis)),
        pieces=_placed(analysis, *text_pieces(analysis)) if with_strings else None,
        nameless_constant=user_of_nameless_constant(analysis),
    )


def _imports(analysis: Analysis) -> Names:
    """What one member of an archive takes from another is not imported."""
    symbols = analysis.image.symbols
    is_imported = symbols.has(SymbolFlag.UNDEFINED | SymbolFlag.IMPORTED)
    wanted = symbols.name.take(is_imported & (symbols.name.lengths > 0))
    if analysis.image.format == Format.ELF:
        # The static table has `printf@GLIBC_2.2.5` for the dynamic one's `printf`.
        wanted = wanted.packed()
        wanted = replace(wanted, lengths=wanted.find(b"@"))
    if analysis.image.linked:
        return wanted
    defined = symbols.name.take(symbols.has(SymbolFlag.GLOBAL) & (symbols.position >= 0))
    return wanted.take(~among(wanted.hashes(), defined.hashes()))


def _marks(analysis: Analysis) -> Names:
    """Where symbols have sizes, one without any may get no row of the ledger."""
    symbols = analysis.image.symbols
    is_defined = (symbols.position >= 0) | symbols.has(SymbolFlag.GLOBAL)
    is_defined &= ~symbols.has(SymbolFlag.UNDEFINED | SymbolFlag.LABEL)
    owns_nothing = (symbols.position < 0) | (
        (symbols.size <= 0) & (analysis.image.format == Format.ELF)
    )
    return symbols.name.take(is_defined & owns_nothing)


def _initializers(analysis: Analysis) -> Names | None:
    positions = analysis.image.initializers if analysis.image.linked else None
    if positions is None:
        return None
    ranges, owners = analysis.attribution, analysis.ledger.labels["symbol"]
    rows = containing(ranges.position, ranges.position + ranges.size, positions).tolist()
    return Names.of(
        owners.names.raw(owners.codes[row]) if row >= 0 else "[unknown]" for row in rows
    )


def _text(analysis: Analysis) -> tuple[Strings, Strings]:
    """The literals, and the other text."""
    image, table = analysis.image, string_table(analysis)
    literals = _placed(analysis, table.position, table.text.packed())
    literals = replace(literals, size=table.size, is_doc=table.doc)

    def outside_literals(runs: Ranges) -> Ranges:
        ends = table.position + table.size
        holder = containing(table.position, ends, runs.position)
        loose = runs.position + runs.size > pick(ends, holder)
        return Ranges(runs.position[loose], runs.size[loose])

    searched = _may_hold_text(analysis)
    narrow = Ranges.concat(
        [outside_literals(narrow_runs(image, searched)), _loader_paths(analysis)]
    )
    wide = outside_literals(wide_runs(image, searched)) if image.format == Format.PE else Ranges()
    letters = wide.size // 2
    narrowed = image.data[spread(image.sections.offset_of(wide.position), letters, 2)]
    texts = [
        Names(image.data, image.sections.offset_of(narrow.position), narrow.size).packed(),
        Names(narrowed, offsets_of(letters), letters),
    ]
    fragments = _placed(analysis, joined([narrow.position, wide.position]), Names.concat(texts))
    return literals, replace(fragments, size=joined([narrow.size, wide.size]))


def _placed(analysis: Analysis, position: Ints, text: Names) -> Strings:
    sections, symbols = analysis.image.sections, analysis.ledger.labels["symbol"]
    section = sections.label.take(sections.index_of(position))
    owner = symbols.names.only(symbols.named).take(symbols.codes[analysis.attribution.at(position)])
    return Strings(text, text.lengths, section, owner, np.zeros(len(position), bool))


def _loader_paths(analysis: Analysis) -> Ranges:
    """Such as a run path. The other texts of the loader's tables are the names of symbols."""
    image, ranges = analysis.image, analysis.attribution
    is_table = (ranges.kind == Kind.STRUCTURE) & among(ranges.classes, (Class.LINKING, Class.OTHER))
    is_table &= image.sections.vm_size[ranges.section] > 0
    is_table &= image.sections.offset_of(ranges.position + ranges.size - 1) >= 0
    runs = narrow_runs(image, Ranges(ranges.position[is_table], ranges.size[is_table]))
    texts = Names(image.data, image.sections.offset_of(runs.position), runs.size).packed()
    return runs.take(texts.find(b"/") < texts.lengths)


def _may_hold_text(analysis: Analysis) -> Ranges:
    """Data and resources, and whatever a linker script has put between the functions."""
    image, sections, ranges = analysis.image, analysis.image.sections, analysis.attribution
    whole = sections.of_class(Class.RODATA, Class.DATA, Class.TLS)
    whole |= (
        sections.of_class(Class.OTHER) & (sections.vm_size > 0) & ~sections.has(SectionFlag.MADE_UP)
    )
    # Arm code keeps short strings in the functions that use them.
    if Architecture(image.architecture).family == Architecture.ARM:
        whole |= sections.of_class(Class.CODE)
    whole &= sections.file_size > 0
    is_code = sections.of_class(Class.CODE) & ~whole
    rows = np.flatnonzero(is_code[ranges.section] & (ranges.kind != Kind.PADDING))
    start, section = ranges.position[rows], ranges.section[rows]
    end = np.minimum(start + ranges.size[rows], (sections.start + sections.file_size)[section])
    kept = (end > start) & ~_within_functions(analysis, start, end)
    start, end = start[kept], end[kept]
    opens = start != np.append(-1, end[:-1])[: len(start)]
    closes = np.roll(opens, -1)
    return Ranges(
        joined([sections.start[whole], start[opens]]),
        joined([sections.file_size[whole], end[closes] - start[opens]]),
    )


def _within_functions(analysis: Analysis, start: Ints, end: Ints) -> Bools:
    symbols, unwound = analysis.symbols, analysis.image.functions
    sized = symbols.has(SymbolFlag.FUNCTION) & ~symbols.has(SymbolFlag.UNSIZED)
    position = joined([symbols.position[sized], unwound.position])
    order = np.argsort(position)
    reach = np.maximum.accumulate((position + joined([symbols.size[sized], unwound.size]))[order])
    within: Bools = end <= pick(reach, ints(np.searchsorted(position[order], start, "right")) - 1)
    return within


def _each_once(names: Names) -> Names:
    """A name is in both of an ELF's symbol tables, and once for each of its versions."""
    return names.take(np.sort(factorize(names.hashes())[1])).packed()
