"""Looking for forbidden symbols and strings."""

import fnmatch
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from binheft.causes.files import source_name, units_of_symbols
from binheft.gate.amounts import parse_bytes
from binheft.gate.evidence import require_evidence
from binheft.gate.pieces import spelling
from binheft.gate.targets import Target
from binheft.gate.text_runs import SHORTEST_RUN
from binheft.ledger.demangle import display_name
from binheft.ledger.qualified import outline
from binheft.model.arrays import ints, sum_by
from binheft.model.errors import BinheftError
from binheft.model.gate import Ban, BanCheck, Match
from binheft.model.ledger import Ledger
from binheft.model.names import Names, to_text
from binheft.model.platforms import Architecture, Format
from binheft.model.snapshot import Inventory, Strings
from binheft.model.units import format_size

_SHOWN = 10
_LONGEST_WHOLE = 80
# Each only leads to a function that is found under its own name.
_STUBS = ("@plt", "@stub")
# What the C library's headers turn a function into: fortified, newer, or for large files.
_RENAMED_BY_HEADERS = re.compile(
    r"__(\w+?)_(?:chk|2|time64)|__(?:isoc\d\d|mingw)_(\w+)|(\w+)\$[A-Z0-9_$]+"
    r"|(f?open|openat|freopen|creat|[fl]?stat|fstatat|mmap|lseek|pread|pwrite|tmpfile|mkstemp)64"
)
_UNDERSCORED_IN_C = ("_exit", "_Exit", "_setjmp", "_longjmp")
# Android's larger pages are for 64-bit programs only.
_SMALL_PAGES = (Architecture.ARM, Architecture.X86)


def check_ban(ban: Ban, target: Target) -> BanCheck:
    """What is found fails on any evidence. Finding nothing passes only on all of it."""
    if ban.kind == "alignment_below":
        matches = _misaligned(parse_bytes(ban.name), target)
    else:
        matches = [match for binary in target.members for match in _matches(ban, binary)]
    if not matches:
        require_evidence(target, ban.kind)
        for binary in target.members:
            if reason := _blind_spot(ban, binary):
                raise BinheftError(reason)
    matches = sorted(dict.fromkeys(matches), key=lambda match: (-(match.bytes or 0), match.name))
    return BanCheck(target.name, ban, len(matches), tuple(matches[:_SHOWN]))


def _is_short(ban: Ban) -> bool:
    return len(ban.name.replace("*", "")) < SHORTEST_RUN


def _blind_spot(ban: Ban, binary: Target) -> str | None:
    """Why this very pattern could have been missed."""
    if ban.kind == "string" and _is_short(ban):
        return (
            f"'{ban.name}' is too short to tell from other data; a forbidden string needs "
            f"{SHORTEST_RUN} characters"
        )
    for own in binary.inventories:
        linked = {"export": own.exports, "import": own.imports, "symbol": own.imports}.get(ban.kind)
        if linked and binary.ledger.format == Format.PE and linked.startswith(b"ordinal ").any():
            return (
                f"{binary.name} has {'exports' if ban.kind == 'export' else 'imports'} by ordinal "
                "alone, whose names are unknown; check the objects that it is linked from"
            )
        if not own.thorough and _was_not_recorded(ban, binary.ledger, own):
            return (
                f"the snapshot of {binary.name} is too old to show whether it has '{ban.name}'; "
                "make it again with 'binheft snapshot'"
            )
    return None


def _was_not_recorded(ban: Ban, ledger: Ledger, inventory: Inventory) -> bool:
    is_elf, sections = ledger.format == Format.ELF, ledger.labels["section"].names
    if ban.kind == "import":
        # What a program imports by a copy relocation, it exports too.
        return is_elf and any(_named(ban.name, inventory.exports))
    in_code = is_elf and not sections.startswith(b".rodata").any()
    in_resources = bool(sections.equals(b".rsrc").any())
    return ban.kind == "string" and (in_code or in_resources or not ban.name.isascii())


def _misaligned(least: int, target: Target) -> list[Match]:
    ledgers = {own.name: own.ledger for own in target.members if own.ledger.load_alignment}
    if not ledgers:
        raise BinheftError(
            f"{target.name} shows no page alignment; that needs a linked ELF file, or a snapshot "
            "of one by this binheft"
        )
    return [
        Match(f"{name}, aligned to {format_size(ledger.load_alignment)}", "", None)
        for name, ledger in ledgers.items()
        if ledger.load_alignment < least
        and Architecture(ledger.architecture).family not in _SMALL_PAGES
    ]


