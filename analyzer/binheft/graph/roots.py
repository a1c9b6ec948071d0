"""What the linker keeps although nothing refers to it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from binheft.graph.atoms import Atoms
from binheft.graph.edges import Edges
from binheft.graph.names import exact_matches, near_names
from binheft.graph.sections import is_ordinary
from binheft.model.arrays import NOWHERE, Bools, Ints, among, distinct, ints, joined
from binheft.model.errors import BinheftError
from binheft.model.image import Image, Kind, References
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols


class Root(IntEnum):
    """Why an atom is kept. Where several hold, the first is given."""

    CHOSEN = 0
    INITIALIZER = 1
    ENTRY = 2
    EXPORT = 3
    REPLACEMENT = 4
    RETAINED = 5
    UNWINDING = 6
    THREAD_LOCAL = 7
    UNEXPLAINED = 8


ROOT_TEXT = {
    Root.CHOSEN: "named by --root",
    Root.ENTRY: "an entry point",
    Root.INITIALIZER: "run at load",
    Root.EXPORT: "exported",
    Root.REPLACEMENT: "used by the system's libraries",
    Root.RETAINED: "always kept by the linker",
    Root.UNWINDING: "needed to handle exceptions",
    Root.THREAD_LOCAL: "thread-local, with uses that cannot be seen",
    Root.UNEXPLAINED: "assumed to be in use",
}

_PROGRAM_ENTRIES = (
    b"main", b"wmain", b"WinMain", b"wWinMain", b"WinMain@16", b"_start", b"mainCRTStartup",
    b"Reset_Handler",
)  # fmt: skip
_LIBRARY_ENTRIES = (
    b"DllMain", b"DllMain@12", b"_DllMainCRTStartup", b"DllMainCRTStartup", b"_init", b"_fini",
)  # fmt: skip
_INITIALIZER_NAMES = (b"_GLOBAL__sub_I_", b"_GLOBAL__I_", b"??__E")
# The loader or the C runtime finds these by their place, or through tables that are not scanned.
_FOUND_BY_PLACE = (
    b"DW.ref.", b"__gxx_personality", b"__gcc_personality", b"rust_eh_personality", b"_tls_",
    b"_load_config_used", b"__xc_", b"__xi_", b"__xl_", b"__xd_", b"__xp_", b"__xt_", b"__dyn_tls",
    b"__CTOR_LIST", b"__DTOR_LIST", b"___CTOR_LIST", b"___DTOR_LIST", b"__guard_", b"__rtc_",
    b"_IO_stdin_used", b"__abi_tag", b"__imp_", b"__IMPORT_DESCRIPTOR", b"__NULL_IMPORT", b"\x7f",
)  # fmt: skip
# A program that defines one of these replaces it in the libraries that it is linked with.
_REPLACEABLE_PREFIXES = (
    b"_Znw", b"_Zna", b"_Zdl", b"_Zda", b"??2@", b"??3@", b"??_U@", b"??_V@", b"argp_program_",
    b"__wrap_", b"__asan_default_", b"__lsan_default_", b"__tsan_default_", b"__ubsan_default_",
)  # fmt: skip
_REPLACEABLE = (
    b"malloc", b"calloc", b"realloc", b"free", b"aligned_alloc", b"memalign", b"posix_memalign",
    b"malloc_usable_size", b"malloc_conf", b"argp_err_exit_status", b"_sbrk", b"_write", b"_read",
    b"_exit", b"_close", b"_fstat", b"_isatty", b"_lseek", b"_kill", b"_getpid",
)  # fmt: skip


class Exports(NamedTuple):
    rows: Ints
    """The symbols that would be visible outside the link."""
    text: str = ""
    """A phrase that says which those are."""
    visible: Ints = ints()
    """Those that a program would export if a shared library asked for them."""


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


def object_exports(image: Image, defined: Bools, has_chosen: bool) -> Exports:
    symbols = image.symbols
    shared = defined & symbols.has(SymbolFlag.GLOBAL)
    exported = shared & symbols.has(SymbolFlag.EXPORTED)
    if image.format == Format.COFF and exported.any():
        return Exports(np.flatnonzero(exported), "dllexport symbols")
    if (shared & symbols.name.equals(*_PROGRAM_ENTRIES)).any():
        return Exports(ints(), visible=np.flatnonzero(exported))
    # Where nothing is hidden, default visibility is no choice and says nothing.
    deliberate = (shared & ~exported & ~symbols.has(SymbolFlag.WEAK)).any()
    if exported.any() and (deliberate or not has_chosen):
        return Exports(np.flatnonzero(exported), "symbols of default visibility")
    if has_chosen:
        return Exports(ints())
    return Exports(np.flatnonzero(shared), "all global symbols, as none is marked for export")


def object_roots(
    image: Image, atoms: Atoms, defined: Bools, loose: Bools, exports: Ints
) -> dict[Root, Ints]:
    symbols, sections = image.symbols, image.sections
    retained = sections.has(SectionFlag.RETAINED)
    edges = symbols.name.take(symbols.name.startswith(b"__start_", b"__stop_")).tolist()
    retained |= sections.name.equals(*{name.split(b"_", 3)[3] for name in edges})
    # A linker script or the order of `$` groups may keep a section that the source names.
    retained |= ~is_ordinary(image) & sections.of_class(
        Class.CODE, Class.RODATA, Class.DATA, Class.BSS
    )
    # A companion lives and dies with its parent, as the initialiser of an inline variable does.
    retained[image.groups.companion] = False
    shared = defined & symbols.has(SymbolFlag.GLOBAL)
    entries = shared & symbols.name.equals(*_PROGRAM_ENTRIES, *_LIBRARY_ENTRIES)
    replacing = symbols.name.equals(*_REPLACEABLE) | symbols.name.startswith(*_REPLACEABLE_PREFIXES)
    # What an archive defines may as well be the original, as in libc.a. A weak one is inline.
    replacing &= shared & np.append(loose, False)[symbols.member] & ~symbols.has(SymbolFlag.WEAK)
    return {
        Root.ENTRY: atoms.at(np.append(symbols.position[entries], image.entry_points)),
        Root.EXPORT: atoms.at(symbols.position[exports]),
        Root.REPLACEMENT: atoms.at(symbols.position[replacing]),
        Root.RETAINED: np.flatnonzero(retained[atoms.section]),
    }


def image_roots(image: Image, symbols: Symbols, atoms: Atoms, known: Edges) -> dict[Root, Ints]:
    sections = image.sections
    # Stubs, slots and exception tables are there only for their users.
    serving = sections.has(SectionFlag.STUBS | SectionFlag.SLOTS) | sections.of_class(Class.UNWIND)
    retained = sections.has(SectionFlag.RETAINED) | ~(is_ordinary(image) | serving)
    kept = retained[atoms.section] | ((atoms.kind == Kind.STRUCTURE) & ~serving[atoms.section])
    kept |= atoms.of_symbols(symbols.name.startswith(*_FOUND_BY_PLACE))
    by_name = symbols.position[symbols.name.startswith(*_INITIALIZER_NAMES)]
    listed = image.initializers
    initializers = functions_at(atoms, by_name if listed is None else listed)
    # Tables of initialisers are walked from end to end, so nothing points at each entry.
    listing = known.source[among(known.target, initializers)]
    kept[listing] |= ~atoms.is_code[listing]
    return {
        Root.INITIALIZER: initializers,
        Root.ENTRY: atoms.at(image.entry_points),
        Root.EXPORT: atoms.at(symbols.position[symbols.has(SymbolFlag.EXPORTED)]),
        Root.RETAINED: np.flatnonzero(kept & (atoms.classes != Class.TLS)),
        Root.THREAD_LOCAL: np.flatnonzero(atoms.classes == Class.TLS),
    }


def functions_at(atoms: Atoms, positions: Ints) -> Ints:
    rows = atoms.at(positions)
    return distinct(rows[np.append(atoms.is_code, False)[rows]])


def ranked(atoms: Atoms, roots: dict[Root, Ints], handlers: References) -> Ints:
    """A Root for each atom, or NOWHERE. Those `handlers` that no one function has are roots too."""
    roots = {Root.UNWINDING: atoms.at(handlers.target[handlers.source < 0]), **roots}
    root = np.full(len(atoms), NOWHERE, np.int8)
    for reason, rows in sorted(roots.items(), reverse=True):
        root[rows[rows >= 0]] = reason
    return root
