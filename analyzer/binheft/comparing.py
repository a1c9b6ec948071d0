"""The work of `binheft compare`, for two files."""

import os
from dataclasses import replace
from pathlib import Path

from binheft.ledger.analysis import Analysis
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.load import load_pair
from binheft.model.causes import Compared
from binheft.model.errors import BinheftError
from binheft.model.size import Companions, Needs, Query
from binheft.sizing import with_configured_regions

# Causes take several times as long as a view. Whoever names a view is waiting for that.
_TRACED_UP_TO, _TRACED_BESIDE_A_VIEW, _TRACED_IN_A_REPORT = 32 << 20, 4 << 20, 64 << 20
_NO_COMPANIONS = Companions()


def compare_files(
    before: Path,
    after: Path,
    query: Query,
    needs: Needs,
    companions: tuple[Companions, Companions] = (_NO_COMPANIONS, _NO_COMPANIONS),
    *,
    causes: bool | None = None,
    is_report: bool = False,
    download: bool = False,
    config: Path | None = None,
) -> Compared:
    """Unless `causes` says, they are found where that is quick: a report may take longer.

    `config` may give a chip's regions.
    """
    analyses: list[Analysis] = []

    def keep(analysis: Analysis) -> None:
        if analysis.path == after or after in analysis.path.parents:
            analyses.append(analysis)

    def compared(traced: bool, notes: tuple[str, ...] = ()) -> Compared:
        wanted = replace(needs, views=(*needs.views, "source", "author"), keep=keep)
        old, new = load_pair(
            before, after, companions[1], wanted if traced else needs, companions[0], download
        )
        if config and not new.firmware:
            raise BinheftError("--config is for --revisions, and for the regions of firmware")
        new = with_configured_regions(new, after, config)
        if not traced:
            comparison = compare_ledgers(old, new, query)
            return Compared(replace(comparison, notes=(*comparison.notes, *notes)), None)
        from binheft.causes.compare import compare_with_causes

        return compare_with_causes(old, new, query, lambda: analyses)

    if causes is not None:
        return compared(causes)
    limit = _TRACED_BESIDE_A_VIEW if query.by else _TRACED_UP_TO
    limit = _TRACED_IN_A_REPORT if is_report else limit
    if query.match or not all(_is_within(path, limit) for path in (before, after)):
        hint = "Add --causes for the edits, flags and dependencies behind the change."
        return compared(False, (hint,) * (not query.match))
    try:
        return compared(True)
    except BinheftError as error:
        # A stale debug file beside a binary says nothing against its sections.
        return compared(False, (f"The causes were not found: {error}",))


def _is_within(path: Path, limit: int) -> bool:
    """Whoever opens a path that cannot be read says why."""
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in inside if path.is_dir() else [path]:
        limit -= file.stat().st_size if os.path.isfile(file) else 0
        if limit < 0:
            return False
    return True
