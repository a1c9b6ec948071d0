"""The work of `binheft size`."""

from dataclasses import replace
from pathlib import Path

from binheft.ledger.load import load_ledger
from binheft.ledger.views import size_result
from binheft.model.ledger import Ledger
from binheft.model.size import Companions, Needs, Query, SizeResult


def measure_size(
    path: Path,
    query: Query,
    companions: Companions,
    needs: Needs,
    *,
    download: bool = False,
    config: Path | None = None,
) -> SizeResult:
    """`download` asks for that of a bare binary or a folder. `config` may give a chip's regions."""
    ledger = load_ledger(path, companions, needs, download)
    return size_result(with_configured_regions(ledger, path, config), query)


def with_configured_regions(ledger: Ledger, path: Path, chosen: Path | None) -> Ledger:
    """The nearest config is read only for firmware, whose image does not record its regions."""
    if not ledger.firmware and not chosen:
        return ledger
    from binheft.config import find_config
    from binheft.gate.paths import distinct_files, expand
    from binheft.gate.rules import read_rules

    config = find_config(chosen)
    if config is None or not ledger.firmware:
        return ledger
    rules = read_rules(config)
    regions = list(rules.regions)
    for budget in rules.budgets:
        files = [file for pattern in budget.patterns for file in expand(pattern, rules.root)]
        if not budget.patterns or len(distinct_files([*files, path])) == len(distinct_files(files)):
            regions += budget.regions
    return replace(ledger, firmware=ledger.firmware.with_regions(regions))
