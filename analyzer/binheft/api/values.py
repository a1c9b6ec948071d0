"""From a caller's arguments to ours, and from a report to a DataFrame."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from binheft.model.errors import BinheftError
from binheft.model.size import Companions
from binheft.reports.document import Document

File = str | PathLike[str]
Files = File | Sequence[File]
Words = str | Sequence[str]

# pandas copies `attrs` whole into every derived frame, so the long lists stay out.
_IN_THE_ROWS = ("rows", "findings")


def frame_of(page: Document) -> pd.DataFrame:
    frame = pd.DataFrame(list(page.records), columns=None if page.records else list(page.fields))
    described = {"headline": page.headline, **page.data, "notes": page.notes}
    kept = {name: value for name, value in described.items() if name not in _IN_THE_ROWS}
    # Through JSON, so that none of our own types, such as enums, reach the caller.
    frame.attrs = json.loads(json.dumps(kept))
    return frame


def companions_of(debug_file: File | None, map_file: File | None, arch: str | None) -> Companions:
    return Companions(path_of(debug_file), path_of(map_file), arch)


def path_of(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def paths_of(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | PathLike) else [Path(file) for file in files]


def some_paths_of(files: Files) -> list[Path]:
    if not (paths := paths_of(files)):
        raise BinheftError("no file was given")
    return paths


def words_of(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
