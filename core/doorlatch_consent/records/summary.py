"""Totals of visitors' choices. It reads the daily totals and never a record."""

from collections import Counter, defaultdict
from datetime import date
from typing import Any

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from doorlatch_consent.store.operations import DailyTotal

MAX_DAYS_LISTED = 100
_OUTCOMES = ("accepted_all", "rejected_all", "chose_some")


def summarize_records(session: Session, site_id: str, since: date, until: date) -> dict[str, Any]:
    in_range = (DailyTotal.site_id == site_id, DailyTotal.day.between(since, until))
    accepted = func.sum(case(((DailyTotal.refused == "") & (DailyTotal.granted != ""), DailyTotal.total), else_=0))
    rejected = func.sum(case((DailyTotal.granted == "", DailyTotal.total), else_=0))
    total = func.sum(DailyTotal.total)
    period = "day" if (until - since).days < MAX_DAYS_LISTED else "month"
    overall = Counter(dict.fromkeys(("records", *_OUTCOMES), 0))
    periods: dict[str, Counter[str]] = defaultdict(Counter)
    days = select(DailyTotal.day, total, accepted, rejected).where(*in_range).group_by(DailyTotal.day)
    for day, record_count, accepted_count, rejected_count in session.execute(days.order_by(DailyTotal.day)):
        counts = dict(
            zip(
                overall,
                (record_count, accepted_count, rejected_count, record_count - accepted_count - rejected_count),
                strict=True,
            )
        )
        periods[day.isoformat()[: 10 if period == "day" else 7]].update(counts)
        overall.update(counts)

    categories: dict[str, Counter[str]] = defaultdict(lambda: Counter(granted=0, refused=0))
    versions: Counter[str] = Counter()
    group_columns = (DailyTotal.version, DailyTotal.granted, DailyTotal.refused)
    for version, granted, refused, record_count in session.execute(
        select(*group_columns, total).where(*in_range).group_by(*group_columns)
    ):
        versions[str(version)] += record_count
        for choice, names in (("granted", granted), ("refused", refused)):
            for name in names.split():
                categories[name][choice] += record_count
    return {
        **overall,
        "by_category": {name: dict(choice_counts) for name, choice_counts in sorted(categories.items())},
        "by_version": dict(versions),
        f"by_{period}": [{period: name, **counts} for name, counts in periods.items()],
    }
