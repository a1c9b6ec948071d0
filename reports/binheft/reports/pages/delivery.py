"""Download, GPU code and firmware regions, as the size and comparison pages show them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from binheft.model.delivery import (
    OVERHEAD,
    UNREADABLE_GPU_CODE,
    Delivery,
    Download,
    Entry,
    GpuCode,
    Omission,
)
from binheft.model.folding import others_name, split_top
from binheft.model.regions import Firmware, RegionUse
from binheft.model.size import Comparison
from binheft.model.units import format_size
from binheft.reports.document import Cell, Column, Row, Table
from binheft.reports.text import abbreviated, format_figure

DELIVERY_TITLES = {"download": "Download", "flash": "Flash", "ram": "RAM", "stripped": "Stripped"}
ENTRY_FIELDS = ("name", "download", "unpacked", "estimated")
_SHARED_STREAM = (
    "~ marks an estimate: the files are compressed together, and each gets a share. Of files that "
    "are much alike, removing one saves less than that."
)
_GPU_CAPTION = "sm_ is machine code, and compute_ is PTX, which the driver compiles."
_PARTLY_READ = " Some is laid out in a way that binheft does not know, so the rest may be too low."


class Part(NamedTuple):
    """What a page gains."""

    tables: list[Table]
    data: dict[str, Any]
    """Fields of its JSON."""


def delivery_part(delivery: Delivery, top: int) -> Part:
    part = Part([], {})
    if delivery.download and has_files(delivery.download):
        part.tables.append(_download_table(delivery.download, top))
        part.data["entries"] = entry_records(delivery.download)
    if delivery.gpu:
        part.tables.append(_gpu_table(delivery.gpu))
        part.data["gpu"] = [code._asdict() for code in delivery.gpu]
    if delivery.skipped:
        part.data["skipped"] = [
            {"name": own.path, "reason": own.reason.name.lower().replace("_", "-")}
            for own in delivery.skipped
        ]
    return part


def regions_part(firmware: Firmware | None) -> Part:
    if firmware is None:
        return Part([], {})
    uses = firmware.use()
    columns = [Column("Region", "name"), Column("Used", "bytes"), Column("Capacity", "bytes")]
    columns += [Column("Full", "share"), Column("Free", "bytes")]
    rows = [Row([u.name, u.used, u.capacity, _fullness(u), u.capacity - u.used]) for u in uses]
    data = [{"name": use.name, "used": use.used, "capacity": use.capacity} for use in uses]
    return Part([Table("Regions", columns, rows)] * bool(rows), {"regions": data})


def has_files(download: Download) -> bool:
    """As opposed to being that of one bare binary."""
    return download.is_package or len(download.entries) > 1


def entry_records(download: Download) -> list[dict[str, Cell]]:
    """Every file, the largest first, and then what makes them add up to the package."""
    return [
        dict(zip(ENTRY_FIELDS, (e.path, e.compressed, e.unpacked, e.estimated), strict=True))
        for e in [*_largest_first(download), *_overhead(download)]
    ]


def other_architectures(delivery: Delivery) -> int:
    """The download of the binaries that --arch left out; 0 if some are in inner packages."""
    paths = {own.path for own in delivery.skipped if own.reason is Omission.OTHER_ARCHITECTURE}
    entries = (
        [own for own in delivery.download.entries if own.path in paths] if delivery.download else []
    )
    return sum(entry.compressed for entry in entries) if len(entries) >= len(paths) else 0


def fullest_region(firmware: Firmware | None) -> str:
    """A sentence, or nothing."""
    uses = [use for use in firmware.use() if use.capacity] if firmware else []
    if not uses:
        return ""
    use = max(uses, key=lambda use: use.used / use.capacity)
    if use.used > use.capacity:
        return f" {use.name} overflows by {format_size(use.used - use.capacity)}."
    return (
        f" {use.name} is {format_figure(use.used / use.capacity, 'share')} full, with "
        f"{format_size(use.capacity - use.used)} of {format_size(use.capacity)} free."
    )


def _fullness(use: RegionUse) -> float | None:
    return use.used / use.capacity if use.capacity else None


def _largest_first(download: Download) -> list[Entry]:
    return sorted(download.entries, key=lambda entry: (-entry.compressed, entry.path))


def _overhead(download: Download) -> list[Entry]:
    estimated = any(entry.estimated for entry in download.entries)
    return [Entry(OVERHEAD, 0, download.overhead, 0, estimated)] * download.is_package


def _download_table(download: Download, top: int) -> Table:
    def row(name: str, entries: Sequence[Entry], folded: int = 0) -> Row:
        size = sum(entry.compressed for entry in entries)
        cells: list[Cell] = [name, size, size / (download.size or 1)]
        cells.append(sum(entry.unpacked for entry in entries))
        return Row(cells, approximate=any(entry.estimated for entry in entries), folded=folded)

    def rows(top: int) -> list[Row]:
        shown, rest = split_top(_largest_first(download), top)
        return [
            *(row(entry.path, [entry]) for entry in shown),
            *([row(others_name(len(rest)), rest, len(rest))] if rest else []),
            *(row(entry.path, [entry]) for entry in _overhead(download)),
            Row(["Total", download.size, 1.0, download.unpacked], total=True),
        ]

    columns = [Column("File", "name"), Column("Download", "bytes"), Column("Of download", "share")]
    return Table(
        "Download by file",
        [*columns, Column("Unpacked", "bytes")],
        rows(top),
        caption=_SHARED_STREAM * any(entry.estimated for entry in download.entries),
        whole=lambda: rows(0),
    )


def _gpu_table(codes: Sequence[GpuCode]) -> Table:
    columns = [Column("Architecture", "name"), Column("Stored", "bytes")]
    columns += [Column("Unpacked", "bytes"), Column("Entries", "count")]
    (total,) = GpuCode.summed(code._replace(name="Total") for code in codes)
    rows = [
        Row([code.name, code.stored, code.unpacked, code.entries], total=code is total)
        for code in (*codes, total)
    ]
    partly = any(code.name == UNREADABLE_GPU_CODE for code in codes)
    return Table("GPU code", columns, rows, caption=_GPU_CAPTION + _PARTLY_READ * partly)


class _Change(NamedTuple):
    name: str
    before: int | None
    after: int | None
    estimated: bool = False

    @property
    def delta(self) -> int:
        return (self.after or 0) - (self.before or 0)

    def json(self) -> dict[str, Any]:
        status = "added" if self.before is None else "removed" if self.after is None else "changed"
        sizes = {"before": self.before or 0, "after": self.after or 0, "delta": self.delta}
        return {"name": self.name, "status": status, **sizes}


def changes_part(comparison: Comparison) -> Part:
    """The regions, the files of a download and the GPU architectures of a comparison."""
    part, (old, new) = Part([], {}), comparison.deliveries
    if regions := _region_changes(comparison):
        columns = [*_change_columns("Region"), Column("Capacity", "bytes"), Column("Full", "share")]
        rows = [Row([*_cells(own), use.capacity, _fullness(use)]) for own, use in regions]
        part.tables.append(Table("Regions", columns, rows))
        part.data["regions"] = [own.json() | {"capacity": use.capacity} for own, use in regions]
    if files := _download_changes(comparison):
        caption = _SHARED_STREAM * any(own.estimated for own in files)
        part.tables.append(_changes_table("Download by file", "File", files, comparison, caption))
        part.data["entries"] = [own.json() | {"estimated": own.estimated} for own in files]
    if codes := _changed(*({code.name: code.stored for code in own.gpu} for own in (old, new))):
        table = _changes_table("GPU code", "Architecture", codes, comparison, _GPU_CAPTION)
        part.tables.append(table)
        part.data["gpu"] = [own.json() for own in codes]
    return part


def changes_headline(comparison: Comparison) -> str:
    """A sentence to open with, where what limits the user has changed and is not the file."""
    before, after, name = comparison.before, comparison.after, comparison.after_name
    delta = {
        key: after[key] - before[key] for key in DELIVERY_TITLES if key in before and key in after
    }
    if delta.get("flash") or delta.get("ram"):
        flash, ram = (format_size(delta[key], signed=True) for key in ("flash", "ram"))
        return f"{name}: flash {flash}, RAM {ram}.{fullest_region(comparison.firmwares[1])}"
    if not delta.get("download"):
        return ""
    share = format_figure(abs(delta["download"]) / max(before["download"], 1), "share")
    sentence = (
        f"The download of {name} {'grew' if delta['download'] > 0 else 'shrank'} by "
        f"{format_size(abs(delta['download']))} ({share}), to {format_size(after['download'])}."
    )
    for largest in _download_changes(comparison)[:1]:
        size = "~" * largest.estimated + format_size(largest.delta, signed=True)
        sentence += f" The largest change in it is {abbreviated(largest.name, 100)} ({size})."
    return sentence


def _region_changes(comparison: Comparison) -> list[tuple[_Change, RegionUse]]:
    old, new = comparison.firmwares
    if old is None or new is None:
        return []
    # A map may have come with one of the builds only.
    old = old if old.regions else old.with_regions(new.regions)
    new = new if new.regions else new.with_regions(old.regions)
    used = {use.name: use.used for use in old.use()}
    return [(_Change(use.name, used.get(use.name), use.used), use) for use in new.use()]


def _download_changes(comparison: Comparison) -> list[_Change]:
    old, new = (own.download for own in comparison.deliveries)
    if old is None or new is None or not (has_files(old) or has_files(new)):
        return []
    sides = [[*own.entries, *_overhead(own)] for own in (old, new)]
    sizes = [Counter[str](), Counter[str]()]
    for side, entries in zip(sizes, sides, strict=True):
        for entry in entries:
            side[entry.path] += entry.compressed
    estimated = {entry.path for entries in sides for entry in entries if entry.estimated}
    return [own._replace(estimated=own.name in estimated) for own in _changed(*sizes)]


def _changed(before: dict[str, int], after: dict[str, int]) -> list[_Change]:
    changes = [_Change(name, before.get(name), after.get(name)) for name in {*before, *after}]
    differing = [own for own in changes if own.before != own.after]
    return sorted(differing, key=lambda own: (-abs(own.delta), own.name))


def _change_columns(what: str) -> list[Column]:
    sides = [Column("Before", "bytes"), Column("After", "bytes")]
    return [Column(what, "name"), *sides, Column("Change", "bytes", signed=True)]


def _cells(change: _Change) -> list[Cell]:
    return [change.name, change.before, change.after, change.delta]


def _changes_table(
    title: str, what: str, changes: list[_Change], comparison: Comparison, caption: str
) -> Table:
    def rows(top: int) -> list[Row]:
        shown, rest = split_top(changes, top)
        sums = (sum(own.before or 0 for own in rest), sum(own.after or 0 for own in rest))
        others = Row(_cells(_Change(others_name(len(rest)), *sums)), folded=len(rest))
        return [Row(_cells(own), approximate=own.estimated) for own in shown] + [others] * bool(
            rest
        )

    shown = rows(comparison.query.top)
    return Table(title, _change_columns(what), shown, caption=caption, whole=lambda: rows(0))
