"""Changes of compiler or flags, and the symbols that they moved."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from binheft.causes.books import Books
from binheft.causes.change import Change
from binheft.ledger.comparison import joined_view
from binheft.ledger.groupings import labels_of
from binheft.model.arrays import NOWHERE, Bools, Ints, filled, ints, pick
from binheft.model.causes import Cause, CauseKind
from binheft.model.owners import Role
from binheft.model.sections import Class

# clang records `-D NAME` and `-mllvm -x` as two words.
_FLAG = re.compile(r"(?<!\S)(?:-(?:[DU]|mllvm|Xclang|target-\w+|stack-protector) )?-?\S+")
_HARMLESS = re.compile(
    r"-(?:[IWL]|i[a-z]+$|internal-|[coxw]$|main-file-name|f\w*-prefix-map|frandom-seed|f[\w-]*-dir"
    r"|fdiagnostics|fcolor|fmessage|fltrans|fresolution|pipe$|pedantic|F[dop])|.*[/\\]"
)
_VERSION = re.compile(r"\(rustc version ([^ )]+)|^(?:GNU \S+|.*?(clang) version) (\d[\w.]*)")
_LINKER = re.compile(r"\b(?:ld|ld64|lld|mold|gold|link|linker)\b", re.I)
# What a compiler calls when it is told to, for those that do not record their flags.
_TELLTALES = {
    "assertions are on (no -DNDEBUG)": (b"__assert_fail", b"__assert_rtn", b"__assert_func"),
    "-fstack-protector added": (b"__stack_chk_fail",),
    "-fsanitize added": (b"__asan_", b"__tsan_", b"__ubsan_", b"__msan_"),
    "coverage or profiling is on": (b"__gcov_", b"__llvm_prof", b"llvm_gcda", b"mcount"),
    "-finstrument-functions added": (b"__cyg_profile_func",),
}
# A flag that moved fewer of its functions than this may have had no part in the change.
_LEAST_SHARE, _LEAST_COUNT = 0.1, 5


class Setting(NamedTuple):
    kind: CauseKind
    name: str
    affects_debug: bool = False


def difference(before: str, after: str) -> Setting | None:
    """Between two compile units' records of their compiler and its flags."""
    if not before or not after or before == after:
        return None
    old, new = _compiler(before), _compiler(after)
    if old != new:
        return Setting(CauseKind.COMPILER, f"{new} in place of {old}", True)
    had, has = _flags(before), _flags(after)
    added = " ".join(flag for flag in has if flag not in had)
    removed = " ".join(flag for flag in had if flag not in has)
    if not added and not removed:
        return None
    both = f"{added} in place of {removed}" if added else f"{removed} removed"
    name = both if removed else f"{added} added"
    return Setting(CauseKind.FLAGS, name, bool(re.search(r"(?<!\S)-(?:g|Z[7i]|debug-)", name)))


def _compiler(producer: str) -> str:
    if not (found := _VERSION.search(producer)):
        return producer.replace('"', "").partition(" -")[0]
    return f"rustc {found[1]}" if found[1] else f"{found[2] or 'GCC'} {found[3]}"


def _flags(producer: str) -> list[str]:
    """Of several -O, only the last counts."""
    words = _FLAG.findall(producer.replace('"', ""))
    flags = [word for word in words if word.startswith("-") and not _HARMLESS.match(word)]
    overridden = [flag for flag in flags if re.fullmatch(r"-O(?:[0-3sgz]|fast|)", flag)][:-1]
    for flag in overridden:
        flags.remove(flag)
    return list(dict.fromkeys(flags))


def book_settings(change: Change, books: Books, hosts: tuple[Ints, Ints]) -> None:
    """`hosts` pairs the entries of inlined functions with symbols that they are inlined in."""
    if change.is_upheaval:
        # So many edits come with it that the share of a flag cannot be told.
        return
    recorded = list(_recorded(change, books))
    for setting, symbols, entry in recorded:
        if not _charge_if_widespread(change, books, symbols, hosts, entry):
            what = "compiler" if setting.kind is CauseKind.COMPILER else "flags"
            books.notes.append(f"The {what} changed too, but few functions did: {setting.name}.")
    if recorded:
        return
    everything = np.ones(len(change), bool)
    for setting in _inferred(change):
        entry = int(books.add([Cause(setting.kind, setting.name, 0, count=0)])[0])
        if _charge_if_widespread(change, books, everything, hosts, entry):
            return
    _book_shared(change, books, hosts)