def _matches(ban: Ban, binary: Target) -> list[Match]:
    if ban.kind == "string":
        whole = [match for own in binary.inventories for match in _texts(ban.name, own)]
        pieces = (own.pieces for own in binary.inventories if own.pieces and not _is_short(ban))
        return whole or [match for own in pieces for match in _spelled(ban.name, own)]
    found = _symbols(ban, binary)
    # `nm` shows a Mach-O name with an underscore in front.
    is_as_in_nm = binary.ledger.format == Format.MACHO and ban.name not in _UNDERSCORED_IN_C
    if not found and is_as_in_nm and re.fullmatch(r"_\w+", ban.name):
        return _symbols(replace(ban, name=ban.name[1:]), binary)
    return found


def _symbols(ban: Ban, binary: Target) -> list[Match]:
    linked = [own.exports if ban.kind == "export" else own.imports for own in binary.inventories]
    names = [name for own in linked for _, name in _named(ban.name, own)]
    if ban.kind == "import" or (ban.kind == "export" and not names):
        return [Match(name, "", None) for name in names]
    defined = list(_defined(ban.name, binary.ledger))
    by_name = {match.name: match for match in defined}
    found = [by_name.get(name, Match(name, "", None)) for name in names]
    if ban.kind == "export":
        return found
    marks = [name for own in binary.inventories for _, name in _named(ban.name, own.marks)]
    return defined + found + [Match(name, "", None) for name in marks if name not in by_name]


def _texts(wanted: str, inventory: Inventory) -> Iterator[Match]:
    pattern = _compiled(f"*{wanted}*")
    anchor = max(re.split(r"[*?]", wanted), key=len)
    literals = []
    for strings in (inventory.strings, inventory.fragments):
        for row, text in enumerate(strings.text.texts()):
            if not pattern.match(text):
                continue
            if strings is inventory.strings:
                literals.append(text)
            elif any(own in text for own in literals[:_SHOWN]):
                # A literal, with the end of the constant before it.
                continue
            # Rust lays its strings end to end, so show the part that matched.
            start = 0 if anchor in text[:_LONGEST_WHOLE] else text.find(anchor)
            shown = text[start : start + _LONGEST_WHOLE]
            shown = "..." * (start > 0) + shown + "..." * (start + len(shown) < len(text))
            yield Match(shown, display_name(strings.owner.raw(row)), int(strings.size[row]))


def _spelled(wanted: str, pieces: Strings) -> Iterator[Match]:
    for rows in spelling(wanted, pieces):
        shown = " + ".join(pieces.text.take(ints(rows)).texts())
        yield Match(f"{shown}, held in instructions", display_name(pieces.owner.raw(rows[0])), None)


def _defined(pattern: str, ledger: Ledger) -> Iterator[Match]:
    symbols = ledger.labels["symbol"]
    used = symbols.used()
    used = used[symbols.named[used]]
    found = [(used[row], name) for row, name in _named(pattern, symbols.names.take(used))]
    found += [
        (ledger.aliases.symbol[row], name) for row, name in _named(pattern, ledger.aliases.names)
    ]
    sizes, units = sum_by(symbols.codes, ledger.vm, len(symbols.names)), units_of_symbols(ledger)
    for code, name in found:
        if not name.endswith(_STUBS):
            yield Match(name, source_name(units.text(code)), int(sizes[code]) or None)


def _named(pattern: str, names: Names) -> Iterator[tuple[int, str]]:
    """Mangled or not, and with or without its parameters, return type or ELF version."""
    whole = _compiled(pattern)
    for row, raw in enumerate(names.tolist()):
        shown = display_name(raw)
        if whole.match(to_text(raw)) or any(map(whole.match, _spellings(shown))):
            yield row, shown


def _spellings(name: str) -> Iterator[str]:
    yield name
    name = name.removeprefix("__imp_").lstrip("@").partition("@")[0]
    name = re.sub(r"\[abi:\w+\]|\(anonymous namespace\)::|`anonymous namespace'::", "", name)
    # Compilers add `.cold`, `.constprop.0` and the like to the copies that they make.
    yield name.partition(".")[0]
    if renamed := _RENAMED_BY_HEADERS.fullmatch(name):
        yield from _spellings(renamed[renamed.lastindex or 0])
    if not name.isidentifier():
        bare, plain = name.partition("(")[0], outline(name).replace("<>", "")
        yield from (bare, plain)
        # With its template arguments, and then its parameters, but no return type.
        start = max(0, bare.rfind(f" {plain.partition('::')[0]}") + 1)
        yield from (bare[start:], name[start:])


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Brackets are themselves, as in `operator new[]`."""
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
