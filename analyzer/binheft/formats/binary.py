"""Opening a file of any format. Readers are imported on use, since their libraries load slowly."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from binheft.files import map_file
from binheft.formats import layout
from binheft.formats.bundle import Bundle, Part, joined_sections
from binheft.formats.containers import Container
from binheft.formats.containers.ar import is_thin, read_archive
from binheft.formats.layout import Members
from binheft.formats.magic import HEAD_SIZE, IR_ADVICE, FileType, describe_unknown, file_type
from binheft.model.arrays import Bytes, Ints, distinct, factorize, ints, offsets_of, sum_by
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.frozen import frozen
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class, Sections

# Each takes the mapped file and Members, and returns one Image.
_OBJECT_READERS = {
    FileType.ELF: ("elf.image", "read_elf"),
    FileType.COFF: ("coff.objects", "CoffObjects"),
    FileType.IMPORT: ("coff.imports", "ImportMembers"),
    FileType.MACHO_OBJECT: ("macho.objects", "MachOObjects"),
    FileType.WASM: ("wasm.image", "WasmImage"),
}
_OPAQUE_MEMBERS = {FileType.IR: "[compiler IR]", FileType.ARCHIVE: "[nested archive]"}
_SMALLEST_BATCH, _MOST_BATCHES = 3600 << 10, 32
# As compilers, Android, Debian and Windows spell them.
_ARCHITECTURE_SPELLINGS = {
    spelling: architecture
    for architecture, spellings in {
        Architecture.ARM64: ("aarch64", "arm64_v8a", "armv8"),
        Architecture.ARM: ("armeabi_v7a", "armeabi", "armhf", "armel", "armv7", "armv7l", "arm32"),
        Architecture.X86_64: ("amd64", "x64"),
        Architecture.X86: ("i386", "i686", "ia32"),
        Architecture.RISCV: ("riscv32", "riscv64"),
        Architecture.PPC64: ("ppc64le", "ppc64el"),
    }.items()
    for spelling in spellings
}


@frozen
class Binary:
    images: list[Image]
    """One for each slice of a fat file; otherwise just one."""
    wrapper: Image | None = None
    """A fat file's own header and padding, when all its slices are here."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in the errors of its readers, whose tables load lazily."""
    try:
        yield
    except MalformedError as error:
        raise BinheftError(f"{path}: {error}") from error


def open_binary(path: Path, arch: str | None = None) -> Binary:
    data = map_file(path)
    with reading(path):
        if file_type(_head(data, 0, len(data))) is not FileType.FAT:
            image = _read(data, 0, len(data), path)
            if arch:
                having_slice(arch, [[image.architecture]])
            return Binary([image])

        from binheft.formats.containers.fat import HEADER_ROW, read_fat

        fat = read_fat(data)
        slices = fat.members
        if arch:
            slices = [slices[having_slice(arch, [[own.name] for own in slices]).index(True)]]
        images = [_read(data, own.offset, own.size, path) for own in slices]
        for image, own in zip(images, slices, strict=True):
            image.architecture = Architecture(own.name)
        if arch:
            return Binary(images)
        header = Architecture(HEADER_ROW)
        return Binary(images, Image(Format.MACHO, header, False, data, fat.own))


def archive_batches(path: Path, smallest: int) -> Iterator[Image]:
    """An image for each few members of an archive. None, for one this small or another file."""
    data = map_file(path)
    if len(data) <= smallest or file_type(_head(data, 0, len(data))) is not FileType.ARCHIVE:
        return
    archive = read_archive(data, 0, len(data), path.parent)
    if is_thin(data, 0) or not archive.members:
        return
    # Members of one name go together, as their symbols are told apart by number.
    name = archive.table.name.unique()[0]
    first_of_name = factorize(name)[1][name]
    reached = offsets_of(sum_by(first_of_name, archive.table.size, len(name)))
    batch = reached[first_of_name] // max(len(data) // _MOST_BATCHES, _SMALLEST_BATCH)
    own_batch = np.append(batch, 0)[archive.own.member]
    for number in distinct(batch).tolist():
        own = archive.own.take(own_batch == number)
        yield _bundle(replace(archive, own=own), ints(np.flatnonzero(batch == number)))


def same_architecture(first: str, second: str) -> bool:
    plain = [name.strip().lower().replace("-", "_") for name in (first, second)]
    return len({_ARCHITECTURE_SPELLINGS.get(name, name) for name in plain}) == 1


