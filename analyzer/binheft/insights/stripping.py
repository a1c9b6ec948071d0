"""What stripping takes from a linked file."""

import numpy as np

from binheft.formats.go import is_go
from binheft.formats.stripping import stripped_size
from binheft.insights.findings import Advice, Survey, finding_of, pulling
from binheft.insights.items import plain_items
from binheft.insights.margins import bounded
from binheft.levers.table import STRIP
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.savings import Finding, Item, LeftOut
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag

_DEBUG_PREFIXES = (
    b".debug", b".zdebug", b".rela.debug", b".rel.debug", b".stab", b".gdb_index", b"__debug",
    b"__DWARF",
)  # fmt: skip
# A word of alignment, and with it a hash of the code signature.
_LAYOUT_MARGINS = {Format.ELF: 8, Format.MACHO: 48}
_BUILD_ID_MARGIN = 1024
"""Unlike strip, lld's flag also takes the section that has a PE's build id, and its header."""
_FIX = "Ship a copy that strip has been run on."


def debug_tables(survey: Survey) -> list[Finding]:
    image = survey.program.image
    sections = image.sections
    if not image.linked:
        return []
    advice = pulling(STRIP, survey.program.toolchain, text=f"{{}} Or {_FIX[0].lower()}{_FIX[1:]}")
    advice = advice or Advice(_FIX, None, STRIP.name, STRIP.price)
    if is_go(image):
        advice = advice._replace(fix='Build with -ldflags="-s -w".')
    if image.firmware:
        advice = advice._replace(left_out=LeftOut.NOT_FLASHED)
    stored = sections.of_class(Class.DEBUG) & (sections.file_size > 0)
    named = sections.name.startswith(*_DEBUG_PREFIXES) | sections.label.startswith(*_DEBUG_PREFIXES)
    debug = np.flatnonzero(stored & named)
    size, vm = int(sections.file_size[debug].sum()), int(sections.vm_size[debug].sum())
    items = plain_items(sections.label.take(debug), sections.file_size[debug], survey.top)
    title = "Debug information"
    findings = finding_of("debug-info", title, advice, items, {"debug": size}, exact=True, vm=vm)

    rest = int(sections.file_size.sum()) - stripped_size(image) - size - _left_by_ld64(image)
    items = [Item("[symbols and their names, and the headers of what is stripped]", rest)]
    classes = {"debug": min(rest, int(sections.file_size[stored].sum()) - size)}
    found = finding_of("symbol-table", "Symbol table", advice, items, classes, exact=True, vm=0)
    has_build_id = len(sections.named(".buildid"))
    margin = _BUILD_ID_MARGIN if has_build_id else _LAYOUT_MARGINS.get(image.format, 0)
    return findings + bounded(found, {"linkers and strip lay the file out differently": margin})


def _left_by_ld64(image: Image) -> int:
    """Its flags leave the exports in the symbol table, each name with an underscore."""
    exports = image.symbols.has(SymbolFlag.EXPORTED) & (image.format == Format.MACHO)
    return int((image.symbols.name.lengths[exports] + 2 + 8 + image.pointer_size).sum())
