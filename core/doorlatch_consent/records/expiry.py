"""Decide which timestamps have expired, without trusting the clock.

As in the history, age is measured over the timestamps written since. Records have no sequence number, so the
workspace keeps a list of heartbeats in write order, and ages are measured over those.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, SQLColumnExpression, select
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.constants import DAY, HOUR
from doorlatch_consent.store.models import Scan, Site, WorkspaceProperty
from doorlatch_consent.store.operations import DailyTotal
from doorlatch_core.base.timeline import (
    HEARTBEAT_INTERVAL_SECONDS,
    build_timeline,
    measure_elapsed_days,
)

MAX_HEARTBEAT_COUNT = 20_000  # 13 years, which exceeds the maximum `retention_days`
_HEARTBEAT_MARGIN_SECONDS = HEARTBEAT_INTERVAL_SECONDS + HOUR  # the retention job runs hourly
_HEARTBEATS_PROPERTY = "retention-heartbeats"


@dataclass(frozen=True)
class ExpiryRule:
    """Timestamps before `cutoff` have expired, except those within `backdated_range`."""

    cutoff: float
    backdated_range: tuple[float, float] | None  # timestamps that were written recently, with the clock behind

    def build_condition(self, timestamp: SQLColumnExpression[float | None]) -> ColumnElement[bool]:
        """An SQL condition that is true where `timestamp` has expired."""
        condition = timestamp < self.cutoff
        return condition & ~timestamp.between(*self.backdated_range) if self.backdated_range else condition


def record_heartbeat(session: Session) -> None:
    """`session` must be a write session."""
    heartbeats, now = _load_heartbeats(session), clock.now()
    if not heartbeats or abs(now - heartbeats[-1]) >= HEARTBEAT_INTERVAL_SECONDS:
        heartbeats.append(int(now))
    session.merge(
        WorkspaceProperty(
            name=_HEARTBEATS_PROPERTY, value=msgspec.json.encode(heartbeats[-MAX_HEARTBEAT_COUNT:]).decode()
        )
    )


def load_expiry(session: Session, keep_days: float) -> ExpiryRule:
    return compute_expiry(_load_heartbeats(session), keep_days, clock.now())


def compute_expiry(heartbeats: list[float], keep_days: float, now: float) -> ExpiryRule:
    """`heartbeats` is in write order. The cutoff is never later than `keep_days` before `now`."""
    in_write_order = [*(heartbeat for heartbeat in heartbeats if heartbeat <= now), now]
    in_time_order = [timestamp for timestamp in build_timeline([*heartbeats, now]) if timestamp <= now]
    start_index = max(_count_expired(in_time_order, keep_days) - 1, 0)
    surplus_days = measure_elapsed_days(in_time_order[start_index:], keep_days) - keep_days
    cutoff = in_time_order[start_index] + surplus_days * DAY

    # A heartbeat dated before the first was written with the clock behind, so it is not evidence of elapsed time.
    expired_count = _count_expired(in_write_order, keep_days, minimum=in_write_order[0])
    unexpired = sorted(in_write_order[expired_count:])
    if backdated := unexpired[: bisect_left(unexpired, cutoff)]:
        return ExpiryRule(cutoff, (backdated[0] - _HEARTBEAT_MARGIN_SECONDS, backdated[-1] + _HEARTBEAT_MARGIN_SECONDS))
    return ExpiryRule(cutoff, None)


def _count_expired(timestamps: list[float], keep_days: float, minimum: float = -math.inf) -> int:
    """The number of leading `timestamps` whose suffix, ignoring values below `minimum`, spans `keep_days`."""

    def is_unexpired(index: int) -> bool:
        evidence = (timestamp for timestamp in timestamps[index:] if timestamp >= minimum)
        return measure_elapsed_days(evidence, keep_days) < keep_days

    return bisect_left(range(len(timestamps)), True, key=is_unexpired)


def _load_heartbeats(session: Session) -> list[float]:
    if property_row := session.get(WorkspaceProperty, _HEARTBEATS_PROPERTY):
        return msgspec.json.decode(property_row.value, type=list[float])
    # Before the first heartbeat, existing rows show when the workspace was in use. The current day is excluded,
    # because the time since its midnight may not have elapsed.
    day_starts = map(clock.get_day_start, session.scalars(select(DailyTotal.day).distinct()))
    return sorted(
        {
            *(day_start for day_start in day_starts if abs(clock.now() - day_start) > DAY),
            *session.scalars(select(Site.created_at)),
            *session.scalars(select(Scan.created_at)),
        }
    )
