"""Sizes as people type and read them."""

import re

from binheft.model.errors import BinheftError

_TYPED_SIZE = (
    r"(?a)\+?\s*(?P<number>\d+(?:_\d+)*(?:\.\d*)?|\.\d+|[1-9]\d{0,2}(?:,\d{3})+)\s*"
    r"(?:(?P<prefix>[kmgt])(?P<unit>ib|i|b)?|b|bytes?)?"
)


def parse_size(typed: str) -> int:
    """Bytes. `85k` and `85 KiB` are powers of 1024, `85 KB` of 1000, in any letter case."""
    from decimal import Decimal

    text = " ".join(typed.lower().split())
    if re.fullmatch(r"0x[0-9a-f]+", text):
        return int(text, 16)
    match = re.fullmatch(_TYPED_SIZE, text)
    prefix = match["prefix"] if match else None
    # `1,500 KB` is a thousand times larger in some countries than in others.
    if re.fullmatch(r"\d+,\d+ ?[kmgt].*", text):
        raise BinheftError(f"size '{typed}' is ambiguous: write decimals with a point, no commas")
    if match is None:
        raise BinheftError(f"'{typed}' is not a size: write it like 4096, 85k, 85 KiB or 1.2 MB")
    number = Decimal(match["number"].replace(",", ""))
    if not prefix:
        if "." in text:
            raise BinheftError(f"size '{typed}' is a fraction of a byte: add a unit, such as KiB")
        return int(number)
    base = 1000 if match["unit"] == "b" else 1024
    return int(number * base ** ("kmgt".index(prefix) + 1))


def format_size(size: float, signed: bool = False) -> str:
    """Three significant digits in powers of 1024: `96.0 KiB`."""
    sign = "-" if size < 0 else "+" if signed and size > 0 else ""
    value = float(abs(size))
    if value < 1024:
        return f"{sign}{value:.0f} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):
        value /= 1024
        if value < 1023.5 or unit == "TiB":
            break
    decimals = 2 if value < 9.995 else 1 if value < 99.95 else 0
    return f"{sign}{value:.{decimals}f} {unit}"
