"""What a file pays for its exports."""

from __future__ import annotations

import numpy as np

from binheft.graph.program import Program
from binheft.graph.roots import Root
from binheft.insights.findings import WORTH_A_FINDING, Advice, Survey, finding_of, pulling
from binheft.insights.items import plain_items
from binheft.levers.table import HIDE, VERSION_SCRIPT
from binheft.model.arrays import factorize
from binheft.model.platforms import Format
from binheft.model.savings import Finding, LeftOut
from binheft.model.symbols import SymbolFlag

# ELF: symbol, version and hash entries. PE: address, name pointer and ordinal. Mach-O: nlist, trie.
_ENTRY_SIZE = {Format.ELF: 32, Format.PE: 10, Format.MACHO: 24}
_STANDARD_SCOPES = (b"St", b"Sa", b"Sb", b"Ss", b"Si", b"So", b"Sd", b"9__gnu_cxx", b"10__cxxabiv1")
_KINDS_OF_NAME = (b"", b"N", b"NK", b"ZN", *b"TI TS TV TT TIN TSN TVN TTN".split())
_OF_THE_STANDARD_LIBRARY = [b"_Z" + k + scope for k in _KINDS_OF_NAME for scope in _STANDARD_SCOPES]
_STANDARD_LIBRARIES = ("libstdc++", "libc++")


def hiding(program: Program, left_out: LeftOut, text: str = "{}") -> Advice:
    if program.toolchain.format == Format.PE:
        fix = "Remove __declspec(dllexport), or the line of the .def file, from what is private."
    else:
        fix = "Take what is private off the list of exports."
    own = pulling(
        HIDE, program.toolchain, left_out, text.replace("{}", "Mark the API for export. {}")
    )
    return own or Advice(text.replace("{}", fix), left_out)


def exported_data(survey: Survey) -> list[Finding]:
    """Variables that no function of the program uses, and all that only they refer to."""
    program, atoms = survey.program, survey.program.atoms
    exported = (program.root == Root.EXPORT) & atoms.is_data & program.taking_part
    if not program.complete or not exported.any():
        return []
    needed = program.graph.reached(program.roots[~exported[program.roots]])
    advice = hiding(program, LeftOut.API, "Only if no client uses it: {} Then it is unreferenced.")
    rows = np.flatnonzero(survey.unclaimed & program.live & ~needed & atoms.is_data)
    title = "Data kept only because it is exported"
    return survey.of_atoms("exported-data", title, advice._replace(lever=None), rows)


def exported_symbols(survey: Survey) -> list[Finding]:
    title = "Names and table entries of exported symbols"
    return _entries(survey, "exported-symbols", title, hiding(survey.program, LeftOut.PART), b"")


def leaked_exports(survey: Survey) -> list[Finding]:
    """The standard library's templates and static copy are exported unless that is prevented."""
    program = survey.program
    if program.name.startswith(_STANDARD_LIBRARIES):
        return []
    text = (
        "{} That file lists the API under global: and ends with local: *. binheft shrink drafts it."
    )
    if program.toolchain.format == Format.MACHO:
        text = "{} That file lists them, and binheft shrink drafts it."
    advice = pulling(VERSION_SCRIPT, program.toolchain, LeftOut.API, text)
    title = "Names and table entries of exports that leak from the C++ library"
    found = _entries(survey, "leaked-exports", title, advice, *_OF_THE_STANDARD_LIBRARY)
    return [own for own in found if own.bytes >= WORTH_A_FINDING]


def _entries(
    survey: Survey, kind: str, title: str, advice: Advice | None, *prefixes: bytes
) -> list[Finding]:
    """Of the exported names that start with one of `prefixes`."""
    image = survey.program.image
    names = image.symbols.name.take(image.symbols.has(SymbolFlag.EXPORTED) & image.linked)
    names = names.take(names.startswith(*prefixes))
    names = names.take(factorize(names.hashes())[1])
    size = names.lengths + 1 + _ENTRY_SIZE.get(image.format, 2)
    items = plain_items(names, size, survey.top)
    return finding_of(kind, title, advice, items, {"linking": int(size.sum())})
