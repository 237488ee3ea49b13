"""Measures elapsed time from recorded timestamps, for retention rules that must not trust the clock.

Ordinary gaps between timestamps count in full. A long gap is either an absence or a clock jump: the first counts as
zero, and the others in part.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise

DAY_SECONDS = 86_400
MIN_TRUSTED_GAP_DAYS = 1.5  # daily use at varying hours
MAX_TRUSTED_GAP_DAYS = 8  # weekly use
HEARTBEAT_INTERVAL_SECONDS = 6 * 3600


def measure_elapsed_days(timestamps: Iterable[float], keep_days: float) -> float:
    """Timestamps are sorted, so a clock that alternates between two dates adds one gap, however often it jumps."""
    max_trusted_gap = min(max(keep_days / 2, MIN_TRUSTED_GAP_DAYS), MAX_TRUSTED_GAP_DAYS)
    gaps = [(later - earlier) / DAY_SECONDS for earlier, later in pairwise(sorted(timestamps))]
    trusted_gaps = [gap for gap in gaps if gap <= max_trusted_gap]
    long_gap_count = len(gaps) - len(trusted_gaps)
    return sum(trusted_gaps) + max(long_gap_count - 1, 0) * min(keep_days / 4, MAX_TRUSTED_GAP_DAYS)


def build_timeline(timestamps: list[float]) -> list[float]:
    """Sorts `timestamps`, given in write order, omitting those after a forward jump that was later reverted.

    Otherwise the time between two runs with the clock ahead would count twice.
    """
    timeline: list[float] = []
    for timestamp in timestamps:
        index = bisect_right(timeline, timestamp)
        is_in_long_gap = index < len(timeline) and timeline[index] - timestamp > MAX_TRUSTED_GAP_DAYS * DAY_SECONDS
        if is_in_long_gap and timestamp >= timestamps[0]:
            del timeline[index:]
        timeline.insert(index, timestamp)
    return timeline
