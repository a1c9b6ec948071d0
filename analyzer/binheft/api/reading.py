"""The commands that only read files."""

from pathlib import Path

import pandas as pd

from binheft.api.values import (
    File,
    Files,
    Words,
    companions_of,
    frame_of,
    path_of,
    some_paths_of,
    words_of,
)
from binheft.comparing import compare_files
from binheft.graph.program import LinkOptions
from binheft.insights.savings import find_savings
from binheft.insights.strings import compare_strings, list_strings
from binheft.insights.why import explain
from binheft.ledger.selection import checked_query
from binheft.model.size import Explain, Needs
from binheft.reports.pages.compare import compare_page
from binheft.reports.pages.savings import savings_page
from binheft.reports.pages.size import size_page
from binheft.reports.pages.strings import strings_page
from binheft.reports.pages.why import why_page
from binheft.sizing import measure_size


def size(
    file: File,
    *,
    by: Words = (),
    only: Words = (),
    match: str | None = None,
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
    download: bool = False,
    config: File | None = None,
) -> pd.DataFrame:
    """Where a binary's bytes are: a column for each outer view, then `name`, `file` and `vm`."""
    query = checked_query(words_of(by), words_of(only), match, 0)
    result = measure_size(
        Path(file),
        query,
        companions_of(debug_file, map_file, arch),
        Needs(query.by, Explain.YES),
        download=download,
        config=path_of(config),
    )
    return frame_of(size_page(result, files_only=download and not query.by))


def compare(
    before: File,
    after: File,
    *,
    by: Words = (),
    only: Words = (),
    match: str | None = None,
    debug_files: tuple[File | None, File | None] = (None, None),
    map_files: tuple[File | None, File | None] = (None, None),
    arch: str | None = None,
    causes: bool | None = None,
    download: bool = False,
    config: File | None = None,
) -> pd.DataFrame:
    """The rows that differ between two builds, largest change first."""
    query = checked_query(words_of(by), words_of(only), match, 0)
    old, new = (companions_of(*own, arch) for own in zip(debug_files, map_files, strict=True))
    compared = compare_files(
        Path(before),
        Path(after),
        query,
        Needs(query.by, Explain.YES),
        (old, new),
        causes=causes,
        download=download,
        config=path_of(config),
    )
    return frame_of(compare_page(*compared, files_only=download and not query.by))


def strings(
    file: File,
    after: File | None = None,
    *,
    docs: bool = False,
    source: File | None = None,
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """String literals by size. With `after`, which of them left and why the others stayed."""
    options = (companions_of(debug_file, map_file, arch), docs, path_of(source))
    if after is None:
        return frame_of(strings_page(list_strings(Path(file), *options), 0))
    return frame_of(strings_page(compare_strings(Path(file), Path(after), *options), 0))


def savings(
    files: Files,
    *,
    roots: Words = (),
    whole_archive: bool = False,
    linker: str | None = None,
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """What could be removed from one linked binary or package, or from objects and archives."""
    found = find_savings(
        some_paths_of(files),
        words_of(roots),
        companions_of(debug_file, map_file, arch),
        whole_archive=whole_archive,
        linker=linker,
        top=0,
    )
    return frame_of(savings_page(found, 0))


def why(
    files: Files,
    symbol: str,
    *,
    roots: Words = (),
    whole_archive: bool = False,
    linker: str | None = None,
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """The shortest chain of references that keeps a symbol or string."""
    companions = companions_of(debug_file, map_file, arch)
    options = LinkOptions(words_of(roots), whole_archive, linker)
    return frame_of(why_page(explain(some_paths_of(files), symbol, companions, options, 0), 0))
