"""What each kind of rule must have seen before it may pass."""

from collections.abc import Callable, Iterator

from binheft.debuginfo.paths import LINK_TIME_UNIT
from binheft.gate.targets import Target
from binheft.ledger.metrics import require_libraries
from binheft.model.errors import BinheftError
from binheft.model.gate import FIRMWARE_METRICS, INVENTORY_METRICS
from binheft.model.ledger import CLASSES, Lack
from binheft.model.platforms import Format
from binheft.model.sections import Class

Evidence = Callable[[Target], str | None]
"""Of one binary: None where it is there, else what is missing and what would supply it."""


def _unless(lack: Lack, reason: str) -> Evidence:
    return lambda binary: reason if lack & binary.ledger.lacks else None


def _initializers(binary: Target) -> str | None:
    if all(own.initializers is not None for own in binary.inventories):
        return None
    return "does not show its static initialisers; they need a linked file, and from MSVC its PDB"


def _libraries(binary: Target) -> None:
    require_libraries(binary.ledger, binary.name)


def _data_apart(binary: Target) -> str | None:
    """Only names tell constants from code or variables where they share a section."""
    ledger = binary.ledger
    may_share = ledger.firmware or ledger.format == Format.WASM
    if may_share and Lack.SYMBOLS in ledger.lacks and not ledger.totals()["rodata"]:
        return "is stripped, and keeps no constants apart; measure it before stripping"
    return None


def _named_constants(binary: Target) -> str | None:
    if user := max((own.nameless_constant for own in binary.inventories), default=""):
        return (
            f"has a constant without a name, used by {user}, as when an object is stripped before "
            "the link; build that object with -g, and strip nothing until it is linked"
        )
    return None


def _plain_gpu_code(binary: Target) -> str | None:
    if any(code.unpacked > code.stored for code in binary.ledger.delivery.gpu):
        return "has compressed GPU code, which hides its text; build it with --no-compress"
    return None


_MACHINE_CODE = _unless(
    Lack.MACHINE_CODE | Lack.NESTED_ARCHIVES,
    "has members that are compiler IR or archives, so only its 'file' size is known; measure the "
    "linked file",
)
_UNPACKED = _unless(Lack.CONTENTS, "is packed, which hides its contents; measure it before packing")
_SECTIONS = _unless(
    Lack.SECTIONS,
    "has no section headers to tell its code and data apart; measure it before they are removed",
)
_NAMES = _unless(
    Lack.SYMBOLS,
    "is stripped, so most of its names are unknown; check it before stripping, or give its debug "
    "file",
)
_LOCAL_NAMES = _unless(
    Lack.LOCAL_SYMBOLS,
    "has code or data without a name, as after 'strip -x'; check it before stripping, or give a "
    "debug file that was built with -g",
)
_CONTENTS = (_MACHINE_CODE, _UNPACKED)

NEEDS: dict[str, tuple[Evidence, ...]] = {
    **dict.fromkeys(("file", "download"), ()),
    **dict.fromkeys(("stripped", "vm"), (_MACHINE_CODE,)),
    **dict.fromkeys((*CLASSES, "global_data", "section"), (*_CONTENTS, _SECTIONS)),
    **dict.fromkeys((*FIRMWARE_METRICS, "region", "gpu"), _CONTENTS),
    "library": (*_CONTENTS, _libraries),
    "rodata": (*_CONTENTS, _SECTIONS, _data_apart),
    "namespace": (*_CONTENTS, _NAMES, _LOCAL_NAMES),
    "static_initializers": (*_CONTENTS, _initializers),
    "doc_strings": (*_CONTENTS, _SECTIONS),
    "symbol": (*_CONTENTS, _NAMES, _LOCAL_NAMES, _named_constants),
    **dict.fromkeys(("import", "export", "exported_symbols"), _CONTENTS),
    "string": (*_CONTENTS, _plain_gpu_code),
    "alignment_below": (),
}
"""By metric, less its name, or by what is forbidden. All but `download` need every file too."""
_OF_CONTENTS = ("import", "export", "string", *INVENTORY_METRICS)


def require_evidence(target: Target, kind: str) -> None:
    """Refuse where the truth could be worse than what was seen."""
    if reason := next(_lacking(target, kind.partition(":")[0]), None):
        raise BinheftError(reason)


def require_absence(target: Target, metric: str) -> None:
    """A figure of 0 must not mean that the bytes have gone under another name."""
    for binary in target.members if metric.startswith("library:") else ():
        labels = (binary.ledger.labels[view] for view in ("library", "unit"))
        if any(own.names.take(own.used()).equals(LINK_TIME_UNIT.encode()).any() for own in labels):
            raise BinheftError(
                f"{binary.name} was optimised at link time, which hides the library that its code "
                "is from; budget a namespace, or a build without -flto"
            )


def doubtful_files(package: Target) -> dict[str, str]:
    """Those that may stand for code and were not read, each with what to do about it."""
    return {
        own.path: f"in {package.name}, {own}; build or fetch it, or leave it out"
        for own in package.artifact.skipped
        if own.leaves_doubt
    }


def _lacking(target: Target, kind: str) -> Iterator[str]:
    if kind == "download":
        return
    yield from doubtful_files(target).values()
    if not target.members:
        yield f"{target.name} holds no binary, so only its 'download' is known"
    elif kind in _OF_CONTENTS and all(map(_is_debug_file, target.members)):
        yield f"{target.name} is a debug file, with no code or data; check its binary"
    for binary in target.members:
        for evidence in NEEDS[kind]:
            if reason := evidence(binary):
                yield f"{binary.name} {reason}"


def _is_debug_file(binary: Target) -> bool:
    is_code = binary.ledger.classes == Class.CODE
    return bool(binary.ledger.vm[is_code].any() and not binary.ledger.file[is_code].any())
