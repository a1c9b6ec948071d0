"""The command lines that compilers record: with -frecord-gcc-switches, or GCC with -g."""

import re
from collections.abc import Iterable

from binheft.model.arrays import Bytes

_COMMAND = rb"(?:GNU [CF]|/clang)[^\0]{1,60}? -[^\0]*"
_LEVEL = rb" (-O(?:[0-3sgz]|fast)?)(?= |$)"
_SEARCHED = 1 << 22


def optimization_level(sections: Iterable[Bytes]) -> str:
    """The level that all the commands in these sections agree on, or empty."""
    commands = {
        found for content in sections for found in re.findall(_COMMAND, content[:_SEARCHED].data)
    }
    levels = {(b"-O0", *re.findall(_LEVEL, command))[-1] for command in commands}
    return levels.pop().decode() if len(levels) == 1 else ""
