"""Looking for forbidden symbols and strings."""

import fnmatch
import re
from collections.abc import Iterator
from functools import cache

from binheft.gate.figures import require_machine_code
from binheft.gate.sources import source_name, units_of_symbols
from binheft.gate.targets import Target
from binheft.gate.text_runs import SHORTEST_RUN
from binheft.ledger.demangle import display_name
from binheft.model.arrays import distinct, sum_by
from binheft.model.errors import BinheftError
from binheft.model.gate import Ban, BanCheck, Cause
from binheft.model.ledger import Ledger
from binheft.model.names import Names, to_text
from binheft.model.snapshot import Inventory

_SHOWN = 10
_LONGEST_WHOLE = 80


def check_ban(ban: Ban, target: Target) -> BanCheck:
    require_machine_code(target)
    matches = [match for binary in target.members for match in _matches(ban, binary)]
    if not matches:
        _require_certainty(ban, target)
    matches = sorted(dict.fromkeys(matches), key=lambda cause: (-(cause.bytes or 0), cause.name))
    return BanCheck(target.name, ban, len(matches), tuple(matches[:_SHOWN]))


def _require_certainty(ban: Ban, target: Target) -> None:
    """Finding nothing is a pass only if it would have been found."""
    if ban.kind == "string" and len(ban.name.replace("*", "")) < SHORTEST_RUN:
        raise BinheftError(
            f"'{ban.name}' is too short to tell from other data; a forbidden string needs "
            f"{SHORTEST_RUN} characters"
        )
    for binary in target.members if ban.kind == "symbol" else ():
        if binary.stripped:
            raise BinheftError(
                f"{binary.name} is stripped, so '{ban.name}' could be in it unseen; check it "
                "before stripping, or forbid an 'import' or 'export'"
            )


def _matches(ban: Ban, binary: Target) -> list[Cause]:
    if ban.kind == "string":
        return [cause for own in binary.inventories for cause in _texts(ban.name, own)]
    linked = [own.exports if ban.kind == "export" else own.imports for own in binary.inventories]
    names = [name for own in linked for _, name in _named(ban.name, own)]
    if ban.kind == "import" or (ban.kind == "export" and not names):
        return [Cause(name, "", None) for name in names]
    defined = list(_defined(ban.name, binary.ledger))
    by_name = {cause.name: cause for cause in defined}
    found = [by_name.get(name, Cause(name, "", None)) for name in names]
    return found if ban.kind == "export" else defined + found


def _texts(wanted: str, inventory: Inventory) -> Iterator[Cause]:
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
            owner = display_name(strings.owner.raw(row))
            yield Cause(shown, "" if owner.startswith("[") else owner, int(strings.size[row]))


def _defined(pattern: str, ledger: Ledger) -> Iterator[Cause]:
    symbols = ledger.labels["symbol"]
    used = distinct(symbols.codes)
    found = [(used[row], name) for row, name in _named(pattern, symbols.names.take(used))]
    found += [
        (ledger.aliases.symbol[row], name) for row, name in _named(pattern, ledger.aliases.names)
    ]
    sizes, units = sum_by(symbols.codes, ledger.vm, len(symbols.names)), units_of_symbols(ledger)
    for code, name in found:
        if not name.startswith("["):
            yield Cause(name, source_name(units.text(code)), int(sizes[code]) or None)


def _named(pattern: str, names: Names) -> Iterator[tuple[int, str]]:
    """Mangled or not, and with or without its parameters, return type or ELF version."""
    whole = _compiled(pattern)
    for row, raw in enumerate(names.tolist()):
        shown = display_name(raw)
        if whole.match(to_text(raw)) or any(map(whole.match, _spellings(shown))):
            yield row, shown


def _spellings(name: str) -> Iterator[str]:
    yield name
    name = name.partition("@")[0].removeprefix("__imp_").replace("(anonymous namespace)::", "")
    # Compilers add `.cold`, `.constprop.0` and the like to the copies that they make.
    yield name.partition(".")[0]
    bare = re.sub(r"\[abi:\w+\]", "", name.partition("(")[0])
    yield bare
    stem, bracket, arguments = bare.partition("<")
    yield stem.rpartition(" ")[2]
    yield stem.rpartition(" ")[2] + bracket + arguments


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Brackets are themselves, as in `operator new[]`."""
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
