"""The old name of machines/x86_encoding.py."""

from binheft.formats.machines.x86_encoding import operands_at

__all__ = ["operands_at"]
