"""The included runtime's build as a command, which takes its flags as any other build does."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from binheft.build.project import BUILD_VARIABLE
from binheft.build.runtime import build_with_flags, usual_flags
from binheft.build.toolchains import find_toolchain
from binheft.build.watcher import split_line
from binheft.levers.toolchain import Flags
from binheft.model.errors import BinheftError


def main(name: str, target: str | None = None) -> None:
    toolchain = find_toolchain(name, target)
    if not toolchain.microsoft:
        toolchain = replace(toolchain, direct_linker=())
    c, cxx, link = (split_line(os.environ.get(f"{kind}FLAGS", "")) for kind in ("C", "CXX", "LD"))
    given = Flags(tuple(c), tuple(link), tuple(word for word in cxx if word not in c))
    flags = usual_flags(toolchain) + Flags(link=toolchain.link_flags) + given
    folder = Path(os.environ[BUILD_VARIABLE])
    try:
        build_with_flags(toolchain, folder, flags, debug=False)
    except BinheftError as error:
        sys.exit(error.detail)
    for log in sorted((folder / "logs").iterdir(), key=os.path.getmtime):
        sys.stdout.buffer.write(log.read_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
