"""Advice whose effect the file alone does not tell."""

from pathlib import PurePosixPath

from binheft.formats.go import is_go
from binheft.graph.program import Program
from binheft.levers.table import LTO, OPTIMIZE_SIZE
from binheft.model.image import Image
from binheft.model.savings import Hint

_FOR_SIZE = ("-Os", "-Oz", "/O1")
_NEWLIB, _NANO = (b"_vfprintf_r", b"_svfprintf_r", b"_vfiprintf_r"), b"_printf_i"
_ANDROID_PAGE = 16 << 10
_ANDROID_ABIS = ("arm64-v8a", "x86_64")
_ANDROID_FOLDERS = ("jni", "lib")


def hints_for(program: Program, place: str = "") -> list[Hint]:
    """`place` is the file's path within its package."""
    image, hints = program.image, []
    if _is_for_android(image, place) and 0 < (image.load_alignment or 0) < _ANDROID_PAGE:
        hints.append(
            Hint(
                "page-alignment",
                f"Aligned to {(image.load_alignment or 0) >> 10} KB, where Android wants 16 KB",
                "Link with -Wl,-z,max-page-size=16384, or it will not load on a device that has "
                "pages of 16 KB.",
            )
        )
    names = program.symbols.name
    if image.firmware and names.equals(*_NEWLIB).any() and not names.equals(_NANO).any():
        nano = "Link with --specs=nano.specs, and with -u _printf_float if it must print floats."
        hints.append(Hint("newlib-nano", "Has the full printf of newlib", nano))
    if not program.atoms.is_code.any() or is_go(image):
        return hints
    level = image.optimization
    # Firmware is as a rule built for size, and the level of its C library hides its own.
    is_small = level in _FOR_SIZE or (image.firmware and not level)
    if not is_small and (fix := OPTIMIZE_SIZE.advice(program.toolchain)):
        title = (
            f"Records {level}, not a level for size" if level else "May not be optimised for size"
        )
        hints.append(
            Hint("optimization", title, f"{fix} {OPTIMIZE_SIZE.price}", OPTIMIZE_SIZE.name)
        )
    if fix := LTO.advice(program.toolchain):
        hints.append(Hint("lto", "May not be optimised at link time", fix, LTO.name))
    return hints


def _is_for_android(image: Image, place: str) -> bool:
    """Only 64-bit devices have the larger pages."""
    folder = PurePosixPath(place).parent
    packaged = folder.name in _ANDROID_ABIS and folder.parent.name in _ANDROID_FOLDERS
    return image.pointer_size == 8 and (
        packaged or bool(len(image.sections.named(".note.android.ident")))
    )
