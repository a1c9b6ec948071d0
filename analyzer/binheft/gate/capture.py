"""Measuring a binary or a package into what a snapshot holds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from binheft.formats.binary import open_binary, reading
from binheft.gate.inventory import inventory_of
from binheft.ledger.analysis import Analysis, analysis_of, whole_ledger
from binheft.ledger.download import deflated
from binheft.ledger.load import as_member, is_package, refuse_companions
from binheft.ledger.packages import opened_package
from binheft.model.delivery import Download
from binheft.model.size import CAUSE_LABELS, Companions
from binheft.model.snapshot import Artifact, Binary

_VIEWS = (*CAUSE_LABELS, "gpu")


def capture(
    path: Path,
    name: str,
    companions: Companions,
    with_strings: bool = True,
    with_download: bool = False,
    keep: Callable[[Analysis], None] | None = None,
) -> Artifact:
    """`with_download` asks for that of a bare binary or a folder too.

    `keep` is given the Analysis of each slice of a bare binary.
    """
    if not is_package(path):
        binary = _binary(path, "", companions, with_strings, keep)
        return Artifact(name, (_with(binary, deflated(path)) if with_download else binary,))
    refuse_companions(path, companions, "a package")
    with opened_package(path, companions.arch, with_download) as package:
        binaries = package.each(partial(_binary, companions=companions, with_strings=with_strings))
    for entry in package.download.entries if package.download else ():
        if entry.path in binaries:
            own = Download(entry.compressed, (entry,), is_package=False)
            binaries[entry.path] = _with(binaries[entry.path], own)
    return Artifact(
        name,
        tuple(binaries.values()),
        package.notes,
        download=package.download,
        skipped=package.skipped,
    )


def _binary(
    path: Path,
    member: str,
    companions: Companions,
    with_strings: bool,
    keep: Callable[[Analysis], None] | None = None,
) -> Binary:
    opened = open_binary(path, companions.arch)
    slices = [analysis_of(path, image, companions, views=_VIEWS) for image in opened.images]
    if keep:
        for analysis in slices:
            keep(analysis)
    with reading(path):
        ledger = whole_ledger(path, opened, [own.ledger for own in slices])
        inventories = tuple(inventory_of(own, with_strings) for own in slices)
    return Binary(member, as_member(ledger, path, member) if member else ledger, inventories)


def _with(binary: Binary, download: Download) -> Binary:
    delivery = replace(binary.ledger.delivery, download=download)
    return replace(binary, ledger=replace(binary.ledger, delivery=delivery))
