# ruff: noqa: F405
"""Measure native libraries on disk and in memory. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "BinheftError",
    "check_budgets",
    "compare",
    "compare_memory",
    "compare_revisions",
    "follow_history",
    "init_budgets",
    "measure_memory",
    "run_experiment",
    "save_snapshot",
    "savings",
    "shrink_project",
    "size",
    "strings",
    "update_budgets",
    "used",
    "why",
]

if TYPE_CHECKING:
    from binheft.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command line does not wait for pandas."""
        if name not in __all__:
            raise AttributeError(f"module 'binheft' has no attribute '{name}'")
        import binheft.api

        return getattr(binheft.api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
