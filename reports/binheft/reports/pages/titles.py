"""What each metric is called on a page that has both sizes and memory."""

from binheft.reports.pages import breakdown, memory

TITLES = {
    **breakdown.METRIC_TITLES,
    "file": "File size",
    "exports": "Exported symbols",
    **memory.METRIC_TITLES,
}
