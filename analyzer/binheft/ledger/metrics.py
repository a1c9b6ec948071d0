"""A metric as it is typed, its figure, and the bytes of a ledger that it counts."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from binheft.formats.containers import shared_out
from binheft.formats.cuda import GPU_SECTIONS
from binheft.ledger.combine import combined, listing
from binheft.ledger.groupings import grouping_of
from binheft.ledger.origins import LINKED_DIRECTLY
from binheft.ledger.views import view_rows
from binheft.model.arrays import Ints, among, ints
from binheft.model.delivery import DELIVERY_METRICS, OVERHEAD, UNREADABLE_GPU_CODE
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import VIEW_METRICS
from binheft.model.ledger import ACCOUNT, GLOBAL_DATA, Ledger
from binheft.model.owners import Role
from binheft.model.platforms import Format
from binheft.model.regions import Firmware
from binheft.model.sections import COUNTED_IN_MEMORY, Class
from binheft.model.size import Measure

_OF_ANY_FILE = ("file", *DELIVERY_METRICS)
_OF_FIRMWARE = ("flash", "ram", "region")
# The row for what a figure has besides the ledger's rows.
_REST = {"stripped": "[headers and padding]", "download": OVERHEAD, "region": "[padding]"}


def parse_metric(typed: str, plain: Collection[str]) -> str:
    """One of `plain`, or one of VIEW_METRICS with its name."""
    view, colon, name = (part.strip() for part in typed.partition(":"))
    word = re.sub(r"[- ]", "_", view.lower()).replace("initialiser", "initializer")
    if word in VIEW_METRICS:
        if not name:
            raise BinheftError(f"metric '{typed}' lacks a name: write {word}:NAME")
        return f"{word}:{name.lower() if word == 'gpu' else name}"
    if word in plain and not colon:
        return word
    if colon:
        hint = suggestion(typed, [f"{view}:{name}" for view in VIEW_METRICS])
    elif view.startswith((".", "__")):
        hint = f"did you mean 'section:{view}'?"
    else:
        hint = suggestion(word, [*plain, *(f"{view}:NAME" for view in VIEW_METRICS)])
    raise BinheftError(f"unknown metric '{typed}'; {hint}")


def missing(ledger: Ledger, metric: str) -> str | None:
    """Why the ledger cannot give this figure, and what would supply it."""
    view, _, name = metric.partition(":")
    is_older = ledger.account < ACCOUNT
    unrecorded = (
        f"{ledger.name} is from a snapshot of an earlier binheft, which did not record '{metric}'; "
        "make the snapshot again"
    )
    if ledger.format == Format.ARCHIVE and view not in _OF_ANY_FILE:
        return f"{ledger.name} holds no object file, so it has no '{metric}'"
    if view == "stripped" and ledger.delivery.stripped is None:
        return unrecorded
    if view == "download" and ledger.delivery.download is None:
        unasked = f"the download of {ledger.name} was not recorded; give 'snapshot' --download"
        return unrecorded if is_older else unasked
    if view == "gpu" and is_older and not ledger.delivery.gpu:
        return unrecorded if ledger.labels["section"].names.equals(*GPU_SECTIONS).any() else None
    if view == "gpu" and any(code.name == UNREADABLE_GPU_CODE for code in ledger.delivery.gpu):
        return f"some GPU code of {ledger.name} cannot be read, and may be for {name}"
    if view in _OF_FIRMWARE and is_older:
        return unrecorded
    if view in _OF_FIRMWARE and not ledger.firmware:
        return f"{ledger.name} is not one firmware image, so it has no '{metric}'"
    if view == "region" and name not in (known := real_names(ledger, view)):
        advice = "give GNU ld's map with --map, or list its `regions` in the config"
        return (
            f"{ledger.name} has no region '{name}'; {suggestion(name, known) if known else advice}"
        )
    return None


def figure(ledger: Ledger, metric: str) -> int:
    if reason := missing(ledger, metric):
        raise BinheftError(reason)
    view, _, name = metric.partition(":")
    if view in DELIVERY_METRICS:
        return ledger.delivery.totals()[view]
    if view == "gpu":
        return sum(code.stored for code in ledger.delivery.gpu if code.name == name)
    if view == "region" and ledger.firmware:
        return sum(region.used for region in ledger.firmware.use() if region.name == name)
    return int(shares(ledger, metric).sum())


def shares(ledger: Ledger, metric: str) -> Ints:
    """The bytes that each row adds to a metric. Some figures have more: see `weighed`."""
    view, _, name = metric.partition(":")
    if view == "section":
        rows = view_rows(ledger, view, name)
        return np.where(rows, ledger.vm if ledger.vm[rows].any() else ledger.file, 0)
    if view == "gpu":
        return np.where(view_rows(ledger, view, name), ledger.file, 0)
    if view == "region" and ledger.firmware:
        return _in_region(ledger, ledger.firmware, name)
    if name:
        return np.where(view_rows(ledger, view, name), ledger.vm, 0)
    if metric == "stripped":
        return np.where(among(ledger.classes, (Class.DEBUG, Class.OTHER)), 0, ledger.file)
    if metric in list(Measure):
        return ledger.sizes()[Measure(metric)]
    classes = [
        Class[name.upper()] for name in (GLOBAL_DATA if metric == "global_data" else [metric])
    ]
    counted = ledger.vm if classes[0] in COUNTED_IN_MEMORY else ledger.file
    return np.where(among(ledger.classes, ints(classes)), counted, 0)


def _in_region(ledger: Ledger, firmware: Firmware, name: str) -> Ints:
    """What runs there or is stored there."""
    sections = [
        placed.section.encode()
        for placed in firmware.placements
        for address in (placed.address, placed.load_address)
        if address is not None and firmware.region_name(address) == name
    ]
    labels = ledger.labels["section"]
    return np.where(labels.names.equals(*sections)[labels.codes], ledger.vm, 0)


def weighed(ledger: Ledger, metric: str) -> Ledger:
    """The rows of the metric, whose two sizes are both what they add to it. They sum to it."""
    view = metric.partition(":")[0]
    total = figure(ledger, metric) if view in (*_REST, "gpu", *_OF_FIRMWARE) else None
    if view == "download":
        ledger, weights = _download_rows(ledger)
    else:
        weights = shares(ledger, metric)
    rows = replace(ledger, file=weights, vm=weights, firmware=None).take(weights > 0)
    rest = 0 if total is None else total - int(weights.sum())
    if not rest:
        return rows
    last = listing(rows, [_REST.get(view, f"[{metric}]")], ints([rest]), Role.POOL)
    return replace(combined([rows, last], ledger.name), delivery=ledger.delivery)


def _download_rows(ledger: Ledger) -> tuple[Ledger, Ints]:
    """The files of a package. Each row of one binary gets an estimate, in step with its size."""
    download = ledger.delivery.download
    if download is None or (len(download.entries) == 1 and "binary" not in ledger.labels):
        estimated = replace(ledger, inferred=np.ones(len(ledger.file), bool))
        return estimated, shared_out(download.size if download else 0, ledger.file)
    sizes = ints([entry.compressed for entry in download.entries])
    files = listing(ledger, [entry.path for entry in download.entries], sizes, Role.NAMED)
    return replace(
        files, inferred=np.array([own.estimated for own in download.entries], bool)
    ), sizes


def real_names(ledger: Ledger, view: str) -> list[str]:
    """Those that a metric of this view can have."""
    if view == "gpu":
        return sorted(code.name for code in ledger.delivery.gpu)
    if view == "region":
        return [region.name for region in ledger.firmware.regions] if ledger.firmware else []
    grouping = grouping_of(ledger, view)
    return sorted(grouping.texts(np.flatnonzero(grouping.named)))


def require_libraries(ledger: Ledger, name: str) -> None:
    """Without a map or PDB, every library would seem to weigh nothing."""
    names = grouping_of(ledger, "library").all_texts()
    if names and LINKED_DIRECTLY not in names and not real_names(ledger, "library"):
        raise BinheftError(
            f"{name} does not say which library its bytes are from; give its linker map"
        )
