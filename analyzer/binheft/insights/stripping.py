"""What stripping takes from a linked file."""

import numpy as np

from binheft.formats.go import is_go
from binheft.formats.stripping import stripped_size
from binheft.insights.findings import Advice, Survey, finding_of, pulling
from binheft.insights.items import plain_items
from binheft.levers.table import STRIP
from binheft.model.arrays import Ints
from binheft.model.savings import Finding, Item, LeftOut
from binheft.model.sections import Class

_DEBUG_PREFIXES = (
    b".debug", b".zdebug", b".rela.debug", b".rel.debug", b".stab", b".gdb_index", b"__debug",
    b"__DWARF",
)  # fmt: skip
_FIX = "Ship a copy that strip has been run on."


def debug_tables(survey: Survey) -> list[Finding]:
    image = survey.program.image
    sections = image.sections
    if not image.linked:
        return []
    removed = int(sections.file_size.sum()) - stripped_size(image)
    advice = pulling(STRIP, survey.program.toolchain, text=f"{{}} Or {_FIX[0].lower()}{_FIX[1:]}")
    advice = advice or Advice(_FIX, None, STRIP.name, STRIP.price)
    if is_go(image):
        advice = advice._replace(fix='Build with -ldflags="-s -w".')
    if image.firmware:
        advice = advice._replace(left_out=LeftOut.NOT_FLASHED)
    stored = sections.of_class(Class.DEBUG) & (sections.file_size > 0)
    debug = np.flatnonzero(
        stored
        & (sections.name.startswith(*_DEBUG_PREFIXES) | sections.label.startswith(*_DEBUG_PREFIXES))
    )
    size = sections.file_size[debug]

    def labels(shown: Ints) -> list[str]:
        return sections.label.take(debug[shown]).texts()

    items, rest = plain_items(labels, size, survey.top), removed - int(size.sum())
    symbols = [Item("[symbols and their names, and the headers of what is stripped]", rest)]
    vm = int(sections.vm_size[debug].sum())
    in_class = min(rest, int(sections.file_size[stored].sum() - size.sum()))
    return [
        *finding_of(
            "debug-info",
            "Debug information",
            advice,
            items,
            {"debug": removed - rest},
            exact=True,
            vm=vm,
        ),
        *finding_of(
            "symbol-table", "Symbol table", advice, symbols, {"debug": in_class}, exact=True, vm=0
        ),
    ]
