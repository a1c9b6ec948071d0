"""The figure of each metric that a file gives without being run."""

from collections.abc import Sequence
from dataclasses import replace

from binheft.gate.evidence import require_evidence
from binheft.gate.targets import Target
from binheft.ledger import metrics
from binheft.ledger.load import Parts, ledger_of, paired_ledgers, parts_of
from binheft.ledger.views import view_rows
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import FIRMWARE_METRICS, INVENTORY_METRICS
from binheft.model.ledger import ACCOUNT, Ledger
from binheft.model.platforms import Format
from binheft.model.regions import Region
from binheft.model.snapshot import Inventory

_PAGES: dict[str, int] = {Format.MACHO: 16 << 10, Format.PE: 1024}
_OF_ONE_IMAGE = (*FIRMWARE_METRICS, "region")


def figure(target: Target, metric: str, regions: Sequence[Region] = ()) -> int:
    require_evidence(target, metric)
    if metric in INVENTORY_METRICS:
        return sum(_inventory_figure(inventory, metric) for inventory in target.inventories)
    # A package may hold several images, each with the whole of a chip to itself.
    parts = target.members if metric.partition(":")[0] in _OF_ONE_IMAGE else [target]
    return sum(metrics.figure(in_regions(own.ledger, regions), metric) for own in parts)


def earlier_figure(
    old: Sequence[Target], new: Sequence[Target], metric: str, regions: Sequence[Region]
) -> int:
    """Less what differs only because an older binheft made the snapshot."""
    if metric in INVENTORY_METRICS or all(own.ledger.account == ACCOUNT for own in old):
        return sum(figure(own, metric, regions) for own in old)
    for own in old:
        require_evidence(own, metric)
    before, after = both_sides(old, new, regions)
    growth = metrics.figure(after, metric) - metrics.figure(before, metric)
    return sum(figure(own, metric, regions) for own in new) - growth


def both_sides(
    old: Sequence[Target], new: Sequence[Target], regions: Sequence[Region]
) -> tuple[Ledger, Ledger]:
    before, after = paired_ledgers(_parts(old), _parts(new))
    return in_regions(before, regions), in_regions(after, regions)


def one_side(targets: Sequence[Target], regions: Sequence[Region]) -> Ledger:
    return in_regions(
        targets[0].ledger if len(targets) == 1 else ledger_of(_parts(targets)), regions
    )


def _parts(targets: Sequence[Target]) -> Parts:
    return parts_of(", ".join(own.name for own in targets), [own.artifact for own in targets])


def in_regions(ledger: Ledger, regions: Sequence[Region]) -> Ledger:
    if not ledger.firmware or not regions:
        return ledger
    return replace(ledger, firmware=ledger.firmware.with_regions(regions))


def regions_of(targets: Sequence[Target], configured: Sequence[Region]) -> list[Region]:
    """Those of the linker maps, which an earlier binary comes without, and of the config."""
    images = [target.ledger.firmware for target in targets]
    return [*(region for own in images if own for region in own.regions), *configured]


def capacity(target: Target, metric: str, regions: Sequence[Region]) -> int | None:
    """Of a region; or of those that an image's stored, or writable, bytes lie in."""
    view, _, name = metric.partition(":")
    if not (firmware := in_regions(target.ledger, regions).firmware):
        return None
    addresses = [
        own.load_address for own in firmware.placements if own.in_flash and view == "flash"
    ]
    addresses += [own.address for own in firmware.placements if own.in_ram and view == "ram"]
    names = {firmware.region_name(address) for address in addresses if address is not None}
    names |= {name} if view == "region" else set()
    return sum(region.capacity for region in firmware.regions if region.name in names) or None


def page_size(target: Target) -> int:
    """One more byte can move the rest of a file by this much."""
    ledgers = [own.ledger for own in target.members]
    return max((own.load_alignment or _PAGES.get(own.format, 0) for own in ledgers), default=0)


def require_name(metric: str, targets: Sequence[Target]) -> None:
    """A section, namespace, library or GPU that none of these has is taken for a slip."""
    view, _, name = metric.partition(":")
    if view == "region" or not name:
        return

    def has_it(ledger: Ledger) -> bool:
        if view == "gpu":
            return name in metrics.real_names(ledger, view)
        return bool(view_rows(ledger, view, name).any())

    if not any(has_it(target.ledger) for target in targets):
        names = [known for own in targets for known in metrics.real_names(own.ledger, view)]
        hint = suggestion(name, names) if names else f"it has no {view} at all"
        raise BinheftError(f"{targets[0].name} has no {view} '{name}'; {hint}")


def _inventory_figure(inventory: Inventory, metric: str) -> int:
    if metric == "doc_strings":
        return int(inventory.strings.size[inventory.strings.is_doc].sum())
    names = inventory.exports if metric == "exported_symbols" else inventory.initializers
    return len(names or ())
