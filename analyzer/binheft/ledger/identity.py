"""Giving each symbol and archive member of an image what tells it from others of its name."""

from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import hash_free_names
from binheft.ledger.layers import Attribution
from binheft.model.arrays import Bools, Hashes, Ints, among, ordinals_of, repeated, sum_by
from binheft.model.image import Image
from binheft.model.ledger import Labels
from binheft.model.names import Names, combined_hashes
from binheft.model.owners import Role
from binheft.model.sections import SectionFlag, Sections
from binheft.model.symbols import SymbolFlag, Symbols

ARCHIVE = "[archive]"


def section_labels(sections: Sections, section: Ints) -> Labels:
    made_up = sections.has(SectionFlag.MADE_UP)
    return Labels(section, sections.label, roles=made_up * np.int8(Role.POOL))


def member_labels(image: Image, section: Ints, whole_file: str = ARCHIVE) -> Labels:
    """The member of each of these sections. `whole_file` has those that are in none."""
    members = image.members
    if not len(members):
        return Labels.constant(whole_file, len(section)).pooling(ARCHIVE)
    names = Names.concat([members, Names.of([whole_file])])
    member = np.where(image.sections.member < 0, len(members), image.sections.member)
    codes = member.astype(np.int32)[section]
    return Labels(codes, names, ordinals=ordinals_of(names.hashes())).pooling(ARCHIVE)


def defining_members(image: Image, symbols: Symbols) -> Names | None:
    """The member of each symbol, but for those of which the linker keeps one of many copies."""
    if len(image.members) < 2:
        return None
    copied = symbols.has(SymbolFlag.WEAK)
    rows = np.flatnonzero(symbols.has(SymbolFlag.GLOBAL) & ~copied & (symbols.position >= 0))
    copied[rows] = among(image.sections.index_of(symbols.position[rows]), image.groups.comdat)
    return image.members.take(symbols.member).only(~copied & (symbols.member >= 0))


def symbol_labels(
    ranges: Attribution, symbols: Symbols, scopes: Names, members: Names | None
) -> Labels:
    """`scopes` and `members` have an entry for each of `symbols`."""
    count = len(ranges.names)
    labels = Labels(
        ranges.owner,
        ranges.names,
        scopes.extended(count),
        None if members is None else members.extended(count),
        roles=ranges.roles,
    )
    used = labels.used()
    used = used[used < len(symbols)]
    names, rust = hash_free_names(ranges.names.take(used))
    if members is not None:
        single = members.lengths[used] > 0
    elif scopes.lengths.any():
        # The linker has seen to it that globals differ, and those that it hid, which have sizes.
        maybe_static = symbols.has(SymbolFlag.UNSIZED) & ~symbols.has(SymbolFlag.GLOBAL)
        single = (maybe_static | (scopes.lengths > 0))[used] | rust
    else:
        single = ~symbols.has(SymbolFlag.WEAK)[used] | rust
    return _numbered(labels, ranges, used[single], names.take(single), rust[single])


def _numbered(
    labels: Labels, ranges: Attribution, codes: Ints, names: Names, rust: Bools
) -> Labels:
    """Those of `codes` that are alike in all else count up, in the order of the symbol table."""
    suspects = repeated(names.samples())
    codes, rust = codes[suspects], rust[suspects]
    keys = combined_hashes(names.take(suspects).hashes(), *_homes(labels.owners(codes), rust))
    if rust.any():
        # rustc orders its symbols by their hashes, which differ in each build. Sizes do not.
        size = sum_by(ranges.owner, ranges.size * (ranges.symbol >= 0), len(labels.names))[codes]
        order = np.argsort(-size * rust, kind="stable")
        codes, keys = codes[order], keys[order]
    ordinals = np.zeros(len(labels.names), np.int32)
    ordinals[codes] = ordinals_of(keys)
    return replace(labels, ordinals=ordinals)


def _homes(owners: Labels, rust: Bools) -> list[Hashes]:
    """Rust's files and members are codegen units, whose names are hashes too."""
    return [own.only(~rust).hashes() for own in (owners.scopes, owners.members) if own is not None]
