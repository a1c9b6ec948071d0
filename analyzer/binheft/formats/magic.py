"""Telling what a file or archive member is from its first bytes, before any reader runs."""

import re
from enum import Enum, auto

HEAD_SIZE = 512
FATBIN_MAGIC = b"\x50\xed\x55\xba"

LINKER_SCRIPT = rb"(?s)[^\0]*(?:GNU ld script|\b(?:GROUP|INPUT|OUTPUT_FORMAT) *\()"
IR_ADVICE = "holds compiler IR, not machine code; measure the linked file"

_COFF_MACHINES = (0x14C, 0x8664, 0xAA64, 0x1C0, 0x1C2, 0x1C4, 0xA641, 0xA64E, 0x5064, 0x200)
_BIGOBJ_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")
_MACHO = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xfe\xed\xfa\xcf", b"\xfe\xed\xfa\xce")

_OTHER_FILES = (
    (rb"version https://git-lfs", "is a Git LFS pointer, not the file; run 'git lfs pull'"),
    (rb"Microsoft C/C\+\+ MSF", "is a PDB; give its DLL or EXE, with this as --debug-file"),
    (rb"\x89binheft", "is a snapshot; this command needs the binary itself"),
    (rb"\xca\xfe\xba\xbe", "is a Java class file, not a native binary"),
    (rb"<bigaf>|\x01[\xdf\xf7]", "is AIX XCOFF, which binheft does not read"),
    (rb"#!", "is a script, not a binary"),
    (rb"--- !tapi|\{\s*\"tapi_tbd", "is a text stub (.tbd) that only lists a library's exports"),
    (
        rb":[0-9A-Fa-f]{10}|S[0-3][0-9A-F]{8}|UF2\n",
        "is a flash image (Intel HEX, S-record or UF2), which has no sections or names; give the "
        "ELF file that it was made from",
    ),
    (LINKER_SCRIPT, "is a text linker script, not a binary; measure the library that it names"),
    (rb"[^\0-\x08\x0e-\x1a]*\Z|\xff\xfe|\xfe\xff", "is a text file, not a binary"),
)


class FileType(Enum):
    ELF = auto()
    PE = auto()
    COFF = auto()
    IMPORT = auto()
    """A short member of an import library."""
    MACHO = auto()
    MACHO_OBJECT = auto()
    FAT = auto()
    WASM = auto()
    ARCHIVE = auto()
    FATBIN = auto()
    """CUDA code in a file of its own."""
    IR = auto()
    UNKNOWN = auto()


class PackageType(Enum):
    ZIP = auto()
    DEB = auto()
    TAR = auto()
    """Or whatever else is compressed, which only unpacking tells."""


class Compression(Enum):
    """Each with its magic number."""

    GZIP = b"\x1f\x8b\x08"
    BZIP2 = b"BZh"
    XZ = b"\xfd7zXZ\0"
    ZSTD = b"\x28\xb5\x2f\xfd"


def compression_of(head: bytes) -> Compression | None:
    # pzstd starts with a frame that decoders skip.
    if head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5:
        return Compression.ZSTD
    return next((kind for kind in Compression if head.startswith(kind.value)), None)


def package_type(head: bytes) -> PackageType | None:
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return PackageType.ZIP
    if head.startswith(b"!<arch>\ndebian-binary"):
        return PackageType.DEB
    return PackageType.TAR if compression_of(head) or _is_tar_header(head) else None


def _is_tar_header(head: bytes) -> bool:
    """The oldest tars have no magic number, but all have a sum of the header's other bytes."""
    field = head[148:156]
    digits = re.fullmatch(rb" *([0-7]{1,8})[\0 ]*", field)
    return digits is not None and int(digits[1], 8) == sum(head[:512]) - sum(field) + 8 * ord(" ")


def file_type(head: bytes) -> FileType:
    if head.startswith(b"\x7fELF"):
        return FileType.ELF
    if package_type(head):
        return FileType.UNKNOWN
    if head.startswith((b"!<arch>\n", b"!<thin>\n")):
        return FileType.ARCHIVE
    if head.startswith(FATBIN_MAGIC):
        return FileType.FATBIN
    if head.startswith((b"BC\xc0\xde", b"\xde\xc0\x17\x0b")):
        return FileType.IR
    if head.startswith(_MACHO):
        is_object = head[12:16] in (b"\1\0\0\0", b"\0\0\0\1")
        return FileType.MACHO_OBJECT if is_object else FileType.MACHO
    # A Java class has the same magic, then a version of at least 45 where the slice count is.
    if head.startswith((b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")) and head[4:8] < b"\0\0\0\x2d":
        return FileType.FAT
    if head.startswith(b"\0asm"):
        return FileType.WASM
    if head.startswith(b"MZ"):
        return FileType.PE
    if head.startswith(b"\0\0\xff\xff"):
        if head[4:6] == b"\0\0":
            return FileType.IMPORT
        # The other objects with this header are MSVC's /GL ones.
        return FileType.COFF if _BIGOBJ_CLASS.startswith(head[12:28]) else FileType.IR
    # COFF has no magic: a known machine, and no optional header.
    machine = int.from_bytes(head[:2], "little")
    if machine in _COFF_MACHINES and not any(head[16:18]) and b"\0" in head:
        return FileType.COFF
    # Machine 0 is for any machine, as in the weak aliases of import libraries.
    if (
        machine == 0
        and 0 < int.from_bytes(head[2:4], "little") < 16
        and head[16:21] == b"\0\0\0\0."
    ):
        return FileType.COFF
    return FileType.UNKNOWN


def describe_unknown(head: bytes) -> str:
    """What to tell someone who gave a file of no format that we read."""
    if compression_of(head):
        return "is compressed; unpack it first"
    if package_type(head):
        return "is a package; unpack it and give the library inside"
    for pattern, description in _OTHER_FILES:
        if re.match(pattern, head):
            return description
    if len(head) < 8:
        return "truncated: too short to be a binary"
    return "is not a binary that binheft reads (ELF, PE, COFF, Mach-O, WebAssembly or an archive)"
