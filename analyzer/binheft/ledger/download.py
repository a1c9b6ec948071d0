"""What files cost to download, where no package records it, and in two packages."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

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


def paired_downloads(before: Download, after: Download) -> Download:
    """`before`, in which a file has its counterpart's name, and its estimate if it is the same."""
    pairs = pair_paths([own.path for own in before.entries], [own.path for own in after.entries])
    later = {pairs[own.path]: own for own in after.entries if own.path in pairs}
    if len(before.entries) == len(after.entries) == 1 and not after.is_package:
        later = {before.entries[0].path: after.entries[0]}
    entries = []
    for entry in before.entries:
        other = later.get(entry.path, entry)
        is_same = (entry.unpacked, entry.checksum) == (other.unpacked, other.checksum)
        # Its share of a stream moves with the other files, though it does not.
        is_noise = is_same and entry.estimated and other.estimated
        entries.append(other if is_noise else entry._replace(path=other.path))
    return replace(before, entries=tuple(entries))
