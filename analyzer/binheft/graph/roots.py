"""What the linker keeps although nothing refers to it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from binheft.graph.atoms import Atoms
from binheft.graph.literals import in_format_tables
from binheft.graph.names import exact_matches, near_names
from binheft.model.arrays import NOWHERE, Bools, Ints, filled, ints, joined
from binheft.model.errors import BinheftError
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols


class Root(IntEnum):
    """Why an atom is kept. Where several hold, the first is given."""

    CHOSEN = 0
    ENTRY = 1
    INITIALIZER = 2
    EXPORT = 3
    RETAINED = 4
    UNWINDING = 5
    UNEXPLAINED = 6


ROOT_TEXT = {
    Root.CHOSEN: "named by --root",
    Root.ENTRY: "an entry point",
    Root.INITIALIZER: "run at load",
    Root.EXPORT: "exported",
    Root.RETAINED: "always kept by the linker",
    Root.UNWINDING: "needed to handle exceptions",
    Root.UNEXPLAINED: "nameless, and assumed to be in use",
}

_PROGRAM_ENTRIES = (
    b"main", b"wmain", b"WinMain", b"wWinMain", b"WinMain@16", b"_start", b"mainCRTStartup",
    b"Reset_Handler",
)  # fmt: skip
_LIBRARY_ENTRIES = (
    b"DllMain",
    b"DllMain@12",
    b"_DllMainCRTStartup",
    b"DllMainCRTStartup",
    b"_init",
    b"_fini",
)
# The loader or the C runtime finds these by their place, or through tables that are not scanned.
_FOUND_BY_PLACE = (
    b"DW.ref.", b"__gxx_personality", b"__gcc_personality", b"rust_eh_personality", b"_tls_",
    b"_load_config_used", b"__xc_", b"__xi_", b"__xl_", b"__xd_", b"__xp_", b"__xt_", b"__dyn_tls",
    b"__CTOR_LIST", b"__DTOR_LIST", b"___CTOR_LIST", b"___DTOR_LIST", b"__guard_", b"__rtc_",
    b"_IO_stdin_used", b"__abi_tag", b"__imp_", b"__IMPORT_DESCRIPTOR", b"__NULL_IMPORT", b"\x7f",
)  # fmt: skip
_ORDINARY_SECTIONS = (
    b".text", b".rodata", b".rdata", b".data", b".data.rel.ro", b".bss", b".tdata", b".tbss",
    b".ltext", b".lrodata", b".ldata", b".lbss", b".srodata", b".sdata", b".sbss", b"[common]",
    b".rodata.str", b".rodata.cst", b".gcc_except_table", b".xdata", b".ARM.extab",
)  # fmt: skip
_ORDINARY_MACHO_SECTIONS = (
    b"__text", b"__const", b"__cstring", b"__ustring", b"__data", b"__bss", b"__common",
    b"__literal", b"[common]",
)  # fmt: skip


def is_ordinary(image: Image) -> Bools:
    """The sections that compilers choose by themselves, as against those a source file names."""
    sections = image.sections
    if image.format == "Mach-O":
        return sections.name.startswith(*_ORDINARY_MACHO_SECTIONS)
    return sections.label.equals(*_ORDINARY_SECTIONS)


def chosen_symbols(symbols: Symbols, names: Sequence[str]) -> Ints:
    """The symbols that `--root` names, mangled or not."""
    rows = []
    for name in names:
        rows.append(exact_matches(symbols, name))
        if not len(rows[-1]):
            raise BinheftError(
                f"--root {name}: no such symbol is defined{near_names(symbols, name)}"
            )
    return joined(rows)


def object_exports(image: Image, defined: Bools, has_chosen: bool) -> tuple[Ints, str]:
    """The symbols that would be visible outside the link, and a phrase that says which."""
    symbols = image.symbols
    shared = defined & symbols.has(SymbolFlag.GLOBAL)
    exported = shared & symbols.has(SymbolFlag.EXPORTED)
    is_program = bool((shared & symbols.name.equals(*_PROGRAM_ENTRIES)).any())
    if image.format == "COFF":
        if exported.any():
            return np.flatnonzero(exported), "dllexport symbols"
    elif not is_program and exported.any():
        # Where nothing is hidden, default visibility is no choice and says nothing.
        deliberate = (shared & ~exported & ~symbols.has(SymbolFlag.WEAK)).any()
        if deliberate or not has_chosen:
            return np.flatnonzero(exported), "symbols of default visibility"
    if is_program or has_chosen:
        return ints(), ""
    return np.flatnonzero(shared), "all global symbols, as none is marked for export"


def object_roots(image: Image, atoms: Atoms, defined: Bools, chosen: Ints, exports: Ints) -> Ints:
    """A Root for each atom, or NOWHERE."""
    symbols, sections = image.symbols, image.sections
    retained = sections.has(SectionFlag.RETAINED)
    edges = symbols.name.take(symbols.name.startswith(b"__start_", b"__stop_")).tolist()
    retained |= sections.name.equals(*{name.split(b"_", 3)[3] for name in edges})
    # A linker script or the order of `$` groups may keep a section that the source names.
    retained |= ~is_ordinary(image) & sections.of_class(
        Class.CODE, Class.RODATA, Class.DATA, Class.BSS
    )
    retained |= sections.name.equals(b".rdata$zzz")  # GCC's version
    # A companion lives and dies with its parent, as the initialiser of an inline variable does.
    retained[image.groups.companion] = False
    entries = defined & symbols.has(SymbolFlag.GLOBAL)
    entries &= symbols.name.equals(*_PROGRAM_ENTRIES, *_LIBRARY_ENTRIES)
    return _ranked(
        len(atoms),
        {
            Root.CHOSEN: atoms.at(symbols.position[chosen]),
            Root.ENTRY: atoms.at(np.append(symbols.position[entries], image.entry_points)),
            Root.EXPORT: atoms.at(symbols.position[exports]),
            Root.RETAINED: np.flatnonzero(retained[atoms.section]),
        },
    )


def image_roots(image: Image, symbols: Symbols, atoms: Atoms, chosen: Ints, exact: bool) -> Ints:
    sections = image.sections
    # A slot of the GOT or a stub of the PLT is there only for its users.
    plumbing = sections.name.startswith(b".got", b".plt", b".iplt", b"__stubs", b"__got")
    plumbing |= sections.of_class(Class.UNWIND) & (not exact)
    retained = sections.has(SectionFlag.RETAINED) | ~(is_ordinary(image) | plumbing)
    retained |= sections.of_class(Class.TLS)
    kept = retained[atoms.section] | in_format_tables(image, atoms.position)
    if image.format == "PE":
        # Each object that GCC made has its version among the constants.
        texts = np.flatnonzero(atoms.literal >= 0)
        offset = sections.offset_of(atoms.position[texts])
        kept[texts] |= Names(image.data, offset, atoms.size[texts]).startswith(b"GCC: (")
    placed = symbols.name.startswith(*_FOUND_BY_PLACE)
    if image.fixed_address and not exact:
        # Exception tables hold the addresses of type information as unaligned 32-bit numbers.
        placed |= symbols.name.startswith(b"_ZTI")
    return _ranked(
        len(atoms),
        {
            Root.CHOSEN: atoms.at(symbols.position[chosen]),
            Root.ENTRY: atoms.at(image.entry_points),
            Root.EXPORT: atoms.at(symbols.position[symbols.has(SymbolFlag.EXPORTED)]),
            Root.RETAINED: np.append(np.flatnonzero(kept), atoms.at(symbols.position[placed])),
        },
    )


def _ranked(count: int, roots: dict[Root, Ints]) -> Ints:
    ranked = filled(count, NOWHERE)
    for reason, rows in sorted(roots.items(), reverse=True):
        ranked[rows[rows >= 0]] = reason
    return ranked
