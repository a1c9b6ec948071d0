"""A metric as it is typed, and the bytes of a ledger that it counts."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from binheft.ledger.views import view_names, view_rows
from binheft.model.arrays import Ints, among, ints
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import VIEW_METRICS
from binheft.model.ledger import GLOBAL_DATA, Ledger
from binheft.model.sections import Class


def parse_metric(typed: str, plain: Collection[str]) -> str:
    """One of `plain`, or one of VIEW_METRICS with its name."""
    view, colon, name = (part.strip() for part in typed.partition(":"))
    word = re.sub(r"[- ]", "_", view.lower()).replace("initialiser", "initializer")
    if word in VIEW_METRICS:
        if not name:
            raise BinheftError(f"metric '{typed}' lacks a name: write {word}:NAME")
        return f"{word}:{name}"
    if word in plain and not colon:
        return word
    if colon:
        hint = suggestion(typed, [f"{view}:{name}" for view in VIEW_METRICS])
    elif view.startswith((".", "__")):
        hint = f"did you mean 'section:{view}'?"
    else:
        hint = suggestion(word, [*plain, *(f"{view}:NAME" for view in VIEW_METRICS)])
    raise BinheftError(f"unknown metric '{typed}'; {hint}")


def shares(ledger: Ledger, metric: str) -> Ints:
    """The bytes that each row adds to a metric."""
    view, _, name = metric.partition(":")
    if view == "section":
        rows = view_rows(ledger, view, name)
        return np.where(rows, ledger.vm if ledger.vm[rows].any() else ledger.file, 0)
    if name:
        return np.where(view_rows(ledger, view, name), ledger.vm, 0)
    if metric in ("file", "vm"):
        return ledger.file if metric == "file" else ledger.vm
    classes = [
        Class[name.upper()] for name in (GLOBAL_DATA if metric == "global_data" else [metric])
    ]
    counted = ledger.vm if classes[0] < Class.LINKING else ledger.file
    return np.where(among(ledger.classes, ints(classes)), counted, 0)


def weighed(ledger: Ledger, metric: str) -> Ledger:
    """The rows of the metric, whose two sizes are both what they add to it."""
    weights = shares(ledger, metric)
    return replace(ledger, file=weights, vm=weights).take(weights > 0)


def real_names(ledger: Ledger, view: str) -> list[str]:
    return [name for name in view_names(ledger, view) if not name.startswith("[")]


def require_libraries(ledger: Ledger, name: str) -> None:
    """Without a map or PDB, every library would seem to weigh nothing."""
    names = view_names(ledger, "library")
    if names and "[linked directly]" not in names and not real_names(ledger, "library"):
        raise BinheftError(
            f"{name} does not say which library its bytes are from; give its linker map"
        )
