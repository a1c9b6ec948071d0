"""Which compiler and linker made a file."""

from __future__ import annotations

from binheft.formats.go import is_go
from binheft.levers.toolchain import Compiler, Linker, Toolchain
from binheft.model.errors import BinheftError, suggestion
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.symbols import Symbols

LINKERS = (Linker.BFD, Linker.GOLD, Linker.LLD, Linker.MOLD, Linker.LINK, Linker.LLD_LINK)
"""Those that can be named for objects. Mach-O and WebAssembly leave no choice."""
GNU_LINKERS = (Linker.BFD, Linker.GOLD)


def linker_named(name: str | None) -> Linker | None:
    if name is not None and name.lower() not in LINKERS:
        raise BinheftError(f"unknown linker '{name}'; {suggestion(name, LINKERS)}")
    return Linker(name.lower()) if name else None


def toolchain_of(image: Image, symbols: Symbols, linker: Linker | None = None) -> Toolchain:
    """Objects do not say which linker is to come, so without `linker` it is the usual one."""
    made_by, compiler = image.compiler.lower(), Compiler.GCC
    # A file from clang also has GCC's name, from the C runtime's startup objects.
    if "rustc" in made_by:
        compiler = Compiler.RUSTC
    elif "clang" in made_by or len(image.sections.named(".llvm_addrsig")):
        compiler = Compiler.CLANG
    if image.format in (Format.PE, Format.COFF):
        compiler, usual = _for_windows(image, symbols, made_by)
        return Toolchain(Format.PE, compiler, linker or usual)
    if only := {Format.MACHO: Linker.LD64, Format.WASM: Linker.WASM_LD}.get(image.format):
        return Toolchain(
            image.format, Compiler.CLANG if compiler == Compiler.GCC else compiler, only
        )
    usual = Linker.BFD if image.linked or compiler == Compiler.GCC else Linker.LLD
    signed = (own for own in (Linker.MOLD, Linker.LLD) if own in made_by)
    if len(image.sections.named(".note.gnu.gold-version")):
        usual = Linker.GOLD
    return Toolchain(Format.ELF, compiler, linker or next(signed, usual))


def has_unread_metadata(image: Image) -> bool:
    """Go, Swift and Objective-C list their methods as distances, which are not followed."""
    listed = image.sections.name.startswith(b"__swift5_", b"swift5_", b"__objc_methlist")
    return image.linked and (bool(listed.any()) or is_go(image))


def _for_windows(image: Image, symbols: Symbols, made_by: str) -> tuple[Compiler, Linker]:
    """MSVC stands for clang-cl too, which takes the same flags."""
    if "gnu" in made_by if image.linked else "gcc" in made_by:
        return Compiler.GCC, Linker.BFD
    directives = (image.contents(row).tobytes() for row in image.sections.named(".drectve"))
    mingw = (
        symbols.name.startswith(b"_Z", b".refptr.", b"__mingw_").any()
        or ("msvc" not in made_by and image.sections.name.startswith(b".text$").any())
        or any(b" -export:" in text for text in directives)
    ) and not symbols.name.startswith(b"?").any()
    return (Compiler.CLANG, Linker.LLD) if mingw else (Compiler.MSVC, Linker.LINK)
