"""What we know of each architecture's instructions. To add one, subclass Machine and list it."""

from binheft.formats.machines.arm import Arm
from binheft.formats.machines.arm64 import Arm64
from binheft.formats.machines.machine import Machine
from binheft.formats.machines.riscv import RiscV
from binheft.formats.machines.x86 import X86, X86_64
from binheft.model.image import Image
from binheft.model.platforms import Architecture

_MACHINES: dict[Architecture, Machine] = {
    Architecture.X86: X86(),
    Architecture.X86_64: X86_64(),
    Architecture.ARM: Arm(),
    Architecture.ARM64: Arm64(),
    Architecture.RISCV: RiscV(),
}


def machine_of(image: Image) -> Machine:
    return _MACHINES.get(image.architecture.family, Machine())
