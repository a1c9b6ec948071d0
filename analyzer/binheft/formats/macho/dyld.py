"""What lief reads for us: the opcode streams of LC_DYLD_INFO, and the export trie.

Importing lief takes longer than reading most images, so it is asked only when it must be.
"""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from binheft.formats.macho.commands import Commands
from binheft.formats.macho.fixups import Fixups
from binheft.model.arrays import NOWHERE, Bytes, Ints, as_signed, ints
from binheft.model.errors import MalformedError
from binheft.model.names import Names

if TYPE_CHECKING:
    import lief


def read_opcodes(data: Bytes, commands: Commands) -> Fixups:
    """Rebases and binds. A rebase's target is the address that the file holds in its place."""
    binary = _parse(data, commands, fixups=True)
    bound = {bind.address: bind.symbol.name for bind in binary.bindings if bind.symbol}
    # A lazy or weak pointer is rebased first, but what counts is where it is bound.
    rebased = {relocation.address for relocation in binary.relocations} - bound.keys()
    source = ints([as_signed(address) for address in [*sorted(rebased), *bound]])
    imported = ints([NOWHERE] * len(rebased) + list(range(len(bound))))
    return Fixups(source, source * 0 + NOWHERE, imported, Names.of(bound.values()))


def read_export_trie(data: Bytes, commands: Commands) -> tuple[Names, Ints]:
    """Each export's name, and its offset from the header, or 0 if it is a plain number."""
    import lief

    binary = _parse(data, commands, fixups=False)
    absolute = lief.MachO.ExportInfo.KIND.ABSOLUTE_KIND
    exports = [
        (symbol.name, 0 if info.kind == absolute else info.address)
        for symbol in binary.symbols
        if (info := symbol.export_info)
    ]
    return Names.of(name for name, _ in exports), ints([as_signed(offset) for _, offset in exports])


def _parse(data: Bytes, commands: Commands, fixups: bool) -> lief.MachO.Binary:
    import lief

    lief.logging.disable()
    lief.disable_leak_warning()
    config = lief.MachO.ParserConfig()
    config.parse_dyld_rebases = config.parse_dyld_bindings = fixups
    config.parse_dyld_exports = not fixups
    content = io.BytesIO(data[commands.start :][: commands.size].tobytes())
    parsed = lief.MachO.parse(content, config)
    binary = parsed.at(0) if parsed else None
    if binary is None:
        raise MalformedError("damaged: the tables for dyld cannot be read")
    return binary
