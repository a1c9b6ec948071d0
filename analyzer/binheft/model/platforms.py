"""File formats and architectures. Each value is the text that reports and snapshots hold."""

from __future__ import annotations

from enum import StrEnum


class Format(StrEnum):
    ELF = "ELF"
    PE = "PE"
    COFF = "COFF"
    MACHO = "Mach-O"
    WASM = "WebAssembly"
    ARCHIVE = "archive"
    """One that holds no object. Any other has the format of its members."""
    CUDA = "CUDA"
    """A fat binary that is a file of its own."""


class Architecture(StrEnum):
    """Those that some code treats apart. `Architecture(name)` also takes any other name."""

    X86 = "x86"
    X86_64 = "x86_64"
    ARM = "arm"
    ARM64 = "arm64"
    RISCV = "riscv"
    PPC64 = "ppc64"
    MIPS = "mips"
    WASM = "wasm"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> Architecture:
        other = str.__new__(cls, value)
        other._name_ = other._value_ = str(value)
        return other

    def __reduce_ex__(self, protocol: object) -> tuple[type[Architecture], tuple[str]]:
        return Architecture, (self.value,)

    @property
    def family(self) -> Architecture:
        """The plain architecture of one of Apple's variants, such as arm64e."""
        return _FAMILIES.get(self, self)


_FAMILIES: dict[str, Architecture] = {
    "x86_64h": Architecture.X86_64,
    **dict.fromkeys(["arm64e", "arm64_32"], Architecture.ARM64),
    **dict.fromkeys(["armv6", "armv7", "armv7s", "armv7k"], Architecture.ARM),
}
