"""What version 1 of the format kept in names and notes, as the fields that hold it now."""

import re
from dataclasses import replace

import numpy as np

from binheft.model.arrays import among, distinct
from binheft.model.delivery import Delivery, Omission, Skipped
from binheft.model.image import Kind
from binheft.model.ledger import Labels, Lack, Ledger
from binheft.model.owners import Role
from binheft.model.platforms import Format
from binheft.model.sections import PROGRAM, Class
from binheft.model.snapshot import Artifact, Binary

_NOT_A_BINARY = re.compile(r"(.*) is named like a binary but is not one, and is not counted\.")
_NO_SECTIONS = "The file has no section headers"
_LEAST_UNNAMED_CODE = 32
_ONLY_IR = "holds compiler IR"


def from_version_1(artifact: Artifact) -> Artifact:
    found = filter(None, map(_NOT_A_BINARY.fullmatch, artifact.notes))
    return replace(
        artifact,
        binaries=tuple(map(_binary, artifact.binaries)),
        skipped=tuple(Skipped(match[1], Omission.NOT_A_BINARY) for match in found),
    )


def _binary(binary: Binary) -> Binary:
    ledger = binary.ledger
    # Only a file that has nothing to lose is known to keep its size.
    is_bare = ledger.format != Format.MACHO and not (ledger.classes == Class.DEBUG).any()
    ledger = replace(
        ledger,
        labels={view: _with_roles(labels) for view, labels in ledger.labels.items()},
        delivery=Delivery({ledger.architecture: int(ledger.file.sum())} if is_bare else None),
        lacks=_lacks(ledger, any(own.stripped for own in binary.inventories)),
        account=1,
    )
    inventories = tuple(replace(own, thorough=False) for own in binary.inventories)
    return Binary(binary.member, ledger, inventories)


def _with_roles(labels: Labels) -> Labels:
    names = labels.names
    roles = np.where(names.startswith(b"[") & names.endswith(b"]"), Role.POOL, Role.NAMED)
    roles[names.startswith(b"[string ", b"[function at ") & ~names.equals(b"[string table]")] = (
        Role.NAMELESS
    )
    return replace(labels, roles=roles)


def _lacks(ledger: Ledger, stripped: bool) -> Lack:
    evidence = {
        Lack.SYMBOLS: stripped,
        Lack.LOCAL_SYMBOLS: stripped or _has_lost_names(ledger),
        Lack.MACHINE_CODE: any(_ONLY_IR in note for note in ledger.notes),
        Lack.NESTED_ARCHIVES: ledger.labels["section"].names.equals(b"[nested archive]").any(),
        Lack.SECTIONS: any(note.startswith(_NO_SECTIONS) for note in ledger.notes),
    }
    return Lack(sum(lack.value for lack, holds in evidence.items() if holds))


def _has_lost_names(ledger: Ledger) -> bool:
    """As `has_lost_names` judges an image, from what the rows still tell."""
    sections, symbols = ledger.labels["section"], ledger.labels["symbol"]
    section = sections.names.unique()[0][sections.codes]
    is_symbol, is_unnamed = ledger.kinds == Kind.SYMBOL, ledger.kinds == Kind.UNNAMED
    # Stubs lie in sections with no symbols at all.
    in_code = (ledger.classes == Class.CODE) & among(section, distinct(section[is_symbol]))
    is_function = (ledger.kinds == Kind.FUNCTION) | is_unnamed & (ledger.vm >= _LEAST_UNNAMED_CODE)
    in_data = among(ledger.classes, PROGRAM) & (ledger.classes != Class.CODE)
    has_locals = symbols.scopes is not None and symbols.scopes.lengths.any()
    # A linked module names no data, and its strings may be variables too.
    lost_data = in_data & (
        is_unnamed | (ledger.format == Format.WASM and not is_symbol[in_data].any())
    )
    return bool((in_code & is_function).any() or (lost_data.any() and not has_locals))
