"""The exports that no step may lose, and a version script that drops the others."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from binheft.build.exports import STANDARD_LIBRARY, Exports, is_standard, read_exports
from binheft.build.invocations import Invocation
from binheft.build.project import is_shared
from binheft.formats.binary import open_binary, reading
from binheft.ledger.demangle import display_name
from binheft.model.errors import BinheftError
from binheft.model.platforms import Format
from binheft.model.symbols import SymbolFlag
from binheft.shrink.artifacts import archives_of

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".h.in")
_EXPORTING = re.compile(r"-rdynamic|-shared|.*[-,](export-dynamic|E|export_dynamic)\b.*")


@dataclass(frozen=True)
class Interface:
    exports: Exports
    leaked: frozenset[str]
    """Exports of static libraries and of private classes, which no public header names."""
    root: Path

    @cached_property
    def api(self) -> frozenset[str]:
        return self.exports.api - self.leaked

    @property
    def has_leaks(self) -> bool:
        return bool(self.leaked) or any(map(is_standard, self.exports.inline))

    def lost(self, now: Exports, may_hide: bool) -> str:
        """Names what clients would miss in a build with these exports, if anything.

        `may_hide`: the project marks its API, so what is unmarked and in no header is private.
        """
        gone = (self.api or self.exports.names - self.leaked) - now.names
        if not self.api:
            # It has only templates, of which some come and go with optimisation.
            gone = gone if all(map(is_standard, now.names)) else frozenset()
        elif may_hide and gone != self.api:
            gone = _named_in_headers(gone, self._words)
        if not gone:
            return ""
        names = sorted(display_name(name.encode(errors="surrogateescape")) for name in gone)
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        return f"{names[0]}{more}"

    @cached_property
    def _words(self) -> frozenset[str]:
        return _words_in(_public_headers(self.root) or _headers(self.root))

    def script(self, format: Format) -> str:
        """It lists what to drop, so that a function added to the API later is still exported."""
        inline = any(map(is_standard, self.exports.inline))
        kept = sorted(filter(is_standard, self.api))
        # Apple's list has no way to make an exception.
        patterns = STANDARD_LIBRARY if inline and not (kept and format == Format.MACHO) else ()
        dropped = [*patterns, *sorted(self.leaked)]
        if format == Format.MACHO:
            return "".join(f"_{name}\n" for name in dropped)
        lines = ["{", "  global:", *(f"    {name};" for name in (*kept, "*"))]
        return "\n".join([*lines, "  local:", *(f"    {name};" for name in dropped), "};\n"])


def read_interface(
    file: Path, link: Invocation | None, root: Path, build: Path
) -> Interface | None:
    """None for a file that offers nothing to link to, as most programs."""
    exports = read_exports(file)
    offered = is_shared(file) or (link and any(map(_EXPORTING.fullmatch, link.arguments)))
    if not exports or not exports.names or not offered:
        return None
    if link is None:
        return Interface(exports, frozenset(), root)
    archives = archives_of(link)
    if file.suffix.lower() in (".dll", ".pyd"):
        # MinGW exports all unless some are marked, and a PE does not say which are inline.
        objects = [link.path(word) for word in link.arguments if word.endswith((".o", ".obj"))]
        inline = exports.names & {
            *_inline_in(objects + archives),
            *filter(is_standard, exports.names),
        }
        exports = Exports(exports.names, frozenset(n for n in inline if n.startswith("_Z")))
    leaked = exports.api & frozenset(_defined_in(archives))
    if "-static-libstdc++" in link.arguments:
        leaked |= {name for name in exports.api if is_standard(name) or name.startswith("__cxa_")}
    if any(word.endswith(".rlib") for word in link.arguments) or leaked == exports.api:
        leaked = frozenset()
    public = _named_in_headers(leaked, _words_in(_public_headers(root))) if leaked else frozenset()
    return Interface(exports, leaked - public | _of_private_classes(exports, root, build), root)


def _of_private_classes(exports: Exports, root: Path, build: Path) -> frozenset[str]:
    """A client cannot use a class or namespace that no header shows it."""
    members = [name for name in exports.api if name.startswith("_ZN")]
    tables = [name for name in exports.inline if re.match("_ZT[ISV]N", name)]
    if not members:
        return frozenset()
    words = _words_in([*(_public_headers(root) or _headers(root)), *_headers(build)])

    def is_private(name: str) -> bool:
        shown = display_name(name.encode(errors="surrogateescape")).rpartition(" for ")[2]
        scopes = re.match(r"(\w+::)*", f"{shown}::" if name.startswith("_ZT") else shown)
        return bool(scopes and not words.issuperset(re.findall(r"\w+", scopes[0])))

    private = frozenset(name for name in members if is_private(name) and not is_standard(name))
    # Most of them: the headers are elsewhere, or a macro makes up the namespace.
    if 2 * len(private) >= len(members):
        return frozenset()
    return private | {name for name in tables if is_private(name) and not is_standard(name)}


def _defined_in(archives: Iterable[Path]) -> Iterator[str]:
    for archive in archives:
        with suppress(BinheftError), reading(archive):
            symbols = open_binary(archive).images[0].symbols
            own = symbols.has(SymbolFlag.GLOBAL) & ~symbols.has(SymbolFlag.UNDEFINED)
            yield from symbols.name.take(own).texts()


def _inline_in(objects: Iterable[Path]) -> Iterator[str]:
    for path in objects:
        with suppress(BinheftError), reading(path):
            yield from open_binary(path).images[0].groups.signature.texts()


def _headers(folder: Path) -> list[Path]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [path for path in found if path.name.endswith(_HEADER_SUFFIXES) and path.is_file()]


def _public_headers(root: Path) -> list[Path]:
    return _headers(root / "include")


def _words_in(headers: Iterable[Path]) -> frozenset[str]:
    texts = (header.read_text("utf-8", "replace") for header in headers)
    return frozenset(word for text in texts for word in re.findall(r"\w+", text))


def _named_in_headers(names: frozenset[str], words: frozenset[str]) -> frozenset[str]:
    """Those whose own name and scopes are all among the words."""

    def parts(name: str) -> list[str]:
        shown = display_name(name.encode(errors="surrogateescape"))
        return re.findall(r"\w+", re.sub(r"[(<\[].*", "", shown).rpartition(" for ")[2])

    return frozenset(name for name in names if words.issuperset(parts(name)))
