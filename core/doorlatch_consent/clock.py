"""Times are stored as seconds since 1970, and shown in UTC."""

import time
from datetime import UTC, date, datetime

MAX_SKEW_SECONDS = 60  # a stored timestamp further in the future means that the clock was set back


def now() -> float:
    return time.time()


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def format_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def get_day_start(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
