"""What a linked ELF file carries for its loader, and need not."""

import re

import numpy as np

from binheft.graph.edges import between
from binheft.insights.findings import WORTH_A_FINDING, Advice, Survey, finding_of, pulling
from binheft.insights.items import atom_items, plain_items
from binheft.levers.table import BIND_SYMBOLIC, PACK_RELOCATIONS
from binheft.levers.toolchain import Linker
from binheft.model.arrays import NOWHERE, Ints, distinct, factorize, filled
from binheft.model.image import Image, Kind
from binheft.model.platforms import Architecture
from binheft.model.savings import Finding, Item, LeftOut, Step
from binheft.model.sections import SectionFlag

_PACKED_BY_GNU_LD = (Architecture.X86, Architecture.X86_64, Architecture.PPC64)
"""Since version 2.38. For other machines it came years later, or not at all."""
_GCC_VERSION, _LLD_VERSION = re.compile(r"GCC: \([^)]*\) (\d+)"), re.compile(r"LLD (\d+)")
_FIRST_GCC, _FIRST_LLD = 11, 15
_PACKING_ENTRIES, _PACKING_VERSION = 3, 34
"""What packing adds: entries of .dynamic, and the bytes that ask for a loader which knows it."""


def packable_relocations(survey: Survey) -> list[Finding]:
    program, image = survey.program, survey.program.image
    relative, word = image.relative_relocations, image.pointer_size
    stays = ~np.append(survey.leaving, False)[program.atoms.at(relative.position)]
    addresses = image.sections.address_of(relative.position[stays])
    saved = int(relative.size[stays].sum()) - word * packed_words(addresses, word)
    saved -= _PACKING_ENTRIES * 2 * word + _PACKING_VERSION
    if saved < WORTH_A_FINDING:
        return []
    advice = pulling(PACK_RELOCATIONS, program.toolchain)
    if not _can_pack(image, program.toolchain.linker):
        text = "{} That takes lld 15, mold, or a GNU ld that has it for this machine."
        advice = pulling(PACK_RELOCATIONS, program.toolchain, LeftOut.TOOLCHAIN, text)
    items = [Item("[relative relocations, less their packed form]", saved, count=len(addresses))]
    title = "Relocations that could be packed"
    return finding_of("packable-relocations", title, advice, items, {"linking": saved})


def _can_pack(image: Image, linker: Linker) -> bool:
    """GNU ld does not sign a file, so the age of the compiler stands for its own."""
    if linker == Linker.BFD:
        newest = max(map(int, _GCC_VERSION.findall(image.compiler)), default=_FIRST_GCC)
        return image.architecture in _PACKED_BY_GNU_LD and newest >= _FIRST_GCC
    return all(int(version) >= _FIRST_LLD for version in _LLD_VERSION.findall(image.compiler))


def packed_words(addresses: Ints, word: int) -> int:
    """About how many words RELR takes: an address opens a run, and a bitmap covers what follows."""
    bitmaps = distinct(addresses // (word * (8 * word - 1)))
    return len(bitmaps) + int(np.count_nonzero(np.diff(bitmaps, prepend=-2) > 1))


def calls_to_itself(survey: Survey) -> list[Finding]:
    """Each function that it calls through the PLT costs a stub, a slot and a relocation."""
    program, atoms, image = survey.program, survey.program.atoms, survey.program.image
    if not image.linked:
        return []
    is_stub = image.sections.has(SectionFlag.STUBS)[atoms.section] & atoms.named & ~survey.leaving
    # A slot that names no symbol is filled in by a resolver, whatever the binding.
    bound = between(atoms, image.pointers.take(image.pointers.symbol >= 0)).real()
    bound = bound.take(atoms.is_code[bound.target] & ~program.plumbing[bound.target])
    meant = filled(len(atoms), NOWHERE)
    meant[bound.source] = bound.target
    known = program.edges[Step.REFERENCE]
    calls = known.take(is_stub[known.source] & (meant[known.target] >= 0))
    stub, slot = calls.take(factorize(calls.target)[1])
    slots = np.zeros(len(atoms), bool)
    slots[slot] = True
    relocation = survey.entries_of(slots, Kind.RELOCATION).sum() // max(len(slot), 1)
    code, linking = atoms.room[stub], filled(len(slot), image.pointer_size + relocation)
    if (code + linking).sum() < WORTH_A_FINDING:
        return []
    title = "PLT stubs by which it calls its own functions"
    advice = pulling(BIND_SYMBOLIC, program.toolchain, LeftOut.BEHAVIOUR)
    items = atom_items(program, meant[slot], code + linking, survey.top)
    classes = {"code": int(code.sum()), "linking": int(linking.sum())}
    return finding_of("calls-to-itself", title, advice, items, classes)


def leftovers(survey: Survey) -> list[Finding]:
    sections = survey.program.image.sections
    rows = np.flatnonzero(sections.has(SectionFlag.LEFTOVER))
    advice = Advice(
        "Set the run path, soname and needed libraries when you link, or make all the changes in "
        "one run of patchelf: each run leaves the tables that it replaces in the file.",
        LeftOut.TOOLCHAIN,
    )
    size = sections.file_size[rows]
    items = plain_items(sections.label.take(rows), size, survey.top)
    title, vm = "Tables that patchelf left behind", int(sections.vm_size[rows].sum())
    return finding_of("patchelf-leftovers", title, advice, items, {"other": int(size.sum())}, vm=vm)
