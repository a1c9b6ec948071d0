"""Symbol names as people read them."""

import re
from collections import Counter
from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import Bools
from binheft.model.names import Names, to_text

FUNCTION_PREFIX = b"[function at 0x"
STUB_SUFFIXES = (b"@plt", b"@stub")
SWIFT_PREFIXES = (b"$s", b"$S", b"$e")
LONGEST_MANGLED = 8192
"""The demanglers recurse."""
LONGEST_READABLE = 32 << 10
"""A name that would be longer stays mangled."""

_MOST_WORK = 32 << 20
_TEMPLATE_PARAMETER = re.compile(r"T[\dL_]*_")
_LEGACY_RUST = re.compile(rb"_ZN.*17h[0-9a-f]{16}E(?=\.|$)")


class _Mangling(NamedTuple):
    """Each lets a name refer back to its own parts, and each such reference may double it."""

    marks: str
    """Every reference has one of these characters."""
    reference: str
    """Group 1 is a reference. The pattern may also match what only looks like one, to skip it."""
    stand_in: Callable[[re.Match[str]], str]
    """Something short that is as long as the reference when mangled, and fits wherever it does."""
    any_reference: str
    """Also those that cannot be told from the text of a name, and so are never replaced.
    If it has a group, that is the reference."""
    expansion: str = "(?!)"
    """After this, a reference may be to a pack, and repeat what holds it for each element."""


def _by_llvm(name: str) -> str | None:
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name)
    except ValueError:
        return None


def _by_demumble(name: str) -> str | None:
    import pydemumble

    return str(pydemumble.demangle(name))


def _itanium_stand_in(found: re.Match[str]) -> str:
    """A class called `a`; or where a name cannot stand, the allocator or the second part."""
    length, before = len(found[0]), found.string[: found.start()][-3:]
    if found[0] == "S_" or before[-1].isdigit() or before.endswith(("sr", "srN")):
        return f"S{'0' * (length - 2)}_" if length > 2 else "Sa"
    return f"{length - 1}{'a' * (length - 1)}"


_ITANIUM = _Mangling(
    "_",
    r"(S(?:[0-9A-RU-Z]|[1-9][0-9A-Z]{1,2}|[A-D][0-9A-Z]|[ST](?=_I))_|(?<!S)(?:S|T\d{0,2})_)",
    _itanium_stand_in,
    r"S[0-9A-Z]*_|T(?:L\d+_)?\d*_",
    r"Dp|s[pZP]|f[lrLR]|cv",
)
_MSVC = _Mangling(
    "0123456789",
    r"(?:(?<=[UVT])|(?<=[^@]@))([1-9])",
    lambda _: "0",
    r"[a-z]\w*|[UVT$?]\d+|@\d+(?=@[^Z])|P[68]|(\d)",
)
_RUST = _Mangling(
    "B",
    r"[CMX]s[0-9a-zA-Z]+_|KB[0-9a-zA-Z]+_|(B[0-9a-zA-Z]{1,3}_)",
    lambda found: f"C{len(found[0]) - 2}{'a' * (len(found[0]) - 2)}",
    r"B[0-9a-zA-Z]*_",
)
# Each letter is one type, and a number before it repeats that.
_SWIFT_REFERENCES = r"A([a-z\d]*[A-Z]|\d*_)[Gt]"


def display_name(raw: bytes) -> str:
    if raw.endswith(STUB_SUFFIXES):
        target, at, suffix = raw.rpartition(b"@")
        return _readable(target) + to_text(at + suffix)
    return "[functions without names]" if raw == FUNCTION_PREFIX else _readable(raw)


def _readable(raw: bytes) -> str:
    text = to_text(raw)
    if len(raw) > LONGEST_MANGLED:
        return text
    if raw.startswith((b"_Z", b"___Z")):
        if legacy := _legacy_rust(raw):
            return _by_demumble(to_text(legacy[0])) or text
        return _demangled(text, _ITANIUM) or text
    if raw.startswith(b"?"):
        return _demangled(text, _MSVC) or text
    if raw.startswith(b"_R"):
        return _demangled(text.partition(".")[0], _RUST) or text
    if raw.startswith(SWIFT_PREFIXES):
        return _swift(text) or text
    return text


def _swift(name: str) -> str | None:
    worst = len(name)
    for types in re.findall(_SWIFT_REFERENCES, name):
        worst *= 1 + sum(int(n[:4] or 1) for n in re.findall(r"(\d*)[a-zA-Z]", types) or [""])
    return _if_short(_by_demumble(name)) if worst <= _MOST_WORK else None


def _demangled(name: str, mangling: _Mangling) -> str | None:
    return _if_short(_by_llvm(name)) if _is_bounded(name, mangling) else None


def _if_short(readable: str | None) -> str | None:
    return readable if readable and len(readable) <= LONGEST_READABLE else None


def _is_bounded(name: str, mangling: _Mangling) -> bool:
    """The demanglers have no limit, and 200 bytes can stand for gigabytes.

    So the references are let in a few at a time, with stand-ins for the later ones, and the size
    so far says how many more are safe.
    """
    expansion = _TEMPLATE_PARAMETER.search(name) and re.search(mangling.expansion, name)
    if not expansion and len(name) << sum(map(name.count, mangling.marks)) <= _MOST_WORK:
        return True
    references = [found for found in re.finditer(mangling.reference, name) if found[1]]
    inert = re.sub(mangling.reference, lambda f: mangling.stand_in(f) if f[1] else f[0], name)
    # Those of one spelling repeat one part.
    spellings = Counter(filter(None, re.findall(mangling.any_reference, inert)))
    unreplaced = prod(1 + count for count in spellings.values())
    if (worst := len(name) * unreplaced) > _MOST_WORK:
        return False
    for found in references:
        growth = len(name) if expansion and found.start() > expansion.start() else 2
        if worst * growth > _MOST_WORK:
            readable = _if_short(_by_llvm(name[: found.start()] + inert[found.start() :]))
            if not readable or (worst := len(readable) * unreplaced) > _MOST_WORK:
                return False
        worst *= growth
    return True


def _legacy_rust(raw: bytes) -> re.Match[bytes] | None:
    return _LEGACY_RUST.match(raw) if b"17h" in raw else None


def is_rust(names: Names) -> Bools:
    """Rust's mangled names hold hashes that change with any flag or dependency."""
    found = names.startswith(b"_R")
    found[found] = names.take(found).startswith(b"_RN", b"_RI", b"_RM", b"_RX", b"_RY", b"_RC")
    rows = np.flatnonzero(names.startswith(b"_ZN") & (names.lengths > 23))
    ends = names.starts[rows] + names.lengths[rows]
    # The hash comes last, or before a suffix such as `.llvm.` and up to twenty digits.
    suffixed = names.blob[ends - 1] <= ord("9")
    marked = Names(names.blob, ends - 20, 0 * ends + 3).startswith(b"17h")
    rows = rows[marked | suffixed]
    rows = rows[names.blob[names.starts[rows] + 3] <= ord("9")]
    found[rows] = [_legacy_rust(name) is not None for name in names.take(rows).tolist()]
    return found


def hash_free_names(names: Names) -> tuple[Names, Bools]:
    """With Rust's demangled, which drops their hashes; and which those are."""
    rust = is_rust(names)
    readable = Names.of(map(display_name, names.take(rust).tolist()))
    return names.replaced(np.flatnonzero(rust), readable), rust
