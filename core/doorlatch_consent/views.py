"""View models for the GUI and the command line. Times are seconds since 1970."""

from msgspec import Struct


class SiteStatus(Struct, frozen=True):
    """A site's open issue counts, last scan and live versions."""

    id: str
    name: str
    domain: str
    state: str  # not_scanned, problems, warnings, partial or clean
    headline: str
    open_errors: int
    open_warnings: int
    last_scan_at: float | None
    production_version: int | None
    preview_version: int | None


class AuditLogView(Struct, frozen=True):
    """An audit log entry, with its site's domain."""

    id: int
    at: float
    site: str | None
    action: str
    summary: str
    diff: str
    via: str
    token_name: str | None
    client: str | None


class TokenView(Struct, frozen=True):
    """A token's name, permissions and dates, without its digest."""

    id: str
    name: str
    scopes: list[str]
    site: str | None
    environment: str | None
    created_at: float
    revoked_at: float | None
