"""Measuring growth within an architecture, so that one which was dropped pays for nothing."""

from dataclasses import replace

from binheft.formats.binary import same_architecture
from binheft.gate.targets import Target
from binheft.ledger.combine import combined, only_slice
from binheft.ledger.pairing import pair_paths
from binheft.model.snapshot import Binary


def in_todays_slices(old: Target, new: Target, notes: list[str]) -> Target:
    """`old`, with each of its fat binaries cut down to the slices that its counterpart has."""
    today = {binary.member: binary for binary in new.artifact.binaries}
    pairs = pair_paths(list(today), [binary.member for binary in old.artifact.binaries])
    binaries = []
    for binary in old.artifact.binaries:
        held = _architectures(binary)
        wanted = _architectures(today[pairs[binary.member]]) if binary.member in pairs else []
        kept = [own for own in held if any(same_architecture(own, other) for other in wanted)]
        if kept and kept != held:
            notes.append(f"{binary.member or new.name} is compared in {', '.join(kept)} only.")
            binary = _only(binary, kept)
        binaries.append(binary)
    if all(own is other for own, other in zip(binaries, old.artifact.binaries, strict=True)):
        return old
    return Target(replace(old.artifact, binaries=tuple(binaries)))


def _architectures(binary: Binary) -> list[str]:
    return [own.architecture for own in binary.inventories if own.architecture]


def _only(binary: Binary, kept: list[str]) -> Binary:
    ledgers = [only_slice(binary.ledger, architecture) for architecture in kept]
    ledger = ledgers[0] if len(ledgers) == 1 else combined(ledgers, binary.ledger.name)
    delivery = replace(ledger.delivery, download=binary.ledger.delivery.download)
    inventories = tuple(own for own in binary.inventories if own.architecture in kept)
    return replace(binary, ledger=replace(ledger, delivery=delivery), inventories=inventories)
