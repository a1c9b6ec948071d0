"""Measuring a binary or a package into what a snapshot holds."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from binheft.formats.binary import open_binary, reading
from binheft.formats.magic import IR_ADVICE
from binheft.gate.text_runs import printable_runs
from binheft.insights.literals import string_table
from binheft.ledger.analysis import Analysis, analysis_of, whole_ledger
from binheft.ledger.load import is_package, refuse_companions
from binheft.ledger.packages import opened_package
from binheft.model.arrays import among, containing, factorize, ints, pick
from binheft.model.ledger import Labels
from binheft.model.names import Names
from binheft.model.size import Companions
from binheft.model.snapshot import Artifact, Binary, Inventory, Strings
from binheft.model.symbols import SymbolFlag

_NO_STRINGS = Strings(Names.of(), ints(), Names.of(), Names.of(), np.zeros(0, bool))


def capture(
    path: Path,
    name: str,
    companions: Companions,
    with_strings: bool = True,
    with_download: bool = False,
) -> Artifact:
    """`with_download` asks for that of a bare binary or a folder too."""
    if not is_package(path):
        return Artifact(name, (_binary(path, "", companions, with_strings),))
    refuse_companions(path, companions, "a package")
    with opened_package(path, companions.arch, with_download) as package:
        binaries = package.each(partial(_binary, companions=companions, with_strings=with_strings))
    return Artifact(
        name,
        tuple(binaries.values()),
        package.notes,
        download=package.download,
        skipped=package.skipped,
    )


def _binary(path: Path, member: str, companions: Companions, with_strings: bool) -> Binary:
    opened = open_binary(path, companions.arch)
    slices = [analysis_of(path, image, companions) for image in opened.images]
    with reading(path):
        ledger = whole_ledger(path, opened, [own.ledger for own in slices])
        inventories = tuple(_inventory(own, with_strings) for own in slices)
    return Binary(member, replace(ledger, name=member or path.name), inventories)


def _inventory(analysis: Analysis, with_strings: bool) -> Inventory:
    image, symbols = analysis.image, analysis.image.symbols
    strings, fragments = _text(analysis) if with_strings else (_NO_STRINGS, _NO_STRINGS)
    return Inventory(
        architecture=image.architecture,
        stripped=analysis.lacks_symbols,
        opaque=any(IR_ADVICE in note for note in image.notes)
        or bool(image.sections.label.equals(b"[nested archive]").any()),
        exports=_each_once(symbols.name.take(symbols.has(SymbolFlag.EXPORTED))),
        imports=_each_once(_imports(analysis)),
        initializers=_initializers(analysis),
        strings=strings,
        fragments=fragments,
    )


def _imports(analysis: Analysis) -> Names:
    """What one member of an archive takes from another is not imported."""
    symbols = analysis.image.symbols
    wanted = symbols.name.take(symbols.has(SymbolFlag.UNDEFINED) & (symbols.name.lengths > 0))
    if analysis.image.format == "ELF":
        # The static table has `printf@GLIBC_2.2.5` for the dynamic one's `printf`.
        wanted = wanted.packed()
        wanted = replace(wanted, lengths=wanted.find(b"@"))
    if analysis.image.linked:
        return wanted
    defined = symbols.name.take(symbols.has(SymbolFlag.GLOBAL) & (symbols.position >= 0))
    return wanted.take(~among(wanted.hashes(), defined.hashes()))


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
    image, ranges, table = analysis.image, analysis.attribution, string_table(analysis)
    literals = Strings(
        table.text.packed(), table.size, _names(table.section), _names(table.owner), table.doc
    )
    runs = printable_runs(image)
    holder = containing(table.position, table.position + table.size, runs.position)
    loose = runs.position + runs.size > pick(table.position + table.size, holder)
    position, size = runs.position[loose], runs.size[loose]
    row = containing(ranges.position, ranges.position + ranges.size, position)
    return literals, Strings(
        Names(image.data, image.sections.offset_of(position), size).packed(),
        size,
        _names(Labels(image.sections.index_of(position), image.sections.label)),
        _names(analysis.ledger.labels["symbol"].take(row)),
        np.zeros(len(size), bool),
    )


def _names(labels: Labels) -> Names:
    return labels.names.take(labels.codes)


def _each_once(names: Names) -> Names:
    """A name is in both of an ELF's symbol tables, and once for each of its versions."""
    return names.take(np.sort(factorize(names.hashes())[1])).packed()
