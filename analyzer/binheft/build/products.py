"""Reading a file that a build made, with the linker map that lies beside it."""

from pathlib import Path
from typing import NamedTuple

from binheft.ledger.analysis import read_ledger
from binheft.model.errors import BinheftError
from binheft.model.ledger import Ledger
from binheft.model.size import Companions, Needs

_STANDARD_NEEDS = Needs()


class Product(NamedTuple):
    ledger: Ledger
    companions: Companions
    notes: tuple[str, ...] = ()


def read_product(path: Path, needs: Needs = _STANDARD_NEEDS) -> Product:
    """The map of libfoo.so is libfoo.so.map or libfoo.map, or named after the file it links to."""
    files = (path, path.resolve())
    maps = [name for f in files for name in (f.with_name(f"{f.name}.map"), f.with_suffix(".map"))]
    notes: tuple[str, ...] = ()
    for map_file in dict.fromkeys(name.resolve() for name in maps if name.is_file()):
        companions = Companions(map_file=map_file)
        try:
            return Product(read_ledger(path, companions, needs), companions)
        except BinheftError as error:
            # We only guessed at the map from its name, and version scripts are called .map too.
            notes += (f"A linker map was not used: {error}",)
    return Product(read_ledger(path, Companions(), needs), Companions(), notes)
