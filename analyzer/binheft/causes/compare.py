"""A comparison, and the causes of its change."""

from collections.abc import Callable, Iterable

from binheft.causes.find import find_causes
from binheft.causes.uses import Uses
from binheft.ledger.analysis import Analysis
from binheft.ledger.comparison import compare_ledgers
from binheft.model.causes import Compared
from binheft.model.ledger import GLOBAL_DATA, Ledger
from binheft.model.platforms import Format
from binheft.model.size import Comparison, Query


def compare_with_causes(
    before: Ledger,
    after: Ledger,
    query: Query,
    analyses: Callable[[], Iterable[Analysis]] = tuple,
    uses: Uses | None = None,
) -> Compared:
    """Builds for two platforms have no causes in common to find."""
    comparison = compare_ledgers(before, after, query)
    alike = (before.format, before.architecture) == (after.format, after.architecture)
    if not alike or after.format == Format.ARCHIVE:
        return Compared(comparison, None)
    return Compared(comparison, find_causes(before, after, _metric(comparison), analyses, uses))


def _metric(comparison: Comparison) -> str:
    """The one class that was asked for; else the file, unless more changed once it is loaded."""
    only, before, after = comparison.query.only, comparison.before, comparison.after
    if len(only) == 1:
        return only[0]
    if only == GLOBAL_DATA:
        return "global_data"
    metrics = ("flash", "ram") if "flash" in before and "flash" in after else ("file", "vm")
    stored, loaded = (abs(after[metric] - before[metric]) for metric in metrics)
    return metrics[loaded > 2 * stored]
