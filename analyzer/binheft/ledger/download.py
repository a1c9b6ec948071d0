"""What files cost to download, where no package records it, and in two packages."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from binheft.formats.containers import shared_out
from binheft.formats.magic import HEAD_SIZE, package_type
from binheft.ledger.pairing import pair_paths
from binheft.model.delivery import Download, Entry
from binheft.model.errors import BinheftError

_CHUNK = 1 << 20


def deflated(path: Path) -> Download:
    """Of a file on its own."""
    return deflated_files([(path.name, path)])


def deflated_files(files: Iterable[tuple[str, Path]]) -> Download:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        entries = tuple(pool.map(lambda named: _entry(*named), files))
    return Download(sum(entry.compressed for entry in entries), entries, is_package=False)


def _entry(name: str, file: Path) -> Entry:
    """As a zip would hold it at the default level. A package is downloaded as it is."""
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    size = compressed = checksum = 0
    try:
        with file.open("rb") as stream:
            as_it_is = package_type(stream.peek(HEAD_SIZE)[:HEAD_SIZE]) is not None
            for chunk in iter(partial(stream.read, _CHUNK), b""):
                size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
                compressed += 0 if as_it_is else len(compressor.compress(chunk))
    except OSError as error:
        raise BinheftError(f"{file}: {error.strerror}") from error
    return Entry(name, size, size if as_it_is else compressed + len(compressor.flush()), checksum)


def paired_downloads(before: Download, after: Download) -> tuple[Download, Download]:
    """Both, in which a file has its later name, and one estimate if it has not changed."""
    later = _counterparts(before, after)
    # A share of one stream moves with the other files, though the file does not.
    steady = {
        new.path: min(old.compressed, new.compressed)
        for old, new in later.items()
        if old.estimated and new.estimated and _contents(old) == _contents(new)
    }
    renamed = tuple(entry._replace(path=later.get(entry, entry).path) for entry in before.entries)
    return _with_shares(replace(before, entries=renamed), steady), _with_shares(after, steady)


def _counterparts(before: Download, after: Download) -> dict[Entry, Entry]:
    """By path, and then by contents for a file that has moved."""
    if len(before.entries) == len(after.entries) == 1 and not after.is_package:
        return {before.entries[0]: after.entries[0]}
    old, new = ({entry.path: entry for entry in own.entries} for own in (before, after))
    later = {old.pop(first): new.pop(last) for last, first in pair_paths([*old], [*new]).items()}
    moved = {_contents(entry): entry for entry in new.values()}
    return later | {
        own: moved.pop(_contents(own)) for own in old.values() if _contents(own) in moved
    }


def _contents(entry: Entry) -> tuple[int, int]:
    return entry.unpacked, entry.checksum


def _with_shares(download: Download, shares: dict[str, int]) -> Download:
    """What these files give up goes to the other estimates, or else to the headers."""
    sizes = [min(shares.get(own.path, own.compressed), own.compressed) for own in download.entries]
    freed = download.size - download.overhead - sum(sizes)
    others = [
        own.compressed * (own.estimated and own.path not in shares) for own in download.entries
    ]
    gains = zip(download.entries, sizes, shared_out(freed, others).tolist(), strict=True)
    entries = tuple(entry._replace(compressed=size + gain) for entry, size, gain in gains)
    return replace(download, entries=entries)
