"""Symbol names as people read them."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pycxxfilt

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
_LEGACY_RUST = re.compile(rb"_ZN.*17h[0-9a-f]{16}E(?=\.|$)")


class _Mangling(NamedTuple):
    """Each lets a name refer back to its own parts, and each such reference may double it."""

    demangle: Callable[[str], str | None]
    mark: str
    """Every reference has this character."""
    reference: re.Pattern[str]
    """Group 1 is a reference. The pattern may also match what only looks like one, to skip it."""
    stand_in: Callable[[str], str] | None
    """Something short that is as long as the reference when mangled, and fits wherever it does."""


def _by_llvm(name: str) -> str | None:
    try:
        return pycxxfilt.demangle(name)
    except ValueError:
        return None


def _by_demumble(name: str) -> str | None:
    import pydemumble

    return str(pydemumble.demangle(name))


def _itanium_stand_in(reference: str) -> str:
    """The second part of the name, or for a template parameter a class called `a`."""
    count = len(reference) - 1
    return f"S{'0' * (count - 1)}_" if reference[0] == "S" else f"{count}{'a' * count}"


_ITANIUM = _Mangling(
    _by_llvm,
    "_",
    re.compile(r"(S(?:[1-9A-RU-Z]|[1-9A-F][0-9A-Z]{1,2})_|(?<!S)T\d{0,2}_)"),
    _itanium_stand_in,
)
_MSVC = _Mangling(_by_llvm, "@", re.compile(r"(?:(?<=[UVT])|(?<=[^@]@))([1-9])"), lambda _: "0")
_RUST = _Mangling(
    _by_llvm,
    "B",
    re.compile(r"[CMX]s[0-9a-zA-Z]+_|KB[0-9a-zA-Z]+_|(B[0-9a-zA-Z]{1,3}_)"),
    lambda reference: f"C{len(reference) - 2}{'a' * (len(reference) - 2)}",
)
_SWIFT = _Mangling(_by_demumble, "A", re.compile(r"(A[a-z\d]*[A-Z_])[Gt]"), None)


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
        if b"17h" in raw and (legacy := _LEGACY_RUST.match(raw)):
            return _by_demumble(to_text(legacy[0])) or text
        return _demangled(text, _ITANIUM) or text
    if raw.startswith(b"?"):
        return _demangled(text, _MSVC) or text
    if raw.startswith(b"_R"):
        return _demangled(text.partition(".")[0], _RUST) or text
    if raw.startswith(SWIFT_PREFIXES):
        return _demangled(text, _SWIFT) or text
    return text


def _demangled(name: str, mangling: _Mangling) -> str | None:
    if len(name) << name.count(mangling.mark) > _MOST_WORK and not _is_bounded(name, mangling):
        return None
    readable = mangling.demangle(name)
    return readable if readable and len(readable) <= LONGEST_READABLE else None


def _is_bounded(name: str, mangling: _Mangling) -> bool:
    """The demanglers have no limit, and 200 bytes can stand for gigabytes.

    So the references are let in a few at a time, with stand-ins for the later ones, and the size
    so far says how many more are safe.
    """
    references = [match.span() for match in mangling.reference.finditer(name) if match[1]]
    size, let_in = len(name), 0
    while (let_in := let_in + (_MOST_WORK // size).bit_length() - 1) < len(references):
        if mangling.stand_in is None:
            return False
        trial = list(name)
        for start, end in references[let_in:]:
            trial[start:end] = mangling.stand_in(name[start:end])
        size = len(mangling.demangle("".join(trial)) or "")
        if not 0 < size <= LONGEST_READABLE:
            return False
    return True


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
    found[rows] = [bool(_LEGACY_RUST.match(name)) for name in names.take(rows).tolist()]
    return found


def hash_free_names(names: Names) -> tuple[Names, Bools]:
    """With Rust's demangled, which drops their hashes; and which those are."""
    rust = is_rust(names)
    readable = Names.of(map(display_name, names.take(rust).tolist()))
    return names.replaced(np.flatnonzero(rust), readable), rust
