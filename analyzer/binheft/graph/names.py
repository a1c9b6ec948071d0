"""Finding symbols by what a user types, and telling templates by their mangled names."""

from __future__ import annotations

import difflib
import re

import numpy as np

from binheft.ledger.demangle import display_name, is_rust
from binheft.model.arrays import Ints, among, ints
from binheft.model.names import Names
from binheft.model.symbols import SymbolFlag, Symbols

_DEEPEST_SCOPE = 32
_WORD = re.compile(r"[A-Za-z_]\w*")
# Words of a demangled name that its mangled form does not spell out.
_UNSPELLED = {
    "allocator", "anonymous", "basic_iostream", "basic_istream", "basic_ostream", "basic_string",
    "bool", "char", "char_traits", "class", "const", "constructor", "delete", "destructor",
    "double", "dynamic", "enum", "float", "for", "guard", "initializer", "int", "iostream",
    "istream", "long", "name", "namespace", "new", "operator", "ostream", "private", "protected",
    "public", "short", "signed", "static", "std", "string", "struct", "thunk", "to", "typeinfo",
    "unsigned", "variable", "vftable", "virtual", "void", "volatile", "vtable", "wchar_t",
    "__cdecl", "__int64", "RTTI", "VTT", "non",
}  # fmt: skip


def exact_matches(symbols: Symbols, typed: str) -> Ints:
    """The defined symbols of that name. The parameters of a function may be left out."""
    rows = _defined(symbols)
    found = rows[symbols.name.take(rows).equals(typed.encode("utf-8", "surrogateescape"))]
    if len(found):
        return found
    wanted = _compact(typed.strip()).removesuffix("()")
    whole = re.compile(rf"(?:.*[ *&])?{re.escape(wanted)}(?:\[abi:\w+\])?(?:\(.*)?", re.DOTALL)
    matches = [
        (row, name) for row, name in _candidates(symbols, typed) if whole.fullmatch(_compact(name))
    ]
    # `vtable for T` ends as `T` does, and a cold part has its function's name in front.
    return ints([row for row, name in matches if " for " not in name or " for " in typed])


def partial_matches(symbols: Symbols, typed: str) -> Ints:
    """The defined symbols whose name, mangled or not, holds `typed` in any letter case."""
    wanted = _compact(typed.strip()).lower()
    return ints(
        [
            row
            for row, name in _candidates(symbols, typed)
            if wanted in _compact(name).lower() or wanted in symbols.name.text(row).lower()
        ]
    )


def near_names(symbols: Symbols, typed: str) -> str:
    """The clause that ends a message about a name that is not there, or nothing."""
    word = max(_WORD.findall(typed), key=len, default="").lower().encode()
    triples = {word[at : at + 3] for at in range(len(word) - 2)}
    names = symbols.name.take(_defined(symbols)).tolist()
    shared = [sum(triple in name for triple in triples) for name in map(bytes.lower, names)]
    ranked = np.lexsort((ints(list(map(len, names))), -ints(shared)))[:200]

    def likeness(name: str) -> float:
        parts = [name, name.partition("(")[0], *_WORD.findall(name.partition("(")[0])]
        return max(difflib.SequenceMatcher(None, typed.lower(), p.lower()).ratio() for p in parts)

    scored = {name: likeness(name) for name in (display_name(names[row])[:200] for row in ranked)}
    near = [name for name in sorted(scored, key=lambda n: -scored[n])[:3] if scored[name] >= 0.7]
    return f"; did you mean {' or '.join(repr(name) for name in near)}?" if near else ""


def template_stems(names: Names) -> Names:
    """What the mangled names of a template's instantiations share; empty for no template."""
    if not len(names):
        return names
    end = names.starts + names.lengths

    def letter(at: Ints, rows: Ints) -> Ints:
        return np.where(at < end[rows], ints(names.blob[np.minimum(at, len(names.blob) - 1)]), 0)

    at, itanium = names.starts + 2, np.flatnonzero(names.startswith(b"_Z"))
    rows = itanium
    for _ in range(_DEEPEST_SCOPE):
        first, second, third = (letter(at[rows] + ahead, rows) for ahead in range(3))
        # A qualifier; an operator, a constructor or `std`; or a word after its length.
        step = among(first, tuple(b"NKLRO")) + 2 * (among(first, tuple(b"SCD")) | (first > 96))
        counted, length = np.ones(len(rows), bool), 0 * first
        for digit in (first - 48, second - 48, third - 48):
            counted &= (digit >= 0) & (digit < 10)
            length = np.where(counted, 10 * length + digit, length)
            step += counted
        at[rows] += step + length
        rows = rows[step > 0]
    # Arguments follow an `I`; a `Z` opens a local name, such as a lambda's.
    opens = itanium[among(letter(at[itanium], itanium), tuple(b"IZB"))]
    lengths = np.zeros_like(names.lengths)
    lengths[opens] = (at - names.starts)[opens]
    # The names of MSVC and Rust are not taken apart: they need only look like templates.
    others = np.flatnonzero((lengths == 0) & (names.startswith(b"?", b"_R") | is_rust(names)))
    marked = [n[:2] == b"_R" or b"?$" in n or b"$LT$" in n for n in names.take(others).tolist()]
    lengths[others] = marked
    return Names(names.blob, names.starts, lengths)


def _defined(symbols: Symbols) -> Ints:
    return np.flatnonzero((symbols.position >= 0) & ~symbols.has(SymbolFlag.LABEL))


def _compact(name: str) -> str:
    """Without the spaces that people and demanglers place differently."""
    return re.sub(r" +(?=[^\w`(])|(?<=[,(<]) +", "", name)


def _candidates(symbols: Symbols, typed: str) -> list[tuple[int, str]]:
    """Demangling is slow, so only for the names that hold the longest word typed."""
    words = [word for word in _WORD.findall(typed) if word not in _UNSPELLED]
    word = max(words, key=len, default="").lower().encode()
    rows = _defined(symbols)
    names = zip(rows.tolist(), symbols.name.take(rows).tolist(), strict=True)
    return [(row, display_name(name)) for row, name in names if word in name.lower()]
