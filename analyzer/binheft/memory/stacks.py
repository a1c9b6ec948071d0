"""Giving names to the call stacks of a probe's report."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.memory.heap_checks import PYTHON_ALLOCATOR
from binheft.memory.modules import Module, Modules
from binheft.memory.probe import FRAME_FIELDS, Report
from binheft.memory.procfs import ANONYMOUS, mappings_of
from binheft.model.arrays import Ints, among, containing, distinct, factorize, ints
from binheft.model.ledger import Lack
from binheft.model.owners import Role

_RUNTIME = re.compile(
    r"/(libc|libstdc\+\+|libc\+\+(abi)?|libgcc_s|libdl|libpthread|ld|probe)[.-][^/]*$"
)
# Functions that allocate on behalf of their caller.
_WRAPPER = re.compile(
    # operator new and std::, and their like in Rust.
    rb"_Zn[wa]|_ZN?K?S[tas]|_ZN9__gnu_cxx|_ZN5alloc|_R\w*_5alloc|\w*__(rust|rdl)_\w*alloc"
    rb"|_ZN(9hashbrown|4core3fmt)|_R\w*_(9hashbrown|4core3fmt)"
    # xmalloc, my_strdup, g_malloc0_n, CRYPTO_zalloc, PyMem_RawCalloc, llvm::safe_malloc. Any other
    # prefix may be that of a holder, such as `cache_malloc`, which must stay in its stack.
    rb"|_ZN4llvm15allocate_buffer|(?:_Z(?:N4llvm)?L?\d+)?"
    rb"(?:[exz]|(?:my|safe|checked|must|try|wrap|ck|g|g_try|av|uv_|jv_mem|CRYPTO|OPENSSL|xml)_?"
    rb"|(?:_?Py(?:Mem|Object)_|Perl_safesys|sqlite3|ruby_|luaM_)\w*?)"
    rb"(?i:(?:m|c|z|re)alloc|strn?dup|memdup)"
)
_ALLOCATOR = re.compile(rb"(?i)alloc|arena|bump|heap|pool|slab")
_INITIALIZER = re.compile(
    rb"_GLOBAL__(sub_)?I_|_ZL?41__static_initialization_and_destruction|__cxx_global_var_init"
)
_NAMED_FOR_ITS_FILE = re.compile(rb"_GLOBAL__sub_I_(.*\.(?:c|cc|cpp|cxx|C|mm))$")


class Function(NamedTuple):
    name: str
    module: str
    plumbing: bool = False
    """Of the C or C++ runtime, or of our host: nothing that a user can change."""
    wrapper: bool = False
    initializer: str = ""
    """If it is a static initialiser, its source file."""
    may_allocate: bool = False
    """Its name is that of an allocator, or has been stripped."""


_UNKNOWN = Function("[unknown]", ANONYMOUS)


class Stacks:
    """A stack is given by its innermost frame."""

    def __init__(self, report: Report, modules: Modules, host: str) -> None:
        frames = np.frombuffer(report.frames, FRAME_FIELDS)
        self._functions, self._function = _functions_of(frames, report.maps, modules, host)
        self._caller = ints(frames["caller"])
        self._chain: list[tuple[int, int]] = []
        passed = [(own.plumbing or own.wrapper) and not own.initializer for own in self._functions]
        skip = np.where(np.array(passed)[self._function], self._caller, np.arange(len(frames)))
        while ((further := skip[skip]) != skip).any():
            skip = further
        self._holder = np.where(skip == 0, np.arange(len(frames)), skip)

    def holders(self, frames: Ints) -> tuple[Ints, list[Function]]:
        """For each stack a code for its first function that is no wrapper, and those functions."""
        return self._function[self._holder[frames]], self._functions

    def allocator_of(self, frame: int) -> Function | None:
        """The innermost function or its caller, if that may hand out what it maps."""
        functions = (self._functions[self._function[own]] for own in (frame, self._caller[frame]))
        return next((own for own in functions if own.may_allocate), None)

    def from_holder(self, frame: int) -> list[Function]:
        """That function and its callers, without those of the runtime and the loader."""
        if not self._chain:
            self._chain = list(zip(self._function.tolist(), self._caller.tolist(), strict=True))
        stack: list[Function] = []
        frame = int(self._holder[frame])
        while frame:
            code, frame = self._chain[frame]
            function = self._functions[code]
            # The probe adds a frame for an initialiser, in case it has left none.
            repeated = function.initializer and stack[-1:] == [function]
            if not stack or not (repeated or (function.plumbing and not function.initializer)):
                stack.append(function)
        return stack or [_UNKNOWN]


def _functions_of(
    frames: np.ndarray, maps: bytes, modules: Modules, host: str
) -> tuple[list[Function], Ints]:
    """The functions, and a code for that of each frame."""
    # A return address may be the first byte of the next function.
    address, copies = ints(frames["address"]) - 1, maps.split(b"\0")
    by_path: dict[str, list[tuple[Ints, Ints]]] = defaultdict(list)
    for copy in distinct(frames["maps_copy"]).tolist():
        rows = np.flatnonzero(frames["maps_copy"] == copy)
        code = [m for m in mappings_of(copies[copy]) if "x" in m.permissions and m.end < 1 << 63]
        found = containing(
            ints([m.start for m in code]), ints([m.end for m in code]), address[rows]
        )
        for at in distinct(found[found >= 0]).tolist():
            own = rows[found == at]
            by_path[code[at].path].append((own, address[own] - code[at].start + code[at].offset))
    functions, codes = [_UNKNOWN], np.zeros(len(frames), np.int64)
    for path, parts in by_path.items():
        rows, offsets = map(np.concatenate, zip(*parts, strict=True))
        place, first = factorize(offsets)
        codes[rows] = len(functions) + place
        functions += _functions_at(path, offsets[first], modules, path == host)
    return functions, codes


def _functions_at(path: str, offsets: Ints, modules: Modules, is_host: bool) -> list[Function]:
    name, plumbing = Path(path).name or _UNKNOWN.module, is_host or bool(_RUNTIME.search(path))
    if (module := modules.get(path, ("symbol",))) is None:
        return [Function(_UNKNOWN.name, name, plumbing)] * len(offsets)
    labels, rows = module.ledger.labels["symbol"], module.range_at_offset(offsets)
    owner = labels.codes[rows]
    entries = module.image.initializers
    listed = among(owner, labels.codes[module.ranges.at(ints() if entries is None else entries)])
    # CPython's arenas hold Python objects, which are no part of the native heap.
    is_exempt = plumbing or bool(module.image.symbols.name.equals(PYTHON_ALLOCATOR).any())
    is_stripped = bool(module.ledger.lacks & (Lack.SYMBOLS | Lack.LOCAL_SYMBOLS))
    functions = []
    places = zip(offsets.tolist(), labels.names.take(owner).tolist(), listed.tolist(), strict=True)
    for offset, raw, is_listed in places:
        source = ""
        if is_listed or _INITIALIZER.match(raw):
            source = _source_of(modules.get(path, ("unit",)) or module, offset, raw, name)
        own = plumbing or raw == b"_start"
        allocates = not is_exempt and (is_stripped or bool(_ALLOCATOR.search(raw)))
        wraps = bool(_WRAPPER.match(raw))
        functions.append(Function(display_name(raw), name, own, wraps, source, allocates))
    return functions


def _source_of(module: Module, offset: int, symbol: bytes, name: str) -> str:
    if units := module.ledger.labels.get("unit"):
        unit = int(units.codes[module.range_at_offset(ints([offset]))[0]])
        if units.roles is None or units.roles[unit] == Role.NAMED:
            return units.names.text(unit)
    named = _NAMED_FOR_ITS_FILE.match(symbol)
    return display_name(named[1]) if named else f"[unknown source of {name}]"
