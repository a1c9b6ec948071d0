"""One way to make a file smaller: its flags, what it risks and what predicts it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto

from binheft.levers.toolchain import Compiler, Flags, Linker, Toolchain, choosing
from binheft.model.platforms import Format

RECIPE, SOURCE, MACRO = "<recipe>/", "<source>", "<macro>"
"""In a flag: the folder of the files that go with it, the project's folder, and its macro."""
SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections")


class Risk(StrEnum):
    """What a conforming program could notice."""

    INTERPOSITION = "interposition"
    FUNCTION_ADDRESSES = "function-addresses"
    EXPORTS = "exports"
    EXCEPTIONS = "exceptions"
    RTTI = "rtti"
    UNWIND = "unwind"
    ASSERTS = "asserts"
    PANIC = "panic"
    NEWER_LOADER = "newer-loader"
    HARDENING = "hardening"


class Sign(Enum):
    """What a file must have for a lever to gain anything, and whose size predicts the gain."""

    CODE = auto()
    READ_ONLY_DATA = auto()
    PLT = auto()
    RELOCATIONS = auto()
    EXPORTS = auto()
    INLINE_EXPORTS = auto()
    SOURCE_PATHS = auto()
    ASSERTS = auto()
    UNWIND_TABLES = auto()
    RTTI = auto()
    EXCEPTIONS = auto()
    STACK_CHECKS = auto()
    SYMBOL_TABLES = auto()
    LAYOUT = auto()
    """Every linked file has one."""


@dataclass(frozen=True, eq=False)
class Lever:
    name: str
    title: str
    sign: Sign
    share: float
    """A guess at the part of its sign that it saves, which only orders the search."""
    compilers: Mapping[Compiler, Flags] = field(default_factory=dict)
    linkers: Mapping[Linker, Flags] = field(default_factory=dict)
    """Each of these two is empty if any will do, and otherwise has all that will."""
    formats: Collection[Format] = tuple(Format)
    risk: Risk | None = None
    price: str = ""
    """What is given up for it, in a sentence."""

    def flags(self, toolchain: Toolchain) -> Flags | None:
        """None if this toolchain cannot be told."""
        compile = self.compilers.get(toolchain.compiler) if self.compilers else Flags()
        link = self.linkers.get(toolchain.linker) if self.linkers else Flags()
        if compile is None or link is None or toolchain.format not in self.formats:
            return None
        if toolchain.format in (Format.MACHO, Format.WASM):
            # Their linkers take each function and variable by itself already.
            own = tuple(word for word in compile.compile if word not in SECTION_FLAGS)
            compile = replace(compile, compile=own)
        return compile + link

    def advice(self, toolchain: Toolchain) -> str | None:
        """What to do, in a sentence, with another linker if only that can do it."""
        flags = self.flags(toolchain)
        for linker in toolchain.other_linkers:
            if flags is None and (own := self.flags(replace(toolchain, linker=linker))):
                flags = choosing(linker) + own
        if not flags:
            return None
        for old, new in ((RECIPE, ""), (SOURCE, "SOURCE_FOLDER"), (MACRO, "ITS_MACRO")):
            flags = flags.replacing(old, new)
        rust = toolchain.compiler == Compiler.RUSTC
        clauses = {
            "set {} in Cargo's release profile": " and ".join(flags.profile),
            "compile with {}": " ".join(flags.compile + flags.cxx),
            "link with {}": " ".join(f"-Clink-arg={w}" if rust else w for w in flags.link),
        }
        text = " and ".join(clause.format(words) for clause, words in clauses.items() if words)
        return f"{text[0].upper()}{text[1:]}."
