"""Limits, as they are typed in a config or a flag."""

import math
import re
from fractions import Fraction

from binheft.model.errors import BinheftError
from binheft.model.gate import COUNT_METRICS, FIRMWARE_METRICS, Amount, is_growth
from binheft.model.units import parse_size

_LONGEST_AMOUNT = 40


def parse_limit(limit: str, metric: str, typed: object, has_capacity: bool = False) -> Amount:
    amount = parse_amount(typed, counted=metric in COUNT_METRICS)
    has_capacity |= metric in FIRMWARE_METRICS or metric.startswith("region:")
    if isinstance(amount, Fraction) and not is_growth(limit) and not has_capacity:
        raise BinheftError(
            f"'{typed}' is a percentage, which only {limit}_growth can take, or a budget that "
            "has a 'capacity'"
        )
    return amount


def parse_bytes(typed: object) -> int:
    amount = parse_amount(typed)
    if isinstance(amount, Fraction):
        raise BinheftError(f"'{typed}' is a percentage; give a size, such as 64k")
    return amount


def parse_amount(typed: object, counted: bool = False) -> Amount:
    """A size, a count or a percentage."""
    if isinstance(typed, float):
        # `max = 85.000` may mean thousands, and `max_growth = 0.02` a share.
        raise BinheftError(f'{typed} is ambiguous: give a unit, in quotes, as in "1.5 MiB" or "2%"')
    if type(typed) not in (int, str):
        raise BinheftError('must be a number, or a size in quotes such as "85 KiB"')
    text = str(typed).strip()
    if len(text) > _LONGEST_AMOUNT:
        raise BinheftError(f"'{text[:_LONGEST_AMOUNT]}...' is too long for a size")
    if text.startswith("-"):
        raise BinheftError(f"'{typed}' is negative; a limit is 0 or more")
    if text.endswith("%"):
        number = text[:-1].strip()
        if not re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)", number, re.ASCII):
            raise BinheftError(f"'{typed}' is not a percentage: write it like 2% or 0.5%")
        return Fraction(number) / 100
    if counted and not re.fullmatch(r"\+?[\d,_]+", text):
        raise BinheftError(f"'{typed}' is not a whole number, and this metric is a count")
    return parse_size(text)


def resolved(amount: Amount, whole: int) -> int:
    return math.floor(amount * whole) if isinstance(amount, Fraction) else amount


def with_headroom(value: int, metric: str, headroom: Amount) -> int:
    """A limit for today's figure: a whole number of KiB, where that adds little."""
    if metric in COUNT_METRICS:
        return value + (resolved(headroom, value) if isinstance(headroom, Fraction) else 0)
    limit = value + resolved(headroom, value)
    return -(-limit // 1024) * 1024 if headroom and limit >= 8192 else limit


def written(amount: int, metric: str) -> int | str:
    """The limit as a config's value, losing no byte."""
    for unit, size in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if amount and amount % size == 0 and metric not in COUNT_METRICS:
            return f"{amount // size} {unit}"
    return amount