def having_slice(wanted: str, held: Sequence[Sequence[str]]) -> list[bool]:
    """Of some things and their architectures: which have this one. Refused if none has."""
    found = [any(same_architecture(name, wanted) for name in own) for own in held]
    if held and not any(found):
        names = dict.fromkeys(name for own in held for name in own)
        raise MalformedError(f"has no {wanted} slice; it holds {', '.join(names)}")
    return found


def _head(data: Bytes, offset: int, size: int) -> bytes:
    return data[offset : offset + min(size, HEAD_SIZE)].tobytes()


def _read(data: Bytes, offset: int, size: int, path: Path) -> Image:
    head = _head(data, offset, size)
    kind = file_type(head)
    if kind is FileType.ARCHIVE:
        archive = read_archive(data, offset, size, path.parent)
        stored_size = len(data) if is_thin(data, offset) else None
        return _bundle(archive, np.arange(len(archive.members)), stored_size)
    if kind is FileType.MACHO:
        from binheft.formats.macho.image import MachOImage

        return MachOImage(data, offset, size)
    if kind is FileType.PE and not offset:
        from binheft.formats.pe.image import PeImage

        return PeImage(data)
    if kind is FileType.FATBIN:
        from binheft.formats.cuda import read_fatbin_file

        return read_fatbin_file(data, offset, size)
    if kind in _OBJECT_READERS:
        image = _read_objects(
            kind, data, Members(Names.of([path.name]), ints([offset]), ints([size]))
        )
        if not len(image.members_with_only_ir()):
            return image
        kind = FileType.IR
    raise MalformedError(IR_ADVICE if kind is FileType.IR else describe_unknown(head))


def _read_objects(kind: FileType, data: Bytes, members: Members) -> Image:
    module, function = _OBJECT_READERS[kind]
    image: Image = getattr(import_module(f"binheft.formats.{module}"), function)(data, members)
    return image


def _bundle(archive: Container, chosen: Ints, stored_size: int | None = None) -> Image:
    """Of the chosen members. A thin archive has a `stored_size`."""
    members = archive.table
    alike: dict[tuple[FileType, bytes], list[int]] = defaultdict(list)
    for index in chosen.tolist():
        head = _head(archive.data, archive.members[index].offset, archive.members[index].size)
        kind = file_type(head)
        # One call of a reader takes one word size, byte order and machine.
        flavours = {FileType.ELF: head[4:6] + head[18:20], FileType.MACHO_OBJECT: head[:8]}
        alike[kind, flavours.get(kind, b"")].append(index)

    parts, own, only_ir, unread = [], [archive.own], [], []
    for (kind, _), indexes in alike.items():
        rows = ints(indexes)
        if kind in _OBJECT_READERS:
            image = _read_objects(kind, archive.data, members.take(rows))
            parts.append(Part(image, rows))
            only_ir += rows[image.members_with_only_ir()].tolist()
        else:
            label = _OPAQUE_MEMBERS.get(kind, "[not an object file]")
            own.append(
                layout.unloaded(label, members.offset[rows], members.size[rows], rows, Class.OTHER)
            )
            only_ir += indexes if kind is FileType.IR else []
            unread += indexes if kind not in _OPAQUE_MEMBERS else []

    notes = [note for part in parts for note in part.image.notes]
    if only_ir:
        notes.append(
            f"{_listed(members.name, ints(only_ir))}: each {IR_ADVICE}. Their code and data are "
            "unknown and missing from the totals."
        )
    if nested := alike.get((FileType.ARCHIVE, b"")):
        notes.append(f"{_listed(members.name, ints(nested))}: archives inside one are not opened.")
    if unread:
        notes.append(
            f"{_listed(members.name, ints(unread))}: not an object file that binheft reads, so "
            "only its size in the file is known."
        )
    if stored_size is not None:
        notes.append(
            "This is a thin archive: its members are other files, so they count in memory "
            "but not in the file."
        )
    weights = Counter({part.image: len(part.members) for part in parts})
    main = weights.most_common(1)[0][0] if parts else None
    return Bundle(
        main.format if main else Format.ARCHIVE,
        main.architecture if main else Architecture.UNKNOWN,
        False,
        archive.data,
        joined_sections(parts, Sections.concat(own)),
        pointer_size=main.pointer_size if main else 8,
        byte_order=main.byte_order if main else "<",
        members=members.name,
        notes=notes,
        stored_size=stored_size,
        holds_ir=bool(only_ir),
        nests_archives=bool(nested),
        parts=parts,
    )


def _listed(names: Names, rows: Ints) -> str:
    more = f" and {len(rows) - 3} more members" if len(rows) > 3 else ""
    return ", ".join(names.take(rows[:3]).texts()) + more
