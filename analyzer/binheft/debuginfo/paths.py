"""The names of source files, objects and libraries, spelled one way whichever host built them."""

import posixpath
import re
from collections.abc import Iterable

LINKER = "[linker]"
"""The unit of bytes that no object file brought."""
LINK_TIME_UNIT = "[link-time optimised]"

_SOURCE_SUFFIX = r"(?i)\.(?:c|cc|cpp|cxx|c\+\+|cu|m|mm|rs|s|asm|ixx|cppm|f|f90|zig)$"
_ABSOLUTE = r"/|[A-Za-z]:/"
_MEMBER = r"(?i)(.+?\.(?:a|lib|rlib|lo))\((.+)\)|([^()]+)\(([^()]+)\)"
# rustc names a unit after the crate's root file and a hash that changes with every build.
_RUST_CODEGEN_UNIT = "/@/"
# What linkers call the objects that they compile: GNU's, lld's, Apple's and MSVC's.
_LINK_TIME_OBJECT = (
    r"\.ltrans\d+(?:\.ltrans)?\.o$|(?:^|[/.])lto\.(?:\d+\.)?(?:o|obj|tmp)$|lto-llvm-\w+\.o$"
    r"|(?:^|/)(?:ld-temp\.o|<artificial>)$"
)
_THIRD_PARTY = (
    r"(?i)^/usr/(?:local/)?(?:include|lib|lib64|share|[\w]+-[\w-]+/include)/|/include/c\+\+/"
    r"|/lib/(?:gcc|gcc-cross|clang|zig|rustlib)/|/lib/libc(?:xx)?/include/|\.sdk/|/sysroot/"
    r"|^/rustc/|^/rust/deps/|/\.?cargo/(?:registry|git)/|/\.conan2?/|/vcpkg(?:_installed)?/"
    r"|/Microsoft Visual Studio/|/Windows Kits/"
)


def clean_path(name: str, folder: str = "") -> str:
    """`name` as seen from `folder`, with forward slashes and no `..`."""
    name = name.replace("\\", "/").partition(_RUST_CODEGEN_UNIT)[0]
    folder = folder.replace("\\", "/")
    # -ffile-prefix-map=ROOT=. leaves both starting from ROOT.
    remapped = name.startswith("./") and folder.startswith("./")
    if name and folder and not remapped and not re.match(_ABSOLUTE, name):
        name = f"{folder}/{name}"
    return posixpath.normpath(name) if name else ""


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def member_unit(library: str, member: str) -> str:
    """With its library in front, since two libraries may each have a `util.o`."""
    return f"{file_name(library)}({file_name(member)})"


def object_and_library(path: str) -> tuple[str, str]:
    """The two parts of `dir/libz.a(inflate.o)`. One that was linked directly has no library."""
    if match := re.fullmatch(_MEMBER, path):
        library, member = match[1] or match[3], match[2] or match[4]
        return member_unit(library, member), file_name(library)
    return LINK_TIME_UNIT if is_link_time_object(path) else clean_path(path), ""


def is_link_time_object(path: str) -> bool:
    return bool(re.search(_LINK_TIME_OBJECT, path.replace("\\", "/")))


def is_third_party(path: str) -> bool:
    """Whether a source file came with the toolchain or a package manager."""
    return bool(re.search(_THIRD_PARTY, path))


def main_source(files: Iterable[str], output: str) -> str:
    """Of the files that went into the object `output`, the one that was compiled, or empty."""
    sources = [file for file in files if re.search(_SOURCE_SUFFIX, file)]
    stem = file_name(output).lower().rpartition(".")[0]
    for source in sources:
        name = file_name(source).lower()
        # Build tools name the object a.o, a.c.o, or prog-a.o.
        if f"-{stem}".endswith((f"-{name}", f"-{name.rpartition('.')[0]}")):
            return source
    return sources[0] if sources else ""
