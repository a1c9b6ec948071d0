"""The size of one variant, and where it differs from the baseline."""

from dataclasses import dataclass

from binheft.build.exports import Exports, read_exports
from binheft.build.products import read_product
from binheft.build.project import is_shared
from binheft.experiment.plan import Built
from binheft.ledger.analysis import read_ledger
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.views import size_result
from binheft.model.experiment import Artifact, FamilyChange, Place
from binheft.model.ledger import GLOBAL_DATA, Ledger
from binheft.model.size import Companions, Comparison, Needs, Query, SizeRow

_LOADED = ("code", *GLOBAL_DATA, "unwind", "linking")
_ROWS = 5


@dataclass(frozen=True)
class Sized:
    ledger: Ledger
    """Of the first artifact."""
    companions: Companions
    artifacts: tuple[Artifact, ...]
    exports: Exports | None
    libraries: frozenset[str]
    """The static libraries known to be in it."""
    notes: tuple[str, ...]


def measure_size(built: Built) -> Sized:
    linked = built.artifacts[0]
    ledger, companions, notes = read_product(linked)
    libraries = _rows(ledger, "library")
    shares = {row.name: row.vm for row in libraries}
    others = (
        Artifact(
            path,
            read_ledger(path, Companions(), Needs(("section",))).totals(),
            shares.get(path.name),
        )
        for path in built.artifacts[1:]
    )
    return Sized(
        ledger,
        companions,
        (Artifact(linked, ledger.totals()), *others),
        read_exports(linked),
        frozenset(row.name for row in libraries if row.owner.named),
        notes,
    )


def _rows(ledger: Ledger, view: str) -> tuple[SizeRow, ...]:
    return size_result(ledger, Query(by=(view,), only=_LOADED, top=0)).rows


def lost_exports(before: Sized, after: Sized) -> tuple[str, ...]:
    """Of a library's API."""
    if not (before.exports and after.exports and is_shared(before.artifacts[0].path)):
        return ()
    return tuple(sorted(before.exports.api - after.exports.names))


def _places(before: Sized, after: Sized) -> tuple[str, ...]:
    return ("section", "library") if before.libraries or after.libraries else ("section",)


def changed_owners(before: Sized, after: Sized, loaded: bool = True) -> Comparison:
    query = Query(by=(*_places(before, after), "symbol"), only=_LOADED * loaded, top=_ROWS)
    return compare_ledgers(before.ledger, after.ledger, query)


def largest_place(before: Sized, after: Sized) -> Place | None:
    query = Query(by=_places(before, after), only=GLOBAL_DATA, top=0)
    libraries, places = before.libraries | after.libraries, []
    for section in compare_ledgers(before.ledger, after.ledger, query).rows:
        named = [row for row in section.children if row.name in libraries]
        # What a library sheds beyond its section's change is made up again, often by padding.
        low, high = sorted((0, section.delta.vm))
        places += [Place(section.name, r.name, min(max(r.delta.vm, low), high)) for r in named]
        # A section whose change is mostly not from one library is named alone.
        if all(2 * abs(row.delta.vm) <= abs(section.delta.vm) for row in named):
            places.append(Place(section.name, None, section.delta.vm))
    return max(places, key=lambda place: abs(place.delta), default=None)


def changed_families(before: Sized, after: Sized) -> tuple[FamilyChange, ...]:
    old, new = (
        {row.name: row for row in _rows(sized.ledger, "family") if "<>" in row.name}
        for sized in (before, after)
    )

    def figures(name: str) -> tuple[int, int]:
        rows = [(sign, side[name]) for sign, side in ((-1, old), (1, new)) if name in side]
        return (
            sum(sign * (row.count or 0) for sign, row in rows),
            sum(sign * row.vm for sign, row in rows),
        )

    changed = [name for name in sorted(old.keys() | new.keys()) if figures(name)[0]]
    changed.sort(key=lambda name: -abs(figures(name)[1]))
    return tuple(FamilyChange(name, old.get(name), new.get(name)) for name in changed[:_ROWS])
