"""Accumulates a scan's results. Everything that a page controls is bounded here, and `redact_values` runs last."""

from dataclasses import dataclass, field
from functools import cache

from msgspec import Struct

from doorlatch_consent.constants import DAY, HOUR, MINUTE, ConsentState, TrackerKind
from doorlatch_consent.scans.plan import ScanTarget
from doorlatch_consent.scans.redaction import ValueRedactor
from doorlatch_core.base.display_text import sanitize_line

MAX_FINDINGS = 1000
MAX_NAME_LENGTH = 120
MAX_LISTED_ITEMS = 50


class BannerObservation(Struct):
    """The consent banner that a scan detected on a page."""

    can_accept: bool = False
    can_reject: bool = False
    text: str = ""
    # Only Doorlatch's banner reports these.
    site: str | None = None
    environment: str | None = None
    version: int | None = None


class ScanCoverage(Struct):
    """The pages and states that a scan covered, which determine whether a missing finding is conclusive."""

    partial: bool
    visited: dict[ConsentState, list[str]] = {}
    gone: list[str] = []
    inconclusive: dict[ConsentState, str] = {}
    skipped: dict[str, str] = {}
    refused_hosts: list[str] = []
    banner: BannerObservation | None = None
    notes: list[str] = []
    has_gaps: bool = False  # an existing page could not be inspected, or the scan timed out
    left_pages_out: bool = False  # by its own limits or patterns

    @property
    def is_exhaustive(self) -> bool:
        return not (self.has_gaps or self.left_pages_out) and self.skipped.keys() <= set(self.gone)


@dataclass
class TrackerObservation:
    """One observed tracker. Its fields are columns of ScanFinding; `seen` maps each state to the first page."""

    third_party: bool
    duration: str | None
    seen: dict[str, str] = field(default_factory=dict)


class ScanCollector:
    """Accumulates the observations and coverage of one scan."""

    def __init__(self, target: ScanTarget, *, partial: bool) -> None:
        self.target = target
        self.coverage = ScanCoverage(partial)
        self.observations: dict[tuple[TrackerKind, str, str], TrackerObservation] = {}
        self.redactor = ValueRedactor()
        self.requested_urls: set[str] = set()  # URLs that came from the owner, and not from a page

    def record_tracker(
        self, state: ConsentState, page: str, kind: TrackerKind, name: str, domain: str, duration: str | None = None
    ) -> None:
        domain = sanitize_line(domain.removeprefix("."), MAX_NAME_LENGTH)
        third_party = not self.target.is_first_party(domain)
        key = (kind, sanitize_line(name, MAX_NAME_LENGTH).strip() or "(no name)", domain)
        if kind == "host" and not third_party:
            return
        if key not in self.observations and len(self.observations) >= MAX_FINDINGS:
            self.coverage.inconclusive[state] = f"The scan stopped noting findings at its limit of {MAX_FINDINGS}."
            return
        self.observations.setdefault(key, TrackerObservation(third_party, duration)).seen.setdefault(state, page)

    def record_visit(self, state: ConsentState, page: str) -> None:
        self.coverage.visited.setdefault(state, []).append(page)

    def record_skipped_page(self, page: str, reason: str) -> None:
        if len(self.coverage.skipped) < MAX_LISTED_ITEMS:
            self.coverage.skipped.setdefault(page, reason)

    def record_failed_page(self, page: str, reason: str) -> None:
        self.coverage.has_gaps = True
        self.record_skipped_page(page, reason)

    def record_status(self, page: str, status: int) -> bool:
        """Return whether the HTTP `status` means that `page` can be inspected."""
        is_gone = status in (404, 410)
        if is_gone and page not in self.coverage.gone:
            self.coverage.gone.append(page)
        if status >= 300:
            record_page = self.record_skipped_page if is_gone else self.record_failed_page
            record_page(page, f"it answered with HTTP status {status}")
        return status < 300

    def record_refused_host(self, host: str) -> None:
        host = sanitize_line(host, MAX_NAME_LENGTH)
        if host not in self.coverage.refused_hosts and len(self.coverage.refused_hosts) < MAX_LISTED_ITEMS:
            self.coverage.refused_hosts.append(host)

    def record_banner(self, banner: BannerObservation) -> None:
        if self.coverage.banner is None:
            banner.text = sanitize_line(" ".join(banner.text.split()), 300)
            banner.site = banner.site and sanitize_line(banner.site, 40)
            banner.environment = banner.environment and sanitize_line(banner.environment, 12)
            banner.version = banner.version if 0 < (banner.version or 0) < 2**31 else None
            self.coverage.banner = banner

    def redact_values(self) -> None:
        """Call this after the crawl, since a link can contain a value that only a later page sets."""

        @cache
        def redact_page_url(page: str) -> str:
            return page if page in self.requested_urls else self.redactor.redact_url(page)

        coverage = self.coverage
        coverage.visited = {state: list(map(redact_page_url, pages)) for state, pages in coverage.visited.items()}
        coverage.gone = list(map(redact_page_url, coverage.gone))
        coverage.skipped = {redact_page_url(page): reason for page, reason in coverage.skipped.items()}
        if coverage.banner:
            coverage.banner.text = self.redactor.redact_text(coverage.banner.text)
        unredacted_observations, self.observations = self.observations, {}
        for (kind, name, domain), observation in unredacted_observations.items():
            key = (kind, name if kind == "host" else self.redactor.redact_name(name), domain)
            merged = self.observations.setdefault(
                key, TrackerObservation(observation.third_party, observation.duration)
            )
            for state, page in observation.seen.items():
                merged.seen.setdefault(state, redact_page_url(page))


def format_duration(seconds: float | None) -> str:
    """Format a lifetime for the declaration. None means a session cookie."""
    if seconds is None:
        return "session"
    for unit, unit_seconds, min_count in (("month", 30.4 * DAY, 1.9), ("day", DAY, 0.99), ("hour", HOUR, 0.99)):
        if seconds / unit_seconds >= min_count:
            return _format_count(round(seconds / unit_seconds), unit)
    return _format_count(max(1, round(seconds / MINUTE)), "minute")


def _format_count(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"
