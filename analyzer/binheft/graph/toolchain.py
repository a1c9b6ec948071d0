"""Which compiler and linker made a file, and the flags that they take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from binheft.model.image import Image
from binheft.model.symbols import Symbols

Compiler = Literal["gcc", "clang", "msvc", "rustc"]
"""`msvc` includes clang-cl, which takes the same flags."""

LINKERS = ("bfd", "lld", "link")
"""GNU ld or gold; lld or mold; MSVC's link or lld-link. Mach-O has `ld64` alone."""


@dataclass(frozen=True)
class Toolchain:
    format: Literal["ELF", "COFF", "Mach-O", "WebAssembly"]
    compiler: Compiler
    linker: str

    @property
    def collect_flags(self) -> str:
        """What makes the linker drop unreferenced sections."""
        flags = {"link": "/OPT:REF", "ld64": "-Wl,-dead_strip"}
        return flags.get(self.linker, "-Wl,--gc-sections")

    def removal(self, code: bool) -> str:
        """How to have unreferenced data, or code, dropped."""
        if self.format == "Mach-O":
            return f"Link with {self.collect_flags}."
        if self.compiler == "rustc":
            return "Build with lto = true and codegen-units = 1, and without -C link-dead-code."
        flags = "/Gy /Gw" if self.compiler == "msvc" else "-ffunction-sections -fdata-sections"
        if code and self.format == "COFF" and self.linker == "bfd":
            flags += " -fno-asynchronous-unwind-tables"
        return f"Compile with {flags} and link with {self.collect_flags}."

    @property
    def folding(self) -> str:
        """How to have identical functions share one copy."""
        if self.linker == "link":
            return "Compile with /Gy and link with /OPT:ICF."
        if self.linker == "ld64":
            return "Link with lld and -Wl,--icf=safe, or with ld64 and -O2 to deduplicate."
        switch = "" if self.linker == "lld" else "-fuse-ld=lld "
        return (
            f"Compile with -ffunction-sections and link with {switch}-Wl,--icf=all, "
            "or --icf=safe if the code compares function pointers."
        )

    @property
    def hiding(self) -> str:
        """How to export less."""
        if self.format == "COFF":
            return (
                "Remove __declspec(dllexport), or the line of the .def file, from what is private."
            )
        listing = "-exported_symbols_list" if self.format == "Mach-O" else "--version-script"
        return f"Compile with -fvisibility=hidden and mark the API, or list the API with {listing}."

    @property
    def stripping(self) -> str:
        if self.format == "Mach-O":
            return "Keep a .dSYM from dsymutil, and ship the file after strip -x."
        if self.format == "WebAssembly":
            return "Ship the file after wasm-strip, or link with -s."
        return "Keep a copy from objcopy --only-keep-debug, and ship the file after strip."


def toolchain_of(image: Image, symbols: Symbols, linker: str | None = None) -> Toolchain:
    """Objects do not say which linker is to come, so without `linker` it is the usual one."""
    made_by = image.compiler.lower()
    made_by += " clang" * len(image.sections.named(".llvm_addrsig")[:1])
    # A file from clang also has GCC's name, from the C runtime's startup objects.
    compiler: Compiler = "rustc" if "rustc" in made_by else "clang" if "clang" in made_by else "gcc"
    if image.format == "Mach-O":
        return Toolchain("Mach-O", "clang" if compiler == "gcc" else compiler, "ld64")
    if image.format == "WebAssembly":
        return Toolchain("WebAssembly", "clang" if compiler == "gcc" else compiler, "lld")
    if image.format not in ("PE", "COFF"):
        if image.linked:
            linker = "lld" if "lld" in made_by or "mold" in made_by else "bfd"
        return Toolchain("ELF", compiler, linker or ("bfd" if compiler == "gcc" else "lld"))
    if "gnu" in made_by if image.linked else "gcc" in made_by:
        return Toolchain("COFF", "gcc", linker or "bfd")
    mingw = symbols.name.startswith(b"_Z", b".refptr.", b"__mingw_").any() or (
        "msvc" not in made_by and image.sections.name.startswith(b".text$").any()
    )
    return Toolchain("COFF", "clang" if mingw else "msvc", linker or ("lld" if mingw else "link"))
