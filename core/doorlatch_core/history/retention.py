"""Decide which entries have expired, without trusting the clock.

A timestamp alone is not evidence: the clock may be wrong now, or may have been wrong when the entry was written. An
entry expires only when the timestamps of the entries after it also span `keep_days` (see `base.timeline`).
"""

import sqlite3
from bisect import bisect_left

from doorlatch_core.base.timeline import DAY_SECONDS, HEARTBEAT_INTERVAL_SECONDS, build_timeline, measure_elapsed_days
from doorlatch_core.history.database import ChainPosition

TIME_EXPRESSION = "json_extract(body, '$.time')"


def find_last_expired(
    connection: sqlite3.Connection, keep_days: float, now: float, before: int, trust_clock: bool = False
) -> ChainPosition | None:
    """The newest entry with `seq` < `before` that has expired together with every entry before it."""
    query = f"SELECT seq FROM entries WHERE {TIME_EXPRESSION} BETWEEN ? AND ? ORDER BY seq LIMIT 1"
    if first_recent := connection.execute(query, (now - keep_days * DAY_SECONDS, now)).fetchone():
        before = min(before, first_recent[0])
    if _find_position_before(connection, before) is None:
        return None
    last_expired_seq = _find_last_corroborated(connection, keep_days, now)
    if trust_clock:
        query = f"SELECT coalesce(max(seq), 0) FROM entries WHERE seq < ? AND {TIME_EXPRESSION} <= ?"
        last_expired_seq = max(last_expired_seq, connection.execute(query, (before, now)).fetchone()[0])
    return _find_position_before(connection, min(before, last_expired_seq + 1))


def is_heartbeat_due(connection: sqlite3.Connection, now: float) -> bool:
    """Without heartbeats, a daemon that runs for weeks with no call would leave a long gap."""
    row = connection.execute(f"SELECT {TIME_EXPRESSION} FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
    return bool(row) and not (isinstance(row[0], int | float) and abs(now - row[0]) < HEARTBEAT_INTERVAL_SECONDS)


def _find_last_corroborated(connection: sqlite3.Connection, keep_days: float, now: float) -> int:
    """The newest `seq` from which the timestamps span `keep_days`, to within an hour; 0 if there is none."""
    query = f"""SELECT max(seq), {TIME_EXPRESSION} AS time FROM entries WHERE time <= ?
        GROUP BY CAST(time / 3600 AS INTEGER) ORDER BY 1 DESC"""
    samples: list[tuple[int, float]] = connection.execute(query, (now,)).fetchall()
    timeline = set(build_timeline([*(timestamp for _seq, timestamp in reversed(samples)), now]))
    samples = [(seq, timestamp) for seq, timestamp in samples if timestamp in timeline]
    timestamps = [now, *(timestamp for _seq, timestamp in samples)]
    index = bisect_left(
        range(len(samples)), keep_days, key=lambda index: measure_elapsed_days(timestamps[: index + 2], keep_days)
    )
    return samples[index][0] if index < len(samples) else 0


def _find_position_before(connection: sqlite3.Connection, seq: int) -> ChainPosition | None:
    row = connection.execute("SELECT seq, hash FROM entries WHERE seq < ? ORDER BY seq DESC LIMIT 1", (seq,)).fetchone()
    return ChainPosition(*row) if row else None
