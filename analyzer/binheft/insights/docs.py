"""Documentation that a binary carries."""

import numpy as np

from binheft.insights.findings import Advice, Survey
from binheft.levers.table import DOC_STRINGS
from binheft.model.savings import Finding, LeftOut

_FIX = (
    "Pass each through a macro that a release build defines as an empty string; then "
    "binheft strings BEFORE AFTER --docs lists those that are still there, and why."
)


def doc_strings(survey: Survey) -> list[Finding]:
    advice = Advice(_FIX, LeftOut.SOURCE, DOC_STRINGS.name, DOC_STRINGS.price)
    rows = np.flatnonzero(survey.strings.doc)
    return survey.of_strings("doc-strings", "Doc strings and other long prose", advice, rows)
