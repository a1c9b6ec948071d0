"""Medians, intervals, and whether a difference is more than noise."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from binheft.model.memory import (
    RESIDENT_METRICS,
    SMALLEST_RESIDENT_CHANGE,
    TIME_METRICS,
    TIME_RESOLUTION,
    Metric,
    MetricChange,
)

_SMALLEST_TIME_CHANGE = 0.01
_NORMAL_999 = statistics.NormalDist().inv_cdf(0.9995)
# Student's t at 99.9%, two-sided, by runs a side. Ranks reach that confidence from eleven runs.
_STUDENT_999 = {2: 31.6, 3: 8.61, 4: 5.96, 5: 5.05, 6: 4.59, 7: 4.32, 8: 4.15, 9: 4.02, 10: 3.93}


def summarize(samples: Sequence[float]) -> Metric:
    """The median is always a value that was seen, so bytes stay whole and a run can show it."""
    ordered, count = sorted(samples), len(samples)
    outside, ways = 0, 1 + count
    # The median lies below the k-th value as often as a coin shows under k heads.
    while ways * 40 <= 2**count:
        outside += 1
        ways += math.comb(count, outside + 1)
    median = statistics.median_low(ordered)
    return Metric(median, ordered[outside], ordered[-1 - outside], tuple(samples))


def judge(name: str, before: Metric, after: Metric) -> MetricChange:
    """Whether the metric called `name` changed, from runs that were interleaved."""
    delta = after.median - before.median
    timed = name in TIME_METRICS
    if timed:
        floor = _SMALLEST_TIME_CHANGE * before.median
    else:
        floor = SMALLEST_RESIDENT_CHANGE if name in RESIDENT_METRICS else 0
    if min(len(before.samples), len(after.samples)) < 2:
        changed = not timed and abs(delta) > floor
        return MetricChange(before.median, after.median, changed, None, None, not timed)
    low, high = _interval_of_change(before.samples, after.samples)
    changed = (delta > floor and low > 0) or (delta < -floor and high < 0)
    hidden = max(-low, high) > max(floor, TIME_RESOLUTION * before.median)
    if not timed:
        low, high = math.floor(low), math.ceil(high)
    return MetricChange(before.median, after.median, changed, low, high, changed or not hidden)


def _interval_of_change(before: Sequence[float], after: Sequence[float]) -> tuple[float, float]:
    count = min(len(before), len(after))
    first, second = np.array(before[:count], float), np.array(after[:count], float)
    if count in _STUDENT_999:
        error = math.sqrt((first.var(ddof=1) + second.var(ddof=1)) / count)
        middle, reach = float((second - first).mean()), _STUDENT_999[count] * error
        return middle - reach, middle + reach
    # Wilcoxon's signed-rank interval. Pairing the runs of a round cancels the machine's drift.
    differences = second - first
    left, right = np.triu_indices(count)
    averages = np.sort(differences[left] + differences[right]) / 2
    deviation = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    outside = max(0, math.floor(len(averages) / 2 - _NORMAL_999 * deviation - 0.5))
    return float(averages[outside]), float(averages[-1 - outside])
