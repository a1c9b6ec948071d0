"""The class, flags and label of each ELF section."""

import numpy as np

from binheft.formats.elf import headers as elf
from binheft.formats.elf.headers import SectionHeaders, Type
from binheft.model.arrays import NOWHERE, Bools, Ints, among, filled, flags_of, ints, pick
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag, Sections

_DEBUG = (
    b".debug", b".zdebug", b".stab", b".gdb_index", b".gnu_debug", b".gnu.debuglto_", b".line",
    b".ctf", b".BTF",
)  # fmt: skip
_UNWIND = (b".eh_frame", b".gcc_except_table", b".ARM.exidx", b".ARM.extab", b".sframe")
# PowerPC's .plt holds addresses, where that of other machines holds code.
_LOADER_TABLES = (
    b".got", b".interp", b".ctors", b".dtors", b".toc", b".opd", b".plt", b".iplt", b".branch_lt",
)  # fmt: skip
_RELRO = (b".data.rel.ro", b".ldata.rel.ro")
_LINKING_TYPES = (
    Type.RELA, Type.REL, Type.RELR, Type.CREL, Type.ANDROID_REL, Type.ANDROID_RELA,
    Type.ANDROID_RELR, Type.DYNSYM, Type.DYNAMIC, Type.HASH, Type.GNU_HASH, Type.VERDEF,
    Type.VERNEED, Type.VERSYM, Type.GROUP, Type.INIT_ARRAY, Type.FINI_ARRAY, Type.PREINIT_ARRAY,
)  # fmt: skip
# The output sections that linkers gather `NAME.anything` into. A longer name follows its prefix.
_PARENTS = (
    b".text", b".rodata", b".data", b".data.rel.ro", b".bss", b".tdata", b".tbss", b".ltext",
    b".lrodata", b".ldata", b".ldata.rel.ro", b".lbss", b".srodata", b".sdata", b".sbss",
    b".gcc_except_table", b".init_array", b".fini_array", b".ctors", b".dtors", b".ARM.exidx",
    b".ARM.extab",
)  # fmt: skip
_RELOCATION_PREFIX = {Type.RELA: b".rela", Type.REL: b".rel", Type.CREL: b".crel"}


def describe(headers: SectionHeaders, linked: bool) -> Sections:
    """One row for each header, in the same order."""
    loaded = headers.has(elf.SHF_ALLOC)
    zeroed = headers.type == Type.NOBITS
    # .tbss is a pattern for each thread, and the next section reuses its addresses.
    addressed = loaded & linked & ~(zeroed & headers.has(elf.SHF_TLS))
    return Sections(
        headers.name,
        headers.name if linked else _parent_names(headers),
        _classes(headers),
        _flags(headers),
        headers.offset,
        np.where(zeroed, 0, headers.size),
        np.where(addressed, headers.address, NOWHERE),
        np.where(loaded, headers.size, 0),
        headers.alignment,
        filled(len(loaded), NOWHERE),
        filled(len(loaded), NOWHERE) if linked else headers.member,
    )


def _classes(headers: SectionHeaders) -> Ints:
    name, kind = headers.name, headers.type
    loaded, writable = headers.has(elf.SHF_ALLOC), headers.has(elf.SHF_WRITE)
    debug = name.startswith(*_DEBUG) & ~loaded
    patched = headers.row(headers.member, headers.info)
    debug |= among(kind, elf.STATIC_RELOCATIONS) & (pick(ints(debug), patched) == 1)
    debug[headers.of_type(Type.SYMTAB, Type.SYMTAB_SHNDX)] = True
    symbol_names = headers.link[headers.of_type(Type.SYMTAB)]
    debug[symbol_names[symbol_names >= 0]] = True
    # gcc puts a writable `routes` in `.data.rel.routes`.
    relro = name.equals(*_RELRO) | name.startswith(*(parent + b"." for parent in _RELRO))
    rules: list[tuple[Bools, Class]] = [
        (debug, Class.DEBUG),
        (among(kind, _LINKING_TYPES), Class.LINKING),
        (~loaded | (kind == Type.NOTE) | name.equals(b".relro_padding"), Class.OTHER),
        (headers.has(elf.SHF_TLS), Class.TLS),
        (headers.has(elf.SHF_EXECINSTR), Class.CODE),
        (name.startswith(*_UNWIND), Class.UNWIND),
        ((kind == Type.STRTAB) | name.startswith(*_LOADER_TABLES), Class.LINKING),
        ((kind == Type.NOBITS) & writable, Class.BSS),
        (writable & ~relro, Class.DATA),
    ]
    return ints(np.select([rule for rule, _ in rules], [c for _, c in rules], Class.RODATA))


def _flags(headers: SectionHeaders) -> Ints:
    name, kind = headers.name, headers.type
    initializers = among(kind, (Type.INIT_ARRAY, Type.PREINIT_ARRAY)) | name.startswith(b".ctors")
    retained = (
        initializers
        | headers.has(elf.SHF_GNU_RETAIN)
        | among(kind, (Type.FINI_ARRAY, Type.NOTE))
        | name.equals(b".init", b".fini", b".jcr")
        | name.startswith(b".dtors")
    )
    # A linker may pass the merge flags on to an output section that holds other data too.
    merged = headers.has(elf.SHF_MERGE) & (
        (headers.address == 0) | name.startswith(b".rodata.str", b".rodata.cst")
    )
    flags = {
        SectionFlag.WRITABLE: headers.has(elf.SHF_WRITE),
        SectionFlag.STRINGS: headers.has(elf.SHF_STRINGS) & merged,
        SectionFlag.MERGED: merged,
        SectionFlag.RETAINED: retained,
        SectionFlag.INITIALIZERS: initializers,
        SectionFlag.COMPRESSED: headers.has(elf.SHF_COMPRESSED),
        SectionFlag.STUBS: name.startswith(b".plt", b".iplt") & headers.has(elf.SHF_EXECINSTR),
        SectionFlag.SLOTS: name.startswith(b".got", b".igot"),
        SectionFlag.MADE_UP: among(np.arange(len(kind)), headers.made_up),
    }
    return flags_of(flags)


def _parent_names(headers: SectionHeaders) -> Names:
    """`.rodata` for `.rodata.x`, and `.rela.text` for `.rela.text.f`."""
    name = headers.name
    skipped = np.zeros(len(name), np.int64)
    for kind, prefix in _RELOCATION_PREFIX.items():
        rows = headers.of_type(kind)
        skipped[rows[name.take(rows).startswith(prefix)]] = len(prefix)
    rest = Names(name.blob, name.starts + skipped, name.lengths - skipped)
    lengths = name.lengths.copy()
    for parent in _PARENTS:
        rows = np.flatnonzero(rest.startswith(parent))
        following = rest.blob[rest.starts[rows] + len(parent)]
        children = rows[(following == ord(".")) | (following == 0)]
        lengths[children] = skipped[children] + len(parent)
    return Names(name.blob, name.starts, lengths)
