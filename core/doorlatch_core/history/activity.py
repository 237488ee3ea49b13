"""Counts passed, approved and stopped calls over time."""

import sqlite3
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from doorlatch_core.history.database import SQLITE_ERRORS
from doorlatch_core.history.index import IndexAccessError, list_parts, open_index
from doorlatch_core.history.reader import open_history

ActivityCategory = Literal["passed", "allowed", "stopped"]
QUARTER_HOUR_SECONDS = 15 * 60  # every time zone's offset is a multiple of this
MAX_UNINDEXED_ENTRIES = 20_000
# A call is decided in exactly one entry: its first, or a later one if it waited for approval.
DECISIONS_QUERY = f"""
SELECT * FROM (
    SELECT CAST(json_extract(body, '$.time') / {QUARTER_HOUR_SECONDS} AS INTEGER) AS quarter, CASE
        WHEN json_extract(body, '$.outcome') IN ('blocked', 'denied', 'timed-out') THEN 'stopped'
        WHEN call IS NULL AND json_extract(body, '$.outcome') = 'withdrawn' THEN 'stopped'
        WHEN call IS NULL AND json_extract(body, '$.outcome') != 'waiting' THEN 'passed'
        WHEN json_extract(body, '$.outcome') = 'running' THEN 'allowed' END AS decision, count(*)
    FROM entries WHERE seq > ? AND seq <= ? AND json_extract(body, '$.via') IS NOT 'preview' GROUP BY 1, 2)
WHERE decision IS NOT NULL AND quarter IS NOT NULL
"""


def count_decisions(history: sqlite3.Connection, after: int, through: int) -> list[tuple[int, ActivityCategory, int]]:
    return history.execute(DECISIONS_QUERY, (after, through)).fetchall()


def count_activity(edges: Sequence[float]) -> list[Counter[ActivityCategory]]:
    """Return the counts for each interval between consecutive `edges`.

    Older calls are missing while more than MAX_UNINDEXED_ENTRIES entries are unindexed.
    """
    with open_history() as history:
        try:
            with open_index() as index:
                parts = list_parts(history.connection, index)
                indexed_numbers = {part.number for part in parts if part.is_indexed}
                stored = index.execute("SELECT * FROM counts WHERE quarter >= ?", (edges[0] // QUARTER_HOUR_SECONDS,))
                rows = [
                    (quarter, category, count) for quarter, part, category, count in stored if part in indexed_numbers
                ]
        except (*SQLITE_ERRORS, IndexAccessError):  # the next update replaces or reports it
            parts, rows = list_parts(history.connection, None), []
        remaining_count = MAX_UNINDEXED_ENTRIES
        for part in parts:
            after = max(part.through, part.last - remaining_count)
            rows += count_decisions(history.connection, after, part.last)
            remaining_count -= part.last - after
    counts: list[Counter[ActivityCategory]] = [Counter() for _span in pairwise(edges)]
    for quarter, category, count in rows:
        if 0 <= (span := bisect_right(edges, quarter * QUARTER_HOUR_SECONDS) - 1) < len(counts):
            counts[span][category] += count
    return counts
