"""Where compiled helpers and builds of revisions are kept between runs."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def cache_folder(*names: str) -> Path:
    """One that exists and can be written. With a read-only home, it lasts for this run only."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = Path(os.environ.get("BINHEFT_CACHE") or Path(home, "binheft"), *names)
    # RuntimeError: this user has no home.
    with suppress(OSError, RuntimeError):
        folder = chosen.expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    folder = Path(_for_this_run().name, *names).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _for_this_run() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="binheft-cache-")
