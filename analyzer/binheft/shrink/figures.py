"""The figures that a built file gives without being run."""

from pathlib import Path
from typing import NamedTuple

from binheft.build.exports import read_exports
from binheft.build.products import read_product
from binheft.formats.binary import open_binary, reading
from binheft.insights.strings import list_strings
from binheft.ledger.load import load_ledger
from binheft.ledger.metrics import figure, real_names, require_libraries
from binheft.ledger.views import view_rows
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import RUN_METRICS
from binheft.model.ledger import Ledger
from binheft.model.size import Companions, Needs

PADDED_METRICS = ("stripped", "file", "vm")
"""Those that move a page at a time, and so can hide a small saving."""
_CONTENT = ("code", "rodata", "data", "unwind", "linking")


class Figures(NamedTuple):
    value: int
    """0 for a metric that takes a run."""
    content: int
    """The bytes that are loaded from the file, without the padding between its segments."""


def figures_of(file: Path, metric: str) -> Figures:
    ledger = _ledger(file, metric)
    totals = ledger.totals()
    return Figures(_value(file, ledger, metric), sum(totals[name] for name in _CONTENT))


def require_metric(file: Path, metric: str) -> None:
    """A name that the project's own build lacks is taken for a slip."""
    view, _, name = metric.partition(":")
    if view in ("section", "namespace", "library"):
        ledger = _ledger(file, metric)
        if view == "library":
            require_libraries(ledger, file.name)
        if not view_rows(ledger, view, name).any():
            names = real_names(ledger, view)
            hint = suggestion(name, names) if names else f"it has no {view} at all"
            raise BinheftError(f"{file.name} has no {view} '{name}'; {hint}")


def _ledger(file: Path, metric: str) -> Ledger:
    if metric.startswith(("namespace:", "library:", "region:")):
        return read_product(file).ledger
    views = ("section", "gpu") if metric.startswith("gpu:") else ("section",)
    return load_ledger(file, Companions(), Needs(views), download=metric == "download")


def _value(file: Path, ledger: Ledger, metric: str) -> int:
    if metric == "doc_strings":
        return list_strings(file, docs=True).total()
    if metric == "exported_symbols" and (exports := read_exports(file)):
        return len(exports.names)
    if metric == "static_initializers":
        with reading(file):
            initializers = open_binary(file).images[0].initializers
        if initializers is not None:
            return len(initializers)
    if metric in ("exported_symbols", "static_initializers"):
        raise BinheftError(f"'{metric}' of {file.name} cannot be counted")
    return 0 if metric in RUN_METRICS else figure(ledger, metric)
