"""The members of a tar, plain or compressed, in one pass over its stream."""

import bz2
import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, cast

import zstandard

from binheft.formats.containers import Member
from binheft.formats.magic import Compression, compression_of
from binheft.model.errors import MalformedError

LARGEST_READ = 1 << 20
# tarfile holds an entry's headers in memory, and many times over if they map a sparse file.
_LARGEST_HEADERS = 256 << 10

_DECOMPRESSORS: dict[Compression, Callable[[IO[bytes]], object]] = {
    Compression.GZIP: gzip.open,
    Compression.BZIP2: bz2.open,
    Compression.XZ: lzma.open,
    Compression.ZSTD: lambda stream: zstandard.ZstdDecompressor(
        max_window_size=1 << 31
    ).stream_reader(stream, read_across_frames=True),
}
_FLAWS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


class _Forward:
    """What tarfile needs of a file, over a stream that is only ever read onward."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0
        self.last = b""
        self.allowance = _LARGEST_HEADERS
        """How much more may be read of the headers or contents at hand."""

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise _damaged("its entries overlap")
        while position > self._position and self._take(
            min(position - self._position, LARGEST_READ)
        ):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise _damaged("a header declares an impossible size")
        self.allowance -= size
        return self._take(size)

    def _take(self, size: int) -> bytes:
        try:
            self.last = self._stream.read(size)
        except _FLAWS as error:
            raise MalformedError(f"is compressed, and damaged or truncated: {error}") from error
        self._position += len(self.last)
        return self.last


@contextmanager
def tar_members(open_stream: Callable[[], IO[bytes]]) -> Iterator[Iterator[Member]]:
    """Each can be read only until the next is asked for. A folder comes as a link does."""
    with open_stream() as stream:
        compression = compression_of(stream.read(8))
    with open_stream() as stream:
        plain = cast(IO[bytes], _DECOMPRESSORS[compression](stream)) if compression else stream
        try:
            yield _members(_Forward(plain), bool(compression))
        except tarfile.TarError as error:
            raise _damaged(error) from error


def _members(stream: _Forward, compressed: bool) -> Iterator[Member]:
    try:
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream), encoding="utf-8")
    except (tarfile.ReadError, ValueError, RecursionError) as error:
        # zstd gives nothing of a block that is cut short.
        if compressed and stream.tell():
            raise MalformedError("is compressed, and not a tar; unpack it first") from error
        raise _damaged(error) from error
    while entry := _next(archive, stream):
        if entry.size < 0:
            raise _damaged(f"{entry.name} declares an impossible size")
        stream.allowance = entry.size
        if entry.isreg():
            stored = sum(size for _, size in cast(list[tuple[int, int]], entry.sparse or []))
            yield Member(
                entry.name,
                entry.size,
                None if compressed else stored if entry.issparse() else entry.size,
                cast(Callable[[], IO[bytes]], partial(archive.extractfile, entry)),
            )
        else:
            yield Member(entry.name, 0, 0, io.BytesIO, is_link=True)
    # tarfile takes a header that it cannot read, or none, for the end.
    if stream.last != bytes(tarfile.BLOCKSIZE):
        raise _damaged("it ends too early")
    # A compressed stream has its checksum at the end.
    stream.seek(stream.tell() + LARGEST_READ)


def _next(archive: tarfile.TarFile, stream: _Forward) -> tarfile.TarInfo | None:
    # It would keep every header that it has read.
    vars(archive)["members"].clear()
    stream.allowance = _LARGEST_HEADERS
    try:
        return archive.next()
    except (ValueError, IndexError, RecursionError) as error:
        raise _damaged(error) from error


def _damaged(cause: object) -> MalformedError:
    return MalformedError(f"is a damaged or truncated tar: {cause}")
