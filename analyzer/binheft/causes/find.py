"""The causes of a change in one metric, for the gate, `compare` and `history` alike."""

from collections.abc import Callable, Iterable

from binheft.ledger.analysis import Analysis
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.metrics import weighed
from binheft.model.causes import Cause, CauseKind, Causes, folded
from binheft.model.ledger import Ledger
from binheft.model.size import Query


def find_causes(
    before: Ledger | None,
    after: Ledger,
    metric: str,
    analyses: Callable[[], Iterable[Analysis]] = tuple,
) -> Causes:
    """Without `before`, what is largest. `analyses` are those of `after`, where it has files."""
    new = weighed(after, metric)
    old = new.take(new.file < 0) if before is None else weighed(before, metric)

    def rows(view: str) -> tuple[Cause, ...]:
        found = compare_ledgers(old, new, Query(by=(view,), top=0)).rows
        return folded([Cause(CauseKind.SYMBOL, row.name, row.delta.vm) for row in found], 200)

    return Causes(metric, int(new.vm.sum() - old.vm.sum()), rows("symbol"), rows("unit"))
