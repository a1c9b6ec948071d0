"""Until api.py imports it from the graph."""

from binheft.graph.program import LinkOptions

__all__ = ["LinkOptions"]
