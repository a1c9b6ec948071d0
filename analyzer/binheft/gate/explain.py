"""The symbols and source files behind a figure, and the savings that would bring it down."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from binheft.gate.sources import defining_objects, source_name, source_of
from binheft.gate.targets import Target
from binheft.ledger.combine import combined
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.demangle import display_name
from binheft.ledger.metrics import weighed
from binheft.ledger.views import size_result
from binheft.model.errors import BinheftError
from binheft.model.gate import INVENTORY_METRICS, Cause, Explanation, Saving
from binheft.model.ledger import Ledger
from binheft.model.names import to_text
from binheft.model.savings import Finding
from binheft.model.size import Companions, Query

SHOWN = 10
# Rows that shrank rank among those that grew, so more are asked for than are shown.
_ROWS = 200
_DATA = ("unreferenced-data", "stranded-data", "exported-data", "duplicate-data", "doc-strings")
# The findings that lie wholly within a metric. Of the others, only the items found in it count.
_WHOLLY_IN = {
    "global_data": _DATA,
    "rodata": ("doc-strings",),
    "doc_strings": ("doc-strings",),
    "code": ("unreferenced-code", "identical-functions"),
    "debug": ("debug-info", "symbol-table"),
}


def explain(metric: str, targets: Sequence[Target], old: Sequence[Target]) -> Explanation:
    """What grew since `old`; without any, what is largest."""
    if metric in INVENTORY_METRICS:
        return Explanation(bool(old), largest(_new_items(metric, targets, old)))
    after = _weighed(targets, metric)
    before = _weighed(old, metric) if old else None
    symbols = largest(_rows(before, after, ("symbol", "unit")))
    units = [Cause(source_name(row.name), "", row.bytes) for row in _rows(before, after, ("unit",))]
    sources = largest(unit for unit in units if unit.name)
    return Explanation(bool(old), _with_objects(symbols, targets), sources)


def largest(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    grown = [cause for cause in causes if cause.bytes is None or cause.bytes > 0]
    return tuple(sorted(grown, key=lambda cause: -(cause.bytes or 0))[:SHOWN])


def savings_for(
    metric: str, targets: Sequence[Target], excess: int, known: dict[Target, list[Finding]]
) -> tuple[Saving, ...]:
    """The fewest that cover the excess. They are found in the file itself, not in a snapshot."""
    if metric in INVENTORY_METRICS and metric not in _WHOLLY_IN:
        return ()
    savings = []
    for binary in (member for target in targets for member in target.members):
        if binary not in known:
            known[binary] = _findings(binary.file, binary.companions) if binary.file else []
        if not (findings := known[binary]):
            continue
        owned = {} if metric in ("file", "vm", "doc_strings") else _by_symbol(binary, metric)
        savings += [_saving(finding, metric, owned) for finding in findings]
    chosen: list[Saving] = []
    for saving in sorted(savings, key=lambda saving: -saving.bytes)[:SHOWN]:
        if saving.bytes > 0 and sum(taken.bytes for taken in chosen) < excess:
            chosen.append(saving)
    return tuple(chosen)


def _weighed(targets: Sequence[Target], metric: str) -> Ledger:
    ledgers = [weighed(target.ledger, metric) for target in targets]
    return ledgers[0] if len(ledgers) == 1 else combined(ledgers, metric)


def _rows(before: Ledger | None, after: Ledger, by: tuple[str, ...]) -> list[Cause]:
    query = Query(by=by, top=_ROWS)
    if before is None:
        return [
            Cause(row.name, source_name(row.children[0].name) if row.children else "", row.vm)
            for row in size_result(after, query).rows
            if not row.folded
        ]
    causes = []
    for change in compare_ledgers(before, after, query).rows:
        unit = max(change.children, key=lambda child: child.delta.vm, default=None)
        if not change.folded:
            causes.append(
                Cause(change.name, source_name(unit.name) if unit else "", change.delta.vm)
            )
    return causes


def _with_objects(symbols: tuple[Cause, ...], targets: Sequence[Target]) -> tuple[Cause, ...]:
    unknown = {cause.name for cause in symbols if not cause.source and cause.name[:1] != "["}
    file = targets[0].file
    if not unknown or len(targets) > 1 or file is None or not file.is_file():
        return symbols
    objects = defining_objects(file, unknown)
    return tuple(
        cause._replace(source=cause.source or objects.get(cause.name, "")) for cause in symbols
    )


def _new_items(metric: str, targets: Sequence[Target], old: Sequence[Target]) -> list[Cause]:
    def items(side: Sequence[Target]) -> Iterable[tuple[bytes, bytes, int | None]]:
        for inventory in (inventory for target in side for inventory in target.inventories):
            if metric == "doc_strings":
                strings, rows = inventory.strings, inventory.strings.is_doc
                texts, owners = strings.text.take(rows).tolist(), strings.owner.take(rows).tolist()
                yield from zip(texts, owners, strings.size[rows].tolist(), strict=True)
            elif (
                names := inventory.exports
                if metric == "exported_symbols"
                else inventory.initializers
            ):
                yield from ((name, b"", None) for name in names.tolist())

    known = Counter(name for name, _, _ in items(old))
    causes = []
    for name, owner, size in items(targets):
        known[name] -= 1
        if known[name] < 0 and size is not None:
            text = to_text(name)
            causes.append(Cause(text, source_name(display_name(owner)), size))
        elif known[name] < 0 and len(causes) < SHOWN:
            source = source_of(name, [target.ledger for target in targets])
            causes.append(Cause(display_name(name), source, None))
    return causes


def _findings(path: Path, companions: Companions) -> list[Finding]:
    from binheft.insights.savings import find_savings

    try:
        findings = find_savings([path], companions=companions, top=0).findings
    except BinheftError:
        # The verdict stands without advice, as for a fat file or an archive with no roots.
        return []
    return [finding for finding in findings if finding.counted]


def _by_symbol(binary: Target, metric: str) -> dict[str, int]:
    rows = size_result(_weighed([binary], metric), Query(by=("symbol",), top=0)).rows
    return {row.name: row.vm for row in rows}


def _saving(finding: Finding, metric: str, owned: dict[str, int]) -> Saving:
    if metric in ("file", "vm"):
        size = finding.file if metric == "file" else finding.vm
    elif finding.kind in _WHOLLY_IN.get(metric, ()):
        size = finding.file if metric == "debug" else finding.vm
    elif finding.vm:
        size = sum(min(item.bytes, owned.get(item.name, 0)) for item in finding.items)
    else:
        size = 0
    return Saving(finding.kind, finding.title, size, finding.exact, finding.fix)
