"""What is behind a figure that broke its budget."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from binheft.causes.files import source_name, units_of_symbols
from binheft.causes.find import find_causes
from binheft.gate.figures import both_sides, one_side, page_size, regions_of
from binheft.gate.running import Runnable, Runner
from binheft.gate.savings import Adviser
from binheft.gate.targets import Target
from binheft.ledger.analysis import Analysis
from binheft.ledger.demangle import display_name
from binheft.model.causes import Cause, CauseKind, Causes
from binheft.model.errors import BinheftError
from binheft.model.gate import COUNT_METRICS, RUN_METRICS, Check, Explanation, Match
from binheft.model.names import to_text
from binheft.model.regions import Region

_SHOWN = 10


@dataclass
class Explainer:
    runner: Runner
    notes: list[str]
    _adviser: Adviser = field(default_factory=Adviser)

    def explain(
        self,
        check: Check,
        subjects: Sequence[Runnable],
        earlier: Sequence[Target],
        regions: Sequence[Region],
    ) -> Explanation:
        """What grew since `earlier`; where nothing did, what is largest."""
        targets = [own for own in subjects if isinstance(own, Target)]
        old = earlier if (check.delta or 0) > 0 else []
        try:
            if check.metric in RUN_METRICS:
                return _of_a_run(check, self.runner.largest(subjects[0], check.metric))
            if check.metric in COUNT_METRICS:
                return _new_names(check.metric, targets, old)
            regions = regions_of(targets, regions)
            causes = _causes(check.metric, targets, old, regions)
        except BinheftError as error:
            # The verdict stands without its causes.
            self.notes.append(f"The causes of {check.metric} could not be found: {error}")
            return Explanation()
        self.notes += causes.notes
        slack = sum(map(page_size, targets)) if check.metric in ("file", "stripped") else 0
        savings = self._adviser.savings(check.metric, targets, check.excess + slack, regions)
        self.notes += self._adviser.notes
        return Explanation(bool(old), causes, savings=savings, slack=slack)


def _causes(
    metric: str, targets: Sequence[Target], old: Sequence[Target], regions: Sequence[Region]
) -> Causes:
    if metric == "doc_strings":
        return _doc_strings(targets, old)

    def analyses() -> Iterator[Analysis]:
        for binary in (member for target in targets for member in target.members):
            yield from binary.analyses()

    before, after = both_sides(old, targets, regions) if old else (None, one_side(targets, regions))
    return find_causes(before, after, metric, analyses)


def _of_a_run(check: Check, largest: Sequence[Match]) -> Explanation:
    if check.metric in COUNT_METRICS:
        return Explanation(items=tuple(largest[:_SHOWN]), item_count=len(largest))
    rows = [Cause(CauseKind.SYMBOL, own.name, own.bytes or 0, own.source) for own in largest]
    # They are from one run, and the figure is the median of several.
    if rows and (rest := check.value - sum(row.delta for row in rows)):
        rows.append(Cause(CauseKind.UNKNOWN, "[unknown]", rest))
    return Explanation(causes=Causes(check.metric, check.value, tuple(rows)) if rows else None)


def _doc_strings(targets: Sequence[Target], old: Sequence[Target]) -> Causes:
    sizes: Counter[bytes] = Counter()
    owners: dict[bytes, bytes] = {}
    for side, sign in ((old, -1), (targets, 1)):
        for strings in (inventory.strings for own in side for inventory in own.inventories):
            texts = strings.text.take(strings.is_doc).tolist()
            owners.update(zip(texts, strings.owner.take(strings.is_doc).tolist(), strict=True))
            for text, size in zip(texts, strings.size[strings.is_doc].tolist(), strict=True):
                sizes[text] += sign * size
    rows = [
        Cause(CauseKind.SYMBOL, to_text(text), size, display_name(owners[text]))
        for text, size in sizes.most_common()
        if size
    ]
    return Causes("doc_strings", sizes.total(), tuple(rows))


def _new_names(metric: str, targets: Sequence[Target], old: Sequence[Target]) -> Explanation:
    def names(side: Sequence[Target]) -> Counter[bytes]:
        inventories = (inventory for target in side for inventory in target.inventories)
        columns = (
            own.exports if metric == "exported_symbols" else own.initializers for own in inventories
        )
        return Counter(name for column in columns if column for name in column.tolist())

    new = list((names(targets) - names(old)).elements())
    units: dict[bytes, str] = {}
    for ledger in (target.ledger for target in targets):
        symbols, found = ledger.labels["symbol"], units_of_symbols(ledger)
        codes = symbols.used()
        for code in codes[symbols.names.take(codes).equals(*new[:_SHOWN])].tolist():
            units[symbols.names.raw(code)] = source_name(found.text(code))
    items = [Match(display_name(name), units.get(name, ""), None) for name in new[:_SHOWN]]
    return Explanation(bool(old), items=tuple(items), item_count=len(new))
