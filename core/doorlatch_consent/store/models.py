"""Tables about sites, banners and scans. A change here needs a migration in the resources' consent/migrations."""

import secrets
from typing import Annotated, Any

from sqlalchemy import JSON, Double, ForeignKey, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from doorlatch_consent import clock
from doorlatch_consent.constants import Category, Environment, Regime, Severity, TrackerKind

JsonColumn = dict[str, Any]
SiteId = Annotated[str, mapped_column(ForeignKey("sites.id"), index=True)]
CreatedAt = Annotated[float, mapped_column(default=lambda: clock.now())]


def generate_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(8)}"


def create_id_column(prefix: str) -> Mapped[str]:
    return mapped_column(primary_key=True, default=lambda: generate_id(prefix))


class ConsentModel(DeclarativeBase):
    """The declarative base of the workspace's tables."""

    metadata = MetaData(
        naming_convention={"ix": "ix_%(column_0_N_label)s", "uq": "uq_%(table_name)s_%(column_0_N_name)s"}
    )
    type_annotation_map = {str: Text, float: Double, JsonColumn: JSON, list[str]: JSON}


class WorkspaceProperty(ConsentModel):
    """A key-value row for workspace-wide data, such as the imported tracker table."""

    __tablename__ = "facts"
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class Site(ConsentModel):
    """A registered site, with its settings and its draft banner."""

    __tablename__ = "sites"
    id: Mapped[str] = create_id_column("site")
    name: Mapped[str]
    domain: Mapped[str] = mapped_column(unique=True)  # with its port, if that is unusual
    url: Mapped[str]
    retention_days: Mapped[int]
    regimes: Mapped[list[Regime]] = mapped_column(JSON)
    private_network: Mapped[bool]
    draft: Mapped[JsonColumn]
    created_at: Mapped[CreatedAt]


class Domain(ConsentModel):
    """A host on which a site's banner runs, and the proof of who controls it."""

    __tablename__ = "domains"
    __table_args__ = (UniqueConstraint("site_id", "host"),)
    id: Mapped[str] = create_id_column("domain")
    site_id: Mapped[SiteId]
    host: Mapped[str]
    method: Mapped[str | None]
    token: Mapped[str | None]
    verified_at: Mapped[float | None]
    last_result: Mapped[str | None]


class AccessToken(ConsentModel):
    """The SHA-256 digest of a bearer token, with its scopes and restrictions."""

    __tablename__ = "tokens"
    id: Mapped[str] = create_id_column("token")
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    scopes: Mapped[list[str]]
    site_id: Mapped[SiteId | None]
    environment: Mapped[Environment | None] = mapped_column(Text)
    created_at: Mapped[CreatedAt]
    revoked_at: Mapped[float | None]


class AuditLogEntry(ConsentModel):
    """One change to the workspace, with its author and diff."""

    __tablename__ = "trail"
    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[CreatedAt]
    site_id: Mapped[SiteId | None]
    action: Mapped[str]
    summary: Mapped[str]
    diff: Mapped[str]
    via: Mapped[str]
    token_name: Mapped[str | None]
    client: Mapped[str | None]


class SiteService(ConsentModel):
    """A third-party service in a site's draft declaration."""

    __tablename__ = "services"
    id: Mapped[str] = create_id_column("service")
    site_id: Mapped[SiteId]
    name: Mapped[str]
    provider: Mapped[str | None]
    category: Mapped[Category] = mapped_column(Text)
    purpose: Mapped[str | None]
    privacy_url: Mapped[str | None]


class Tracker(ConsentModel):
    """A cookie, storage key or host that the owner has classified, and so declared."""

    __tablename__ = "trackers"
    __table_args__ = (UniqueConstraint("site_id", "kind", "name", "domain"),)
    id: Mapped[str] = create_id_column("tracker")
    site_id: Mapped[SiteId]
    service_id: Mapped[str | None] = mapped_column(ForeignKey("services.id"))
    kind: Mapped[TrackerKind] = mapped_column(Text)
    name: Mapped[str]  # a final * makes it a prefix
    domain: Mapped[str]  # empty unless it is set on another site's
    category: Mapped[Category] = mapped_column(Text)
    provider: Mapped[str | None]
    purpose: Mapped[str | None]
    duration: Mapped[str | None]


class BannerVersion(ConsentModel):
    """A banner and its declaration as they were published. Never updated or deleted."""

    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("site_id", "number"),)
    id: Mapped[str] = create_id_column("version")
    site_id: Mapped[SiteId]
    number: Mapped[int]
    snapshot: Mapped[JsonColumn] = mapped_column(deferred=True)
    note: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[CreatedAt]


class BannerRelease(ConsentModel):
    """A version going live in an environment. The newest row says what is live."""

    __tablename__ = "releases"
    id: Mapped[int] = mapped_column(primary_key=True)
    site_id: Mapped[SiteId]
    environment: Mapped[Environment] = mapped_column(Text)
    version_id: Mapped[str] = mapped_column(ForeignKey("versions.id"))
    action: Mapped[str]
    note: Mapped[str | None]
    at: Mapped[CreatedAt]


class Scan(ConsentModel):
    """One scan of a site: its plan, status and coverage."""

    __tablename__ = "scans"
    __table_args__ = (UniqueConstraint("site_id", "number"),)
    id: Mapped[str] = create_id_column("scan")
    site_id: Mapped[SiteId]
    number: Mapped[int]
    status: Mapped[str] = mapped_column(default="queued")  # then running, and completed or failed
    started_by: Mapped[str]
    plan: Mapped[JsonColumn] = mapped_column(deferred=True)
    visits_done: Mapped[int] = mapped_column(default=0)
    visits_planned: Mapped[int] = mapped_column(default=0)
    coverage: Mapped[JsonColumn | None] = mapped_column(deferred=True)
    error: Mapped[str | None]
    created_at: Mapped[CreatedAt]
    finished_at: Mapped[float | None]


class ScanFinding(ConsentModel):
    """A cookie, storage key or host that a scan observed. There is no column for a value."""

    __tablename__ = "findings"
    id: Mapped[str] = create_id_column("finding")
    scan_id: Mapped[str] = mapped_column(ForeignKey("scans.id"), index=True)
    kind: Mapped[TrackerKind] = mapped_column(Text)
    name: Mapped[str]
    domain: Mapped[str]
    third_party: Mapped[bool]
    duration: Mapped[str | None]
    seen: Mapped[JsonColumn]  # the first page, by state


class ConsentIssue(ConsentModel):
    """A rule violation that scans detected on a site, which is open, suppressed or resolved."""

    __tablename__ = "issues"
    __table_args__ = (UniqueConstraint("site_id", "code", "kind", "name", "domain"),)
    id: Mapped[str] = create_id_column("issue")
    site_id: Mapped[SiteId]
    code: Mapped[str]
    kind: Mapped[str]  # like name and domain, empty unless the issue is about one tracker
    name: Mapped[str]
    domain: Mapped[str]
    category: Mapped[str | None]
    severity: Mapped[Severity] = mapped_column(Text)
    rule_ids: Mapped[list[str]]
    state: Mapped[str]
    page: Mapped[str]
    needs_browser: Mapped[bool]
    resolved_at: Mapped[float | None]
    suppressed_because: Mapped[str | None]
    created_at: Mapped[CreatedAt]
