"""Tables about running a workspace: jobs, schedules, alerts and consent records."""

from datetime import date

from sqlalchemy import Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from doorlatch_consent.constants import Cadence
from doorlatch_consent.store.models import ConsentModel, CreatedAt, JsonColumn, SiteId, create_id_column


class QueuedJob(ConsentModel):
    """A queued job, deleted on completion. While a worker holds it, `due_at` is the end of that worker's lease."""

    __tablename__ = "jobs"
    id: Mapped[str] = create_id_column("job")
    kind: Mapped[str]
    subject: Mapped[str] = mapped_column(index=True)  # the id of the row that it is about
    payload: Mapped[JsonColumn]
    due_at: Mapped[float] = mapped_column(index=True)
    holder: Mapped[str | None]
    attempts: Mapped[int] = mapped_column(default=0)


class Schedule(ConsentModel):
    """A recurring scan or export."""

    __tablename__ = "schedules"
    id: Mapped[str] = create_id_column("schedule")
    site_id: Mapped[SiteId]
    kind: Mapped[str]  # scan or export
    name: Mapped[str]
    cadence: Mapped[Cadence] = mapped_column(Text)
    paused: Mapped[bool]
    options: Mapped[JsonColumn]
    last_run_at: Mapped[float | None]
    last_result: Mapped[str | None]
    exported_until: Mapped[float] = mapped_column(default=0)


class InstallCheck(ConsentModel):
    """The result of the latest check of whether a site shows its banner."""

    __tablename__ = "install_checks"
    site_id: Mapped[SiteId] = mapped_column(primary_key=True, index=False)
    status: Mapped[str]
    version: Mapped[int | None]
    detail: Mapped[str | None]
    checked_at: Mapped[float]


class Alert(ConsentModel):
    """An alert about a site, which is open, acknowledged or resolved."""

    __tablename__ = "alerts"
    id: Mapped[str] = create_id_column("alert")
    site_id: Mapped[SiteId]
    kind: Mapped[str]
    title: Mapped[str]
    subjects: Mapped[list[str]]
    status: Mapped[str] = mapped_column(default="open")  # then acknowledged, resolved
    note: Mapped[str | None]
    created_at: Mapped[CreatedAt]


class NotificationEndpoint(ConsentModel):
    """A notification destination: a webhook, which receives events, or an alert channel, which receives alerts."""

    __tablename__ = "endpoints"
    id: Mapped[str] = mapped_column(primary_key=True)
    site_id: Mapped[SiteId | None]  # None for every site
    role: Mapped[str]
    name: Mapped[str]
    kind: Mapped[str]  # webhook, slack or email
    target: Mapped[str]  # as it may be shown: an e-mail address, or a URL without its password
    encrypted_url: Mapped[str | None]
    encrypted_secret: Mapped[str | None]
    topics: Mapped[list[str]]
    enabled: Mapped[bool]
    last_attempt_at: Mapped[float | None]
    last_result: Mapped[str | None]


class BannerTemplate(ConsentModel):
    """A named banner configuration that can be applied to a site."""

    __tablename__ = "templates"
    id: Mapped[str] = create_id_column("template")
    site_id: Mapped[SiteId | None]  # set when a token limited to one site saved it
    name: Mapped[str]
    description: Mapped[str | None]
    config: Mapped[JsonColumn]


class ConsentRecord(ConsentModel):
    """One visitor's choice. There is no column for an IP address or a user agent."""

    __tablename__ = "records"
    __table_args__ = (Index("ix_records_in_order", "site_id", "at", "id"),)
    id: Mapped[str] = mapped_column(primary_key=True)
    site_id: Mapped[str]
    at: Mapped[float]
    version: Mapped[int]
    granted: Mapped[str]  # categories, separated by spaces
    refused: Mapped[str]


class DailyTotal(ConsentModel):
    """The number of consent records with the same site, day, version and choices."""

    __tablename__ = "daily_totals"
    site_id: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[date] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    granted: Mapped[str] = mapped_column(primary_key=True)
    refused: Mapped[str] = mapped_column(primary_key=True)
    total: Mapped[int]


class RecordExport(ConsentModel):
    """The time range and format of an export of consent records, and when it expires."""

    __tablename__ = "exports"
    id: Mapped[str] = create_id_column("export")
    site_id: Mapped[SiteId]
    format: Mapped[str]
    since: Mapped[float]
    until: Mapped[float]
    expires_at: Mapped[float]
