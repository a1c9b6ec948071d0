"""The `region` view. It is made on demand, as the config may give regions to a snapshot."""

from dataclasses import replace

import numpy as np

from binheft.model.ledger import Labels, Ledger
from binheft.model.names import Names
from binheft.model.regions import NO_REGION, Firmware

_NOT_FIRMWARE = "Only a firmware image has regions."
_UNDECLARED = "The image does not record its regions. Give GNU ld's map with --map."


def by_region(ledger: Ledger, counterpart: Firmware | None = None) -> Ledger:
    """With a `region` label. One that declares no regions takes those of its `counterpart`.

    What is copied at start-up, as .data is, becomes two rows: its bytes of the file go to the
    region that stores them, and its address space to the one that it runs in.
    """
    firmware = ledger.firmware or Firmware(())
    if counterpart and not firmware.regions:
        firmware = firmware.with_regions(counterpart.regions)
    if not firmware.regions:
        note = _UNDECLARED if ledger.firmware else _NOT_FIRMWARE
        ledger = replace(ledger, notes=(*ledger.notes, note))
    names = [NO_REGION, *(region.name for region in firmware.regions)]
    sections = ledger.labels["section"]
    runs_in, stored_in = np.zeros((2, len(sections.names)), np.int64)
    for placed in firmware.placements:
        own = sections.names.equals(placed.section.encode())
        load_address = placed.address if placed.load_address is None else placed.load_address
        runs_in[own] = names.index(firmware.region_name(placed.address))
        stored_in[own] = names.index(firmware.region_name(load_address))
    runs_in, stored_in = runs_in[sections.codes], stored_in[sections.codes]

    copied = np.flatnonzero(runs_in != stored_in)
    whole = ledger.take(np.append(np.arange(len(runs_in)), copied))
    regions = Labels(np.append(runs_in, stored_in[copied]), Names.of(names)).pooling(NO_REGION)
    return replace(
        whole,
        file=np.append(ledger.file * (runs_in == stored_in), ledger.file[copied]),
        vm=np.append(ledger.vm, np.zeros_like(copied)),
        labels={**whole.labels, "region": regions},
    )
