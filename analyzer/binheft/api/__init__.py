"""The Python API. Each function gives what its command does, as a DataFrame.

The rows are those of the command's CSV, none folded. `attrs` has its `headline` and the rest of
its JSON, such as `totals` and `notes`. What the command refuses raises BinheftError.
"""

from binheft.api.budgets import check_budgets, init_budgets, save_snapshot, update_budgets
from binheft.api.building import compare_revisions, follow_history, run_experiment, shrink_project
from binheft.api.reading import compare, savings, size, strings, why
from binheft.api.running import compare_memory, measure_memory, used
from binheft.model.errors import BinheftError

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
