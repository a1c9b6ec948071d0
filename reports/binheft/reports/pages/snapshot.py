"""What `snapshot` saved."""

from binheft.model.snapshot import SavedSnapshot
from binheft.model.units import format_size
from binheft.reports.document import Cell, Column, Document, Row, Table

_METRICS = ("file", "vm", "global_data")


def snapshot_page(saved: SavedSnapshot) -> Document:
    snapshot, path, size, notes = saved
    records: list[dict[str, Cell]] = []
    for artifact in snapshot.artifacts:
        for binary in artifact.binaries:
            totals = binary.ledger.totals()
            name = f"{artifact.path}/{binary.member}".rstrip("/")
            records.append({"path": name, **{metric: totals[metric] for metric in _METRICS}})
    measured = [artifact.path for artifact in snapshot.artifacts if artifact.memory]
    measured += snapshot.commands
    what = f"{len(records):,} {'binary' if len(records) == 1 else 'binaries'}"
    if measured:
        what += f" and the memory of {', '.join(measured)}"
    downloads = {own.path: own.download.size for own in snapshot.artifacts if own.download}
    told = [f"The download of {name} is {format_size(n)}." for name, n in downloads.items()]
    columns = [Column("Binary", "name"), Column("File", "bytes"), Column("VM", "bytes")]
    columns.append(Column("Global data", "bytes"))
    return Document(
        title="Snapshot",
        headline=f"Saved {what} in {path} ({format_size(size)}).",
        blocks=[Table("", columns, [Row(list(record.values())) for record in records])],
        data={"snapshot": str(path), "bytes": size, "binaries": records, "memory": measured},
        records=records,
        notes=[*told, *notes],
        fields=("path", *_METRICS),
    )
