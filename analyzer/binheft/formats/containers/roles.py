"""What a file of a package is, from its name and first bytes."""

import re
from enum import Enum, auto

from binheft.formats.magic import LINKER_SCRIPT, FileType, file_type, package_type
from binheft.model.delivery import Omission

TOOL_FOLDERS = frozenset({".git", "CMakeFiles", "__MACOSX"})

_PACKAGE = re.compile(
    r"\.(zip|whl|jar|aar|apks?|xapk|aab|ipa|nupkg|[du]?deb|conda"
    r"|tar(\.(gz|bz2|xz|zstd?))?|t(gz|bz2?|xz|zst))$"
)
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll|dylib|pyd|exe|wasm|node|a|lib)$")
_COMPRESSED = re.compile(r"\.(so(\.\d+)*|dll|dylib|pyd|exe|ko)\.(gz|bz2|xz|zst)$")
_DEBUG_FILE = re.compile(r"\.(pdb|debug|dbg|dwo|dwp)$|\.dsym/")
_OBJECT_SUFFIXES = (".o", ".obj")
# Also the suffixes of formats that are not ours, so their text leaves no doubt.
_SHARED_SUFFIXES = (".a", ".lib", ".node")
_NOT_LINKED = (FileType.UNKNOWN, FileType.IR, FileType.COFF, FileType.IMPORT)


class Role(Enum):
    LINKED = auto()
    """A library, executable or archive."""
    OBJECT = auto()
    DEBUG_FILE = auto()
    PACKAGE = auto()
    OTHER = auto()


def role_of(name: str, head: bytes) -> Role | Omission:
    """An Omission for what looks as if it should count, and cannot."""
    name, kind = name.lower(), file_type(head)
    if is_package_name(name):
        if package_type(head):
            return Role.PACKAGE
        if not head or head.startswith(b"version https://git-lfs"):
            return Omission.UNREADABLE
    if _DEBUG_FILE.search(name):
        return Role.DEBUG_FILE
    # COFF has no magic number, so only its suffix tells it from data. Wavefront models have it too.
    if name.endswith(_OBJECT_SUFFIXES) and kind is not FileType.UNKNOWN:
        return Role.OBJECT
    # Text can start `MZ`.
    if kind not in _NOT_LINKED and (kind is not FileType.PE or b"\0" in head):
        return Role.LINKED
    if not is_library_name(name):
        return Omission.COMPRESSED if _COMPRESSED.search(name) else Role.OTHER
    if re.match(LINKER_SCRIPT, head):
        return Omission.LINKER_SCRIPT
    if kind is FileType.IR:
        return Omission.COMPILER_IR
    if name.endswith(_SHARED_SUFFIXES) and head and not head.startswith(b"version https://git-lfs"):
        return Role.OTHER
    return Omission.NOT_A_BINARY


def is_package_name(name: str) -> bool:
    return bool(_PACKAGE.search(name.lower()))


def is_library_name(name: str) -> bool:
    return bool(_LIBRARY.search(name.lower()))
