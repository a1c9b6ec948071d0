"""A compiler and a linker, and flags for them."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from enum import StrEnum

from binheft.model.platforms import Format

Words = tuple[str, ...]


class Compiler(StrEnum):
    GCC = "gcc"
    CLANG = "clang"
    CLANG_CL = "clang-cl"
    MSVC = "msvc"
    RUSTC = "rustc"


class Linker(StrEnum):
    BFD = "bfd"
    GOLD = "gold"
    LLD = "lld"
    """For ELF, or for PE as MinGW runs it."""
    MOLD = "mold"
    LINK = "link"
    LLD_LINK = "lld-link"
    LD64 = "ld64"
    LD64_LLD = "ld64.lld"
    WASM_LD = "wasm-ld"

    @property
    def microsoft(self) -> bool:
        """Takes the flags of Microsoft's link."""
        return self in (Linker.LINK, Linker.LLD_LINK)


@dataclass(frozen=True)
class Flags:
    compile: Words = ()
    """For C and C++, or for rustc."""
    link: Words = ()
    cxx: Words = ()
    """For compiling C++ alone."""
    profile: Words = ()
    """Lines of a Cargo profile: `lto = true`."""

    def __add__(self, other: Flags) -> Flags:
        return Flags(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __str__(self) -> str:
        return " ".join(self.words)

    @property
    def words(self) -> Words:
        return tuple(dict.fromkeys(self.profile + self.compile + self.cxx + self.link))

    def distinct(self) -> Flags:
        return Flags(*(tuple(dict.fromkeys(words)) for words in astuple(self)))

    def replacing(self, old: str, new: str) -> Flags:
        return Flags(*(tuple(word.replace(old, new) for word in words) for words in astuple(self)))


@dataclass(frozen=True)
class Toolchain:
    """One that is known only from a file that it made has no programs."""

    format: Format
    """Of what it links: PE, and never COFF."""
    compiler: Compiler
    linker: Linker
    name: str = ""
    version: str = ""
    cc: Words = ()
    cxx: Words = ()
    archiver: Words = ()
    direct_linker: Words = ()
    """A linker that is run by itself. Without one, the compiler links."""
    link_flags: Words = ()
    freestanding: bool = False
    """Has no C++ library at hand."""
    architecture: str = ""

    @property
    def microsoft(self) -> bool:
        """Takes the flags of cl."""
        return self.compiler in (Compiler.MSVC, Compiler.CLANG_CL)

    @property
    def mingw(self) -> bool:
        return self.format == Format.PE and not self.linker.microsoft

    @property
    def other_linkers(self) -> tuple[Linker, ...]:
        """Those that `-fuse-ld` can put in its linker's place."""
        known = {
            Format.ELF: (Linker.LLD, Linker.BFD, Linker.GOLD, Linker.MOLD),
            Format.PE: () if self.linker.microsoft else (Linker.LLD, Linker.BFD),
            Format.MACHO: (Linker.LD64_LLD,),
        }
        return tuple(linker for linker in known.get(self.format, ()) if linker != self.linker)


def choosing(linker: Linker) -> Flags:
    """What makes a compiler run this linker."""
    name = Linker.LLD if linker == Linker.LD64_LLD else linker
    # Unlike the others, gold makes read-only data executable unless it is told not to.
    return Flags(link=(f"-fuse-ld={name}", *["-Wl,--rosegment"] * (linker == Linker.GOLD)))
