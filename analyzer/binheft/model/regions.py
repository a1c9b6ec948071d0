"""Where a firmware image lies in the memories of its chip."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

NO_REGION = "[in no region]"
_ALIGNMENT = 1 << 12


class Region(NamedTuple):
    """One line of a linker script's MEMORY command."""

    name: str
    origin: int
    capacity: int

    def holds(self, address: int) -> bool:
        return self.origin <= address < self.origin + self.capacity


class RegionUse(NamedTuple):
    name: str
    used: int
    """From the origin to the highest end, as the linker counts. It may pass the capacity."""
    capacity: int


class Placement(NamedTuple):
    """An allocated section."""

    section: str
    address: int
    size: int
    load_address: int | None
    """Where its contents are stored. None if it has none, as .bss and a stack do not."""
    in_ram: bool = False
    """Zeroed, copied or written at run time. Of overlays that share a place, only the longest."""

    @property
    def in_flash(self) -> bool:
        return self.load_address is not None


class Firmware(NamedTuple):
    placements: tuple[Placement, ...]
    regions: tuple[Region, ...] = ()
    """In the linker's order. The image does not record them: a map or the config does."""

    def with_regions(self, regions: Iterable[Region]) -> Firmware:
        """These replace any of the same name."""
        by_name = {region.name: region for region in (*self.regions, *regions)}
        return self._replace(regions=tuple(by_name.values()))

    def use(self) -> tuple[RegionUse, ...]:
        """As `--print-memory-usage` has it: a section counts where it runs and where it is kept."""
        used = dict.fromkeys(self.regions, 0)
        starts = {(p.address, p.size) for p in self.placements}
        starts |= {(p.load_address, p.size) for p in self.placements if p.load_address is not None}
        for start, size in sorted(starts):
            # What follows on from a region's last section is in it, though it has overflowed.
            overflowed = (
                r for r in self.regions if used[r] and 0 <= start - r.origin - used[r] < _ALIGNMENT
            )
            if region := self._region_at(start) or next(overflowed, None):
                used[region] = max(used[region], start + size - region.origin)
        return tuple(RegionUse(r.name, size, r.capacity) for r, size in used.items())

    def region_name(self, address: int) -> str:
        """The row of the `region` view for what lies at this address."""
        region = self._region_at(address)
        return region.name if region else NO_REGION

    def _region_at(self, address: int) -> Region | None:
        """A script may declare one region inside another, and then means the smaller."""
        holders = [region for region in self.regions if region.holds(address)]
        return min(holders, key=lambda region: region.capacity, default=None)
