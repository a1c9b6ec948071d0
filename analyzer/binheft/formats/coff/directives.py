"""The linker flags that an object carries in its .drectve section."""

import re
from collections.abc import Iterator

_DIRECTIVE = re.compile(rb'(?i)[/-](export|include):(?:"([^"]*)"|([^\s",\0]+))')


def named_symbols(text: bytes, wanted: bytes) -> Iterator[bytes]:
    """The symbols that `/EXPORT:` or `/INCLUDE:` name."""
    for flag, quoted, bare in _DIRECTIVE.findall(text):
        if flag.lower() == wanted:
            # `/EXPORT:public=internal` exports the second under the name of the first.
            yield (quoted or bare).rpartition(b"=")[2]