def _recorded(change: Change, books: Books) -> Iterator[tuple[Setting, Bools, int]]:
    """Each difference in the units' records, with the symbols of those units and its entry."""
    sides = (change.before, change.after)
    producers = [labels_of(own.ledger, "producer") for own in sides]
    if not all(own.named.any() for own in producers):
        return
    units = joined_view(change.before.ledger, change.after.ledger, "unit")
    unit_of_rows = (units.before, units.after)
    texts = []
    for labels, unit in zip(producers, unit_of_rows, strict=True):
        code = filled(len(units.grouping), NOWHERE)
        code[unit] = labels.codes
        names = [*labels.names.only(labels.named).texts(), ""]
        texts.append([names[own] for own in code.tolist()])
    known = {pair: difference(*pair) for pair in set(zip(*texts, strict=True))}
    settings = [known[pair] for pair in zip(*texts, strict=True)]
    earlier, later = (pick(unit, own.home) for unit, own in zip(unit_of_rows, sides, strict=True))
    unit_of = np.where(later == NOWHERE, earlier, later)
    is_pool = change.symbols.labels.having(Role.POOL)
    for setting in dict.fromkeys(filter(None, settings)):
        affected = np.array([own == setting for own in settings])
        entry = int(books.add([Cause(setting.kind, setting.name, 0, count=0)])[0])
        for sign, side, unit in zip((-1, 1), sides, unit_of_rows, strict=True):
            if setting.affects_debug:
                rows = np.flatnonzero(side.ledger.classes == Class.DEBUG)
                rows = rows[
                    is_pool[side.symbol[rows]] & (affected | ~units.grouping.named)[unit[rows]]
                ]
                books.move(
                    side.symbol[rows], filled(len(rows), entry), sign * ints(side.weight[rows])
                )
        yield setting, affected[unit_of], entry


def _inferred(change: Change) -> Iterator[Setting]:
    """From the file's list of compilers, and from what its functions have begun to call."""
    had, has = (
        {
            tool
            for tool in re.split("[;,] ", own.ledger.compiler)
            if tool and not _LINKER.search(tool)
        }
        for own in (change.before, change.after)
    )
    # A prebuilt library adds its own compiler to the list, and clang's files name GCC too.
    if had and (added := has - had) and (had - has or "clang" in str(added)):
        name = f"{', '.join(sorted(added))} in place of {', '.join(sorted(had - has or had))}"
        yield Setting(CauseKind.COMPILER, name)
    new = change.symbols.labels.names.take(~change.was)
    for name, prefixes in _TELLTALES.items():
        if new.startswith(*prefixes).any():
            yield Setting(CauseKind.FLAGS, f"{name}, it seems")


def _entries_of(change: Change, books: Books, symbols: Bools, hosts: tuple[Ints, Ints]) -> Ints:
    """Those that answer for the functions that were among these symbols, inlined or not."""
    functions = symbols & change.is_function & change.was
    cause, found = books.causes(), np.zeros(len(books), bool)
    found[cause[: len(change)][functions]] = True
    found[hosts[0][symbols[hosts[1]]]] = True
    found[: len(change)] |= symbols & change.is_stub
    return np.flatnonzero(found & (cause == np.arange(len(books))))


def _charge_if_widespread(
    change: Change, books: Books, symbols: Bools, hosts: tuple[Ints, Ints], entry: int
) -> bool:
    """The functions that were there, unless few changed or one edit explains most of it."""
    functions = symbols & change.is_function & change.was
    count = int((functions & change.resized).sum())
    entries = _entries_of(change, books, symbols, hosts)
    entries = entries[entries != entry]
    moved = np.abs(books.totals()[entries])
    is_most = 2 * count > functions.sum() and (count > 1 or functions.sum() == 1)
    is_spread = count >= max(_LEAST_COUNT, _LEAST_SHARE * functions.sum())
    if not is_most and not (is_spread and 2 * moved.max(initial=0) <= moved.sum()):
        return False
    books.charge(entries, entry)
    books.callers[entry] = count
    return True


def _book_shared(change: Change, books: Books, hosts: tuple[Ints, Ints]) -> None:
    """Where most functions changed and none stands out, to name the largest would mislead."""
    functions = change.is_function & change.was
    count = int((functions & change.resized).sum())
    entries = _entries_of(change, books, np.ones(len(change), bool), hosts)
    moved = books.totals()[entries]
    net, gross = abs(moved.sum()), np.abs(moved).sum()
    if count < max(2 * _LEAST_COUNT, functions.sum() / 5) or 2 * np.abs(moved).max() > gross:
        return
    producers = labels_of(change.after.ledger, "producer").names.texts()
    if any("clang" in text and " -" not in text and "rustc" not in text for text in producers):
        books.notes.append(
            f"{count:,} functions changed size. If a flag did that, clang would have recorded it "
            "with -grecord-command-line."
        )
    is_alike = 3 * np.abs(moved).max() <= net and 2 * net >= gross
    if 2 * count >= functions.sum() and is_alike:
        name = (
            "a change that most functions share, such as of a flag, a macro or an inlined function"
        )
        books.charge(entries, books.add([Cause(CauseKind.SHARED, name, 0, count=count)])[0])
