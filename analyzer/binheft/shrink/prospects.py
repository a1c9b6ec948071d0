"""What each lever can be expected to save, from the project as it comes."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from binheft.build.exports import is_standard
from binheft.build.invocations import misses
from binheft.build.project import is_linked, is_shared
from binheft.formats.binary import open_binary, reading
from binheft.insights.savings import find_savings
from binheft.insights.strings import list_strings
from binheft.ledger.analysis import read_ledger
from binheft.levers import table
from binheft.levers.lever import Lever, Sign
from binheft.levers.toolchain import Compiler, Flags
from binheft.model.errors import BinheftError
from binheft.model.image import Kind
from binheft.shrink.baseline import Baseline
from binheft.shrink.goal import Goal

_PAGE = 4096
# An export's symbol, hash and version entries, and its stub if it is called.
_BYTES_AN_EXPORT = 80
_LACKING = {
    Sign.CODE: "it has no code",
    Sign.READ_ONLY_DATA: "it has no read-only data",
    Sign.PLT: "it has no PLT",
    Sign.RELOCATIONS: "it has no relocations for the loader",
    Sign.EXPORTS: "it exports nothing",
    Sign.INLINE_EXPORTS: "it exports no inline functions",
    Sign.SOURCE_PATHS: "it holds no paths of its sources",
    Sign.ASSERTS: "it has no asserts",
    Sign.UNWIND_TABLES: "it has no unwind tables",
    Sign.RTTI: "it has no C++ type information",
    Sign.EXCEPTIONS: "it has no C++",
    Sign.STACK_CHECKS: "it has no stack canaries",
    Sign.SYMBOL_TABLES: "it is stripped",
    Sign.LAYOUT: "it is not linked",
}
_WHOLE_GAINS = (Sign.UNWIND_TABLES, Sign.SOURCE_PATHS, Sign.RTTI)
_FOR_A_STATIC_LIBRARY = (Sign.CODE, *_WHOLE_GAINS, Sign.ASSERTS, Sign.EXCEPTIONS, Sign.STACK_CHECKS)


@dataclass(frozen=True)
class Prospects:
    baseline: Baseline
    signs: dict[Sign, int]
    predicted: dict[str, int]
    """By `savings`, for the levers that it can work out."""
    goal: Goal

    def gain(self, lever: Lever) -> float:
        may_stop_unwinding = any(map(self.goal.allows, (table.NO_EXCEPTIONS, table.PANIC_ABORT)))
        if (
            lever is table.NO_UNWIND_TABLES
            and self.signs[Sign.EXCEPTIONS]
            and not may_stop_unwinding
        ):
            # A function that an exception may pass through keeps its table.
            return 0
        return self.predicted.get(lever.name) or lever.share * self.signs[lever.sign]

    def about(self, lever: Lever) -> int | None:
        """The bytes that it works on, where those are what it removes."""
        return self.signs[lever.sign] if lever.sign in _WHOLE_GAINS else None

    def hopeless(self, lever: Lever, flags: Flags) -> str:
        """Why it cannot gain anything, or nothing."""
        baseline = self.baseline
        interface = baseline.interfaces.get(baseline.artifact)
        # Cargo's settings that are off cannot be seen, and a path would be another.
        visible = flags and not any("false" in word or "<" in word for word in flags.words)
        seen = any(own.links for own in baseline.commands) or not flags.link
        if not self.signs[lever.sign] and lever.name not in self.predicted:
            return _LACKING[lever.sign]
        if lever is table.DOC_STRINGS and not baseline.recipe.setup.no_docs:
            return "name the macro that compiles them out as no_docs in [experiment]"
        if visible and seen and not any(misses(flags, baseline.commands)):
            return "the build has this already"
        if lever is table.OPTIMIZE_SIZE and baseline.levels == ("-Oz",):
            return "the build has -Oz already"
        if lever is table.VERSION_SCRIPT and not (interface and interface.has_leaks):
            return "it exports nothing of std::, of a static library or of a private class"
        if lever is table.VERSION_SCRIPT and self._has_argument("version-script|exported_symbols"):
            return "the build has its own list of exports"
        if lever is table.BIND_SYMBOLIC and not is_shared(baseline.artifact):
            return "a program calls its own functions directly already"
        return ""

    def _has_argument(self, pattern: str) -> bool:
        words = (word for own in self.baseline.commands for word in own.arguments)
        return any(re.search(pattern, word) for word in words)


def levers_for(prospects: Prospects) -> list[Lever]:
    """Those that have a meaning for this kind of file and this metric."""
    baseline, goal = prospects.baseline, prospects.goal
    has_docs = baseline.recipe.setup.no_docs or table.DOC_STRINGS.name in prospects.predicted
    left_out = {
        table.DOC_STRINGS: not has_docs,
        table.ORDER_FUNCTIONS: not goal.counts_clean_pages,
        table.STRIP: goal.metric not in ("file", "download", "debug"),
        table.FIXED_ADDRESS: not baseline.only_programs,
    }
    levers = [lever for lever in table.LEVERS.values() if not left_out.get(lever)]
    if is_linked(baseline.artifact):
        return levers
    fitting = (
        own for own in levers if own.sign in _FOR_A_STATIC_LIBRARY or own is table.DOC_STRINGS
    )
    return [lever for lever in fitting if not lever.linkers and lever is not table.LTO]


def survey(baseline: Baseline, goal: Goal, root: Path) -> Prospects:
    """Of the tree that is on the stage."""
    file, predicted = baseline.artifact, {}
    ledger, image = read_ledger(file), open_binary(file).images[0]
    totals = ledger.totals()
    with reading(file):
        names = b"\0".join(image.symbols.name.tolist())
    sizes = zip(image.sections.name.texts(), image.sections.vm_size.tolist(), strict=True)
    loaded = dict(sizes)
    interface = baseline.interfaces.get(file)
    exports = interface.exports.names if interface else frozenset()
    inline = interface.exports.inline if interface else frozenset()
    is_rust = baseline.toolchain.compiler == Compiler.RUSTC
    has_cxx = any(own.compiles_cxx for own in baseline.commands)
    checked = {"-Cdebug-assertions=on", "-Coverflow-checks=on"}
    has_asserts = re.search(rb"(?i)assert", names) or baseline.toolchain.microsoft
    if is_rust:
        has_asserts = any(checked.intersection(own.arguments) for own in baseline.commands)
    code = totals["code"]
    with suppress(BinheftError):
        predicted = find_savings([file]).predicted() if image.linked else {}
    signs = {
        Sign.CODE: code,
        Sign.READ_ONLY_DATA: totals["rodata"],
        Sign.PLT: sum(size for name, size in loaded.items() if "plt" in name),
        Sign.RELOCATIONS: loaded.get(".rela.dyn", 0) + loaded.get(".rel.dyn", 0),
        Sign.EXPORTS: _bytes_of(exports) * (not is_rust),
        Sign.INLINE_EXPORTS: _bytes_of(frozenset(n for n in inline if not is_standard(n))),
        Sign.SOURCE_PATHS: _path_bytes(file, root) if not is_rust else 0,
        Sign.ASSERTS: code * bool(has_asserts),
        Sign.UNWIND_TABLES: totals["unwind"],
        Sign.RTTI: int(ledger.vm[ledger.kinds == Kind.RTTI].sum()) * has_cxx,
        Sign.EXCEPTIONS: code * (has_cxx or is_rust),
        Sign.STACK_CHECKS: code * (b"__stack_chk" in names or baseline.toolchain.microsoft),
        Sign.SYMBOL_TABLES: totals["debug"],
        Sign.LAYOUT: _PAGE * image.linked,
    }
    return Prospects(baseline, signs, predicted, goal)


def _bytes_of(exports: frozenset[str]) -> int:
    return sum(_BYTES_AN_EXPORT + len(name) for name in exports)


def _path_bytes(file: Path, root: Path) -> int:
    """Debug information has them too, but is stripped."""
    folder = root.as_posix()
    return sum(row.text.replace("\\", "/").count(folder) for row in list_strings(file).rows) * len(
        folder
    )
