"""The folder that `experiment` and `shrink` leave their reports in."""

import re
from pathlib import Path

from binheft.build.source_copy import own_folder
from binheft.model.errors import BinheftError

USUAL_OUT = Path("binheft-out")
REPORTS = {"report.html": "html", "report.md": "markdown", "report.json": "json"}
"""Each with its format."""
_OUR_REPORT = rb'(<title>|<sub>binheft .* )(Experiment on|Shrinking) |"checksums_agree":|"recipe":'


def require_out(out: Path) -> None:
    """`--out .` must not cost the user a report.md of their own."""
    if out.exists() and not out.is_dir():
        raise BinheftError(f"{out}: is a file; --out takes a folder")
    for report in (out / name for name in REPORTS):
        if report.is_file() and not re.search(_OUR_REPORT, report.read_bytes()):
            raise BinheftError(f"{report}: is not a report of ours; give --out another folder")


def make_out(out: Path) -> Path:
    """The usual one is kept out of git, so that the user's checkout shows no change."""
    return (own_folder(out) if out == USUAL_OUT else out).resolve()
