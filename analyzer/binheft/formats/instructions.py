"""The old names of what is now in scanning.py and machines/."""

from types import SimpleNamespace
from typing import Any

from binheft.formats.machines.arm64 import Arm64
from binheft.formats.machines.machine import Window
from binheft.formats.machines.x86_encoding import immediate_length
from binheft.formats.scanning import (
    can_scan,
    code_references,
    data_references,
    references_within,
    relative_words,
    stored_pointers,
)
from binheft.model.arrays import Ints, Records

__all__ = [
    "can_scan", "code_references", "data_references", "immediate_length", "references_within",
    "relative_words", "stored_pointers",
]  # fmt: skip
ARCHITECTURES = ("x86_64", "arm64")


def arm64_offsets(words: Records) -> tuple[Ints, Ints]:
    image: Any = SimpleNamespace()
    offset, distance = Arm64().offsets(Window(image, words.view("u1"), 0, 0))
    return offset // 4, distance
