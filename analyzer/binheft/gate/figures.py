"""The figure of each metric that a file gives without being run."""

from collections.abc import Sequence

from binheft.gate.targets import Target
from binheft.ledger.metrics import real_names, require_libraries, shares
from binheft.ledger.views import view_rows
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import INVENTORY_METRICS
from binheft.model.snapshot import Inventory


def figure(target: Target, metric: str) -> int:
    require_measurable(target, metric)
    if metric in INVENTORY_METRICS:
        return sum(_inventory_figure(inventory, metric) for inventory in target.inventories)
    return int(shares(target.ledger, metric).sum())


def require_name(metric: str, targets: Sequence[Target]) -> None:
    """A section, namespace or library that none of these has is taken for a slip."""
    view, _, name = metric.partition(":")
    if name and not any(view_rows(target.ledger, view, name).any() for target in targets):
        names = [known for target in targets for known in real_names(target.ledger, view)]
        hint = suggestion(name, names) if names else f"it has no {view} at all"
        raise BinheftError(f"{targets[0].name} has no {view} '{name}'; {hint}")


def require_machine_code(target: Target) -> None:
    for member in target.members:
        if any(inventory.opaque for inventory in member.inventories):
            raise BinheftError(
                f"{member.name} has members that are compiler IR or archives, so only its 'file' "
                "size is known; measure the linked file"
            )


def require_measurable(target: Target, metric: str) -> None:
    """Refuse where the true figure could be more than the file shows."""
    for member in target.members:
        _require_of_binary(member, metric)


def _require_of_binary(binary: Target, metric: str) -> None:
    view = metric.partition(":")[0]
    if metric != "file":
        require_machine_code(binary)
    if metric == "static_initializers" and any(
        own.initializers is None for own in binary.inventories
    ):
        raise BinheftError(
            f"the static initialisers of {binary.name} cannot be found; they need a linked file, "
            "and from MSVC its PDB"
        )
    if view == "namespace" and binary.stripped:
        raise BinheftError(
            f"{binary.name} is stripped, so its namespaces are unknown; measure it before "
            "stripping, or give its debug file"
        )
    if view == "library":
        require_libraries(binary.ledger, binary.name)


def _inventory_figure(inventory: Inventory, metric: str) -> int:
    if metric == "doc_strings":
        return int(inventory.strings.size[inventory.strings.is_doc].sum())
    names = inventory.exports if metric == "exported_symbols" else inventory.initializers
    return len(names or ())
