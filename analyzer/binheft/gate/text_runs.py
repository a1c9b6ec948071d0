"""Every run of printable ASCII in an image's data, as the `strings` program would find it."""

import numpy as np

from binheft.model.arrays import Ints, among, joined
from binheft.model.image import Image, Ranges
from binheft.model.sections import Class

SHORTEST_RUN = 4
_CHUNK = 1 << 22
_PRINTABLE = among(np.arange(256), [*b"\t\n\r", *range(0x20, 0x7F)])


def printable_runs(image: Image) -> Ranges:
    sections = image.sections
    holds_data = sections.of_class(Class.RODATA, Class.DATA, Class.TLS) & (sections.file_size > 0)
    starts: list[Ints] = []
    sizes: list[Ints] = []
    for section in np.flatnonzero(holds_data).tolist():
        data = image.contents(section)
        open_run = np.zeros(0, np.int64)
        for at in range(0, len(data), _CHUNK):
            chunk = _PRINTABLE[data[at : at + _CHUNK]]
            # A run is closed at the section's end, and otherwise carried into the next chunk.
            closing = np.zeros(int(at + _CHUNK >= len(data)), bool)
            flags = np.concatenate([[len(open_run) > 0], chunk, closing])
            edges = np.append(open_run, np.flatnonzero(flags[1:] != flags[:-1]) + at)
            edges, open_run = np.split(edges, [len(edges) // 2 * 2])
            size = edges[1::2] - edges[::2]
            starts.append(edges[::2][size >= SHORTEST_RUN] + sections.start[section])
            sizes.append(size[size >= SHORTEST_RUN])
    return Ranges(joined(starts), joined(sizes))
