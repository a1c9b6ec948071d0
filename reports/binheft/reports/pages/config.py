"""The page of `binheft init` and `binheft gate --update`."""

from binheft.model.gate import (
    ConfigChange,
)
from binheft.reports.document import (
    Cell,
    Column,
    Document,
    Row,
    Table,
)
from binheft.reports.pages.gate_text import gate_cell
from binheft.reports.text import counted


def config_page(change: ConfigChange) -> Document:
    count = len(change.limits)
    if change.created:
        headline = f"Wrote {change.config} with {counted(count, 'limit')}"
    else:
        headline = f"Moved {counted(count, 'limit')} in {change.config}"
    headline += f", and saved the baseline as {change.baseline}." if change.baseline else "."
    columns = [Column("Path", "name"), Column("Metric", "name"), Column("Limit")]
    columns += [Column(title, "bytes") for title in ("Today", "Was", "Set to")]
    rows = [
        Row([*limit[:3], *(gate_cell(limit.metric, figure) for figure in limit[3:])])
        for limit in change.limits
    ]
    if change.created:
        del columns[4]
        rows = [Row([*row.cells[:4], row.cells[5]]) for row in rows]
    fields = ("path", "metric", "limit", "value", "before", "after")
    records: list[dict[str, Cell]] = [
        dict(zip(fields, limit, strict=True)) for limit in change.limits
    ]
    baseline = str(change.baseline) if change.baseline else None
    data = {"config": str(change.config), "baseline": baseline, "limits": records}
    blocks = [Table("", columns, rows)]
    return Document("Size budgets", headline, blocks, data, records, change.notes, fields=fields)
