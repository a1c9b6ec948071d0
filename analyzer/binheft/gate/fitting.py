"""The budgets that suit a file, by what it is and how large."""

from fractions import Fraction
from typing import NamedTuple

from binheft.gate.amounts import resolved, with_headroom
from binheft.gate.figures import figure, page_size
from binheft.gate.targets import Target
from binheft.model.errors import BinheftError
from binheft.model.gate import FIRMWARE_METRICS, Amount

HEADROOM = Fraction(5, 100)
# One change may add a twentieth, up to 16 KiB; or to a very large file, a thousandth.
_GROWTH, _MOST_GROWTH, _LEAST_SHARE = Fraction(5, 100), 16 << 10, Fraction(1, 1000)
_WAIVED_STEPS = 4
_STEP, _FIRMWARE_STEP = 1024, 256
_REGION_SHARES = (Fraction(90, 100), Fraction(95, 100), Fraction(1))


class Fitted(NamedTuple):
    metric: str
    value: int
    amounts: dict[str, Amount]
    """By their key in the config."""
    capacity: int = 0

    def sizes(self) -> dict[str, int]:
        limits = {key: own for key, own in self.amounts.items() if key != "headroom"}
        return {key: resolved(amount, self.capacity) for key, amount in limits.items()}


def fitting_budgets(target: Target, notes: list[str]) -> list[Fitted]:
    """Only what can be measured, so that the first run of the gate passes."""
    download = target.artifact.download
    metrics = ["download"] * bool(download and download.is_package)
    firmware = None if target.is_package else target.ledger.firmware
    if firmware:
        metrics += FIRMWARE_METRICS
    elif target.members or not metrics:
        metrics += ["global_data", "code", "stripped"]
    budgets = []
    for metric in metrics:
        try:
            budgets.append(_scaled(target, metric))
        except BinheftError as error:
            notes.append(f"There is no budget for {metric}: {error}.")
    for region in firmware.use() if firmware else ():
        needed = region.used * (1 + HEADROOM)
        share = next(
            (own for own in _REGION_SHARES if needed <= own * region.capacity), Fraction(1)
        )
        budgets.append(
            Fitted(f"region:{region.name}", region.used, {"max": share}, region.capacity)
        )
    if firmware and not firmware.regions:
        notes.append(
            f"{target.name} does not say how much flash and RAM its chip has. Give --map with the "
            "map that GNU ld wrote, or add 'regions' to [gate], to budget a share of them."
        )
    return budgets or [_scaled(target, "file")]


def _scaled(target: Target, metric: str) -> Fitted:
    value = figure(target, metric)
    step = _FIRMWARE_STEP if metric in FIRMWARE_METRICS else _STEP
    growth = max(min(resolved(_GROWTH, value), _MOST_GROWTH), resolved(_LEAST_SHARE, value), step)
    growth = -(-growth // step) * step
    # `max` must lie well beyond `max_growth`, or a waiver would never be enough.
    least_room = _WAIVED_STEPS * growth
    if metric == "stripped":
        page = page_size(target)
        growth, least_room = growth + page, least_room + page
    room = {} if resolved(HEADROOM, value) >= least_room else {"headroom": least_room}
    limit = with_headroom(value, metric, room.get("headroom", HEADROOM))
    return Fitted(metric, value, {"max": limit, "max_growth": growth, **room})
