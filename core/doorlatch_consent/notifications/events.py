"""Queues notifications in the same transaction as the change that they report, so both commit or neither does."""

from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.jobs import queue
from doorlatch_consent.store.models import Site, generate_id
from doorlatch_consent.store.operations import Alert, NotificationEndpoint

WebhookEvent = Literal[
    "scan.completed", "scan.failed", "alert.created", "banner.published", "domain.verified", "export.completed"
]
AlertKind = Literal["new_tracker", "new_issue", "scan_failed", "banner_missing"]
MAX_SUBJECTS = 20


def publish_event(session: Session, site: Site, event: WebhookEvent, **data: Any) -> None:
    _queue_deliveries(session, site, "webhook", event, event, data)


def create_alert(session: Session, site: Site, kind: AlertKind, title: str, subjects: Sequence[str] = ()) -> None:
    """`title` is trusted text. `subjects` may contain names that a scanned page chose."""
    more = [f"and {len(subjects) - MAX_SUBJECTS} more"] if len(subjects) > MAX_SUBJECTS else []
    alert = Alert(
        id=generate_id("alert"), site_id=site.id, kind=kind, title=title, subjects=[*subjects[:MAX_SUBJECTS], *more]
    )
    session.add(alert)
    data = {"alert": {"id": alert.id, "kind": kind, "title": title, "subjects": alert.subjects}}
    publish_event(session, site, "alert.created", **data)
    _queue_deliveries(session, site, "channel", kind, "alert.created", data)


def update_standing_alert(session: Session, site: Site, kind: AlertKind, title: str | None) -> None:
    """Keep one unresolved alert of `kind` while a condition lasts. A `title` of None resolves it."""
    unresolved_alerts = session.scalars(
        select(Alert).filter_by(site_id=site.id, kind=kind).where(Alert.status != "resolved")
    ).all()
    if title is None:
        for alert in unresolved_alerts:
            alert.status, alert.note = "resolved", "A later check found that this had ended."
    elif not unresolved_alerts:
        create_alert(session, site, kind, title)


def _queue_deliveries(
    session: Session, site: Site, role: str, topic: str, event: WebhookEvent, data: dict[str, Any]
) -> None:
    body = {
        "type": event,
        "timestamp": clock.format_timestamp(clock.now()),
        "data": {"site": {"id": site.id, "domain": site.domain}, **data},
    }
    covers_site = or_(NotificationEndpoint.site_id.is_(None), NotificationEndpoint.site_id == site.id)
    for endpoint in session.scalars(
        select(NotificationEndpoint).where(NotificationEndpoint.role == role, NotificationEndpoint.enabled, covers_site)
    ).all():
        if topic in endpoint.topics:
            queue.add_job(session, "delivery", endpoint.id, {"message_id": generate_id("msg"), "body": body})
