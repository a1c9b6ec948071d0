"""What each CUDA architecture costs, and the kernels that are there twice."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from binheft.formats.containers import Container
from binheft.formats.cuda import gpu_containers
from binheft.insights.findings import Advice, finding_of
from binheft.ledger.demangle import display_name
from binheft.ledger.gpu import entries_of, gpu_code
from binheft.model.image import Image
from binheft.model.names import to_text
from binheft.model.owners import Owner
from binheft.model.savings import Finding, Item, LeftOut
from binheft.model.units import format_size

_WINDOW = 1 << zlib.MAX_WBITS
_PIECE = 256 << 10
# Past this much of one architecture, only pieces of it are deflated.
_MOST_DEFLATED = 8 << 20


def gpu_findings(image: Image) -> list[Finding]:
    containers = gpu_containers(image)
    if not any(container.members for container in containers):
        return []
    return _architectures(image, containers) + _repeated_kernels(containers)


def _architectures(image: Image, containers: list[Container]) -> list[Finding]:
    pieces: dict[str, list[range]] = defaultdict(list)
    for container in containers:
        for member, offset, size in zip(container.members, *entries_of(container), strict=True):
            pieces[member.name] += _pieces(int(offset), int(offset + size))
    codes = [code for code in gpu_code(image) if code.name in pieces]
    items = [
        Item(
            code.name,
            round(code.stored * _deflation(image, pieces[code.name])),
            f"{format_size(code.stored)} in the file",
            code.entries,
        )
        for code in codes
    ]
    advice = Advice(
        "Build only for the GPUs that you support (CMAKE_CUDA_ARCHITECTURES, or nvcc's "
        "-gencode). Plain sm_XY code also runs on later minor versions of X, and PTX is "
        "needed only for the newest architecture.",
        LeftOut.PART,
        price="A GPU that has no code of its own compiles the PTX at start-up, or cannot run.",
    )
    title = "GPU code, and what each architecture adds to the download"
    stored = sum(code.stored for code in codes)
    return finding_of("gpu-architectures", title, advice, items, {}, file=stored, vm=stored)


def _pieces(start: int, end: int) -> Iterator[range]:
    return (range(at, min(at + _PIECE, end)) for at in range(start, end, _PIECE))


def _deflation(image: Image, pieces: list[range]) -> float:
    """The share that is left of these bytes in a zip, where each follows what is before it."""
    sample, view = pieces[:: 1 + sum(map(len, pieces)) // _MOST_DEFLATED], image.data.data
    deflated = 0
    for piece in sample:
        before = view[max(0, piece.start - _WINDOW) : piece.start]
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=before)
        deflated += len(compressor.compress(view[piece.start : piece.stop]) + compressor.flush())
    return deflated / sum(map(len, sample))


def _repeated_kernels(containers: list[Container]) -> list[Finding]:
    from binheft.formats.cuda_kernels import kernels_in

    seen, wasted, mangled = Counter[tuple[str, str, int]](), Counter[str](), {}
    exact = True
    for container in containers:
        for member, kernels in zip(container.members, kernels_in(container), strict=True):
            for kernel in kernels or ():
                # A kernel in an anonymous namespace is mangled differently in each file.
                name = display_name(kernel.name)
                if seen[name, member.name, kernel.checksum]:
                    wasted[name] += kernel.size
                    mangled[name] = to_text(kernel.name)
                    exact &= member.size == member.stored
                seen[name, member.name, kernel.checksum] += 1
    copies = Counter[str]()
    for (name, _, _), count in seen.items():
        copies[name] = max(copies[name], count)
    items = [
        Item(name, size, count=copies[name], owner=Owner(name, symbol=mangled[name]))
        for name, size in wasted.most_common()
    ]
    advice = Advice(
        "Each .cu file that uses a template or static kernel gets a copy, and the host linker "
        "cannot merge them. Launch it from one file, through a plain function."
    )
    title, classes = "GPU kernels that are there more than once", {"rodata": wasted.total()}
    return finding_of("duplicate-kernels", title, advice, items, classes, exact=exact)
