"""The ledger of a large archive, a few members at a time.

No member's bytes are charged to another's symbols, so each batch can be read, summed by owner and
let go. Memory then follows the number of names, and not that of sections and relocations.
"""

from dataclasses import replace
from pathlib import Path

from binheft.files import release
from binheft.formats.binary import archive_batches, reading
from binheft.ledger.analysis import analysis_of
from binheft.ledger.combine import combined, condensed, only_asked
from binheft.ledger.demangle import hash_free_names
from binheft.ledger.sections import by_section
from binheft.model.ledger import Ledger
from binheft.model.size import SYMBOL_VIEWS, Companions, Explain, Needs

_FROM_SECTIONS = ("section", "class", "segment", "member", "slice", "binary", "gpu")
# A smaller archive is read whole, also to find the share of it that is explained.
_SMALLEST = {Explain.NO: 4 << 20, Explain.IF_QUICK: 4 << 20, Explain.YES: 32 << 20}
_MSVC = "MSVC build "


def batched_ledger(path: Path, companions: Companions, needs: Needs) -> Ledger | None:
    """None for what must be read whole, or may as well be."""
    with_names = any(view in SYMBOL_VIEWS for view in needs.views)
    # Units and the like take their names from what all the members have in common.
    fits = set(needs.views) <= {*_FROM_SECTIONS, *SYMBOL_VIEWS}
    if not fits or needs.keep or companions != Companions():
        return None
    ledgers = []
    with reading(path):
        for image in archive_batches(path, _SMALLEST[Explain.NO if with_names else needs.explain]):
            if with_names:
                analysis = analysis_of(path, image, companions, False, needs.views)
                ledger = replace(analysis, for_ledger_only=True).ledger
                del analysis
            else:
                ledger = by_section(path, image, needs.views)[1]
            ledger = condensed(only_asked(ledger, needs.views))
            release(image.data)
            # A note lists members, and Rust's namesakes are numbered across them.
            if ledger.notes or (
                with_names and hash_free_names(ledger.labels["symbol"].names)[1].any()
            ):
                return None
            ledgers.append(ledger)
    if len({(ledger.format, ledger.architecture) for ledger in ledgers}) != 1:
        return None
    return replace(combined(ledgers, path.name), compiler=_compilers(ledgers))


def _compilers(ledgers: list[Ledger]) -> str:
    """As the whole archive gives them: in order, and of MSVC's builds the latest."""
    names = {name for ledger in ledgers for name in ledger.compiler.split("; ") if name}
    builds = sorted((name for name in names if name.startswith(_MSVC)), key=lambda n: (len(n), n))
    return "; ".join(sorted(names - set(builds[:-1])))
