"""Symbol names as they stay from one build to the next."""

import re

import numpy as np

from binheft.ledger.demangle import FUNCTION_PREFIX, LONGEST_MANGLED, STUB_SUFFIXES
from binheft.model.arrays import Bools, Hashes, Ints, ints
from binheft.model.ledger import Labels
from binheft.model.names import Names, offsets_holding
from binheft.model.owners import Role

_DEEPEST_NAMESPACE = 8
_CLONE = (
    rb"cold|hot|part|isra|constprop|lto_priv|localalias|clone|llvm|__uniq|__part|specialized|"
    rb"argprom|argelim|retelim|llvm_moved|[0-9]+|[0-9A-F]{8,}|[0-9a-f]{16,}"
)
_UNSTEADY_SUFFIX = re.compile(rb"(?<=.)(?:\.(?:%b))+$|@@?[A-Za-z][\w.]*$" % _CLONE)
_UNSTEADY_MSVC = re.compile(rb"(?<=\?A0x)[0-9a-fA-F]+(?=@)|(?<=<lambda_)[0-9a-f]{32}(?=>)")
# libc++ tags its inline functions with its own version: [abi:ne190102].
_LIBCXX_TAG = re.compile(rb"B(?:7v|8[a-z]{2}|9[a-z]{3})[0-9]{6}")
_NUMBERED = (b"OUTLINED_FUNCTION_", b"GCC_except_table", b"__unnamed_", b"_MergedGlobals")
_PARTS = (b".cold", b".hot", b".part", b".isra", b".constprop", b".specialized")
_NUMBER = re.compile(rb"[0-9]{1,10}$")


def steady_names(owners: Labels, eligible: Bools) -> Names:
    """Without the suffixes, counters and hashes that compilers make up afresh in each build."""
    names, eligible = owners.names, eligible & owners.named
    itanium, microsoft = (names.startswith(prefix) & eligible for prefix in (b"_Z", b"?"))
    stem = np.minimum(names.find(b".", 1), names.find(b"@", 1))
    lengths = np.where(itanium, stem, names.lengths)
    cut = np.flatnonzero(stem < names.lengths)
    stubs = cut[names.take(cut).endswith(*STUB_SUFFIXES)]
    lengths[stubs] = stem[stubs] = names.lengths[stubs]
    suffixed = (stem < lengths) & eligible & ~microsoft
    rows = np.flatnonzero(suffixed | names.startswith(*_NUMBERED))
    lengths[rows] = [len(_without_suffixes(name)) for name in names.take(rows).tolist()]
    # An address names a function in one build only.
    lengths[owners.having(Role.NAMELESS) & names.startswith(FUNCTION_PREFIX)] = len(FUNCTION_PREFIX)
    names = Names(names.blob, names.starts, lengths)

    rows = np.flatnonzero(microsoft | (itanium & _may_have_abi_tag(names)))
    steady = [
        _UNSTEADY_MSVC.sub(b"0", name) if name[:1] == b"?" else _LIBCXX_TAG.sub(b"", name)
        for name in names.take(rows).tolist()
    ]
    return names.replaced(rows, Names.of(steady))


def is_part_of_function(names: Names, steady: Names) -> Bools:
    """The pieces and specialised copies that a compiler splits off, by the suffix they lost."""
    cut = np.flatnonzero(steady.lengths < names.lengths)
    own, stems = names.take(cut), steady.lengths[cut]
    suffixes = Names(own.blob, own.starts + stems, own.lengths - stems)
    found = np.zeros(len(names), bool)
    found[cut] = suffixes.startswith(*_PARTS)
    return found


def linkage_free_hashes(names: Names) -> Hashes:
    """Equal for a function and the same one made `static`, which adds an L to its mangled name."""
    hashes = names.hashes()
    rows = np.flatnonzero(names.startswith(b"_ZL", b"_ZN"))
    nested = names.take(rows).startswith(b"_ZN")
    at, ends = names.starts[rows] + 2 + nested, (names.starts + names.lengths)[rows]
    # Step over each enclosing namespace: one or two digits, and that many letters.
    for _ in range(_DEEPEST_NAMESPACE):
        inside = at + 2 < ends
        rows, at, ends = rows[inside], at[inside], ends[inside]
        tens, units = (ints(names.blob[at + ahead]) - ord("0") for ahead in (0, 1))
        marked = tens == ord("L") - ord("0")
        hashes[rows[marked]] = _without_byte(names.take(rows[marked]), at[marked]).hashes()
        step = np.where((units >= 0) & (units <= 9), 2 + 10 * tens + units, 1 + tens)
        at = np.where((tens > 0) & (tens <= 9), at + step, ends)
    return hashes


def _without_byte(names: Names, offset: Ints) -> Names:
    before = offset - names.starts
    starts = np.column_stack([names.starts, offset + 1]).ravel()
    lengths = np.column_stack([before, names.lengths - before - 1]).ravel()
    halves = Names(names.blob, starts, lengths).packed()
    return Names(halves.blob, halves.starts[::2], names.lengths - 1)


def _may_have_abi_tag(names: Names) -> Bools:
    at = offsets_holding(names.blob[:-8], b"B")
    for ahead, low, high in ((1, "7", "9"), (2, "a", "z"), (5, "0", "9"), (8, "0", "9")):
        at = at[(names.blob[at + ahead] >= ord(low)) & (names.blob[at + ahead] <= ord(high))]
    return names.first_of(at) < names.lengths if len(at) else np.zeros(len(names), bool)


def _without_suffixes(name: bytes) -> bytes:
    if len(name) > LONGEST_MANGLED:
        return name
    name = _UNSTEADY_SUFFIX.sub(b"", name)
    return _NUMBER.sub(b"", name) if name.startswith(_NUMBERED) else name
