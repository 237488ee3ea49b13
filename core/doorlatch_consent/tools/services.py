"""Tools that build the declaration: services, and the trackers that belong to them."""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import select

from doorlatch_consent.banner.snapshot import (
    build_draft_snapshot,
    format_tracker_label,
    list_declared_trackers,
    list_site_services,
)
from doorlatch_consent.constants import Category, HttpUrl, Name, Prose, TrackerKind
from doorlatch_consent.hosts import parse_site_address
from doorlatch_consent.store.models import Site, SiteService, Tracker
from doorlatch_consent.tools.banner import build_draft_change
from doorlatch_consent.tools.call import (
    Limit,
    Offset,
    Reference,
    SiteReference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    assign_fields,
    paginate_rows,
    pick_fields,
    require_unique_name,
)
from doorlatch_consent.tools.scans import TrackerDomain, find_finding
from doorlatch_consent.trackers.classify import build_classifier
from doorlatch_core.base.errors import DoorlatchError

MAX_DECLARED_TRACKERS = 2000
TrackerName = Annotated[str, Meta(min_length=1, max_length=253, description="A final * matches any ending.")]
TrackerDuration = Annotated[Name, Meta(description="How long it lasts, such as “3 months” or “session”.")]


class TrackerKey(NamedTuple):
    """The columns that identify a declared tracker within a site."""

    kind: TrackerKind
    name: str
    domain: str  # empty for a host, and on the site's own domain


class ServiceTracker(Struct, forbid_unknown_fields=True):
    # No docstring: it would become a description in the tools' MCP schemas.
    name: TrackerName
    kind: TrackerKind = "cookie"
    domain: Annotated[Name, Meta(description="Only if it is set on another site's domain.")] | None = None
    duration: TrackerDuration | None = None
    purpose: Prose | None = None


Trackers = Annotated[list[ServiceTracker], Meta(max_length=100, description="Its cookies, storage keys and hosts.")]


def list_services(
    call: ToolContext, site: SiteReference | None = None, limit: Limit = 200, offset: Offset = 0
) -> ToolResult:
    """Lists the services and trackers in the draft declaration. limit and offset count the trackers."""
    site_row = call.resolve_site(site)
    services = list_site_services(call.session, site_row)
    return {
        "services": [
            pick_fields(row, "id", "name", "category", "provider", "purpose", "privacy_url") for row in services
        ],
        **paginate_rows(
            "trackers", list_declared_trackers(call.session, site_row), msgspec.structs.asdict, limit, offset
        ),
    }


def classify_tracker(
    call: ToolContext,
    tracker: Annotated[TrackerName, Meta(description="A finding's id, or a name. A final * matches any ending.")],
    category: Literal[Category, "unclassified"],
    site: SiteReference | None = None,
    kind: TrackerKind | None = None,
    domain: TrackerDomain | None = None,
    service: Reference | None = None,
    provider: Name | None = None,
    purpose: Prose | None = None,
    duration: TrackerDuration | None = None,
) -> WorkspaceChange:
    """Gives a tracker its category for this site, and adds it to the draft declaration. unclassified takes it out."""
    site_row = call.resolve_site(site)
    before = build_draft_snapshot(call.session, site_row)
    finding = find_finding(call, site_row, tracker, kind, domain)
    if finding:
        is_foreign = finding.third_party and finding.kind != "host"
        tracker_key = TrackerKey(finding.kind, finding.name, finding.domain if is_foreign else "")
    else:
        tracker_key = _resolve_tracker_key(call, site_row, tracker, kind, domain)
    label = format_tracker_label(tracker_key.kind, f"“{tracker_key.name}”", tracker_key.domain)
    if category == "unclassified":
        if (declared := _find_declared_tracker(call, site_row, tracker_key)) is None:
            raise DoorlatchError(f"The draft declaration does not list the {label}. list_services shows what it does.")
        call.session.delete(declared)
        summary = f"Remove the {label} from the cookie list of {site_row.domain}."
        change = build_draft_change(call, site_row, before, summary, declared.category)
    else:
        row = _declare_tracker(call, site_row, tracker_key, category, finding.duration if finding else None)
        assign_fields(row, category=category, provider=provider, purpose=purpose, duration=duration)
        if service:
            row.service_id = _find_service(call, site_row, service).id
        meaning = ", which runs without asking visitors" if category == "necessary" else ""
        change = build_draft_change(
            call, site_row, before, f"List the {label} as {category} for {site_row.domain}{meaning}.", category
        )
    change.details |= {"from_page": {"name": tracker_key.name}, "seen_in_a_scan": finding is not None}
    return change


def _resolve_tracker_key(
    call: ToolContext, site: Site, name: str, kind: TrackerKind | None, domain: str | None
) -> TrackerKey:
    """For a tracker that the latest scan did not see: one that is declared already, or else a new one."""
    earlier = [row for row in _query_trackers(call, site) if row.name == name and kind in (None, row.kind)]
    if earlier and domain is None:
        row = call.find_row(
            "tracker", name, earlier, lambda row: [format_tracker_label(row.kind, row.name, row.domain), row.name]
        )
        return TrackerKey(row.kind, row.name, row.domain)
    return _parse_tracker_key(kind or build_classifier(call.session, site).infer_kind(name), name, domain)


def _parse_tracker_key(kind: TrackerKind, name: str, domain: str | None) -> TrackerKey:
    if kind == "host":
        return TrackerKey(kind, parse_site_address(name.removeprefix("*.")).host, "")
    return TrackerKey(kind, name, parse_site_address(domain.lstrip(".")).host if domain else "")


def add_service(
    call: ToolContext,
    name: Name,
    category: Category,
    site: SiteReference | None = None,
    provider: Name | None = None,
    purpose: Prose | None = None,
    privacy_url: HttpUrl | None = None,
    trackers: Trackers | None = None,
) -> WorkspaceChange:
    """Adds a service, such as an analytics tool, to the draft declaration."""
    site_row = call.resolve_site(site)
    before = build_draft_snapshot(call.session, site_row)
    require_unique_name("service", name, before.services)
    details = {"provider": provider, "purpose": purpose, "privacy_url": privacy_url}
    service = call.add_row(SiteService(site_id=site_row.id, name=name, category=category, **details))
    _set_trackers(call, site_row, service, trackers or [])
    change = build_draft_change(
        call, site_row, before, f"Add the {category} service “{name}” to {site_row.domain}.", category
    )
    change.outcome = {"service": pick_fields(service, "id", "name")}
    return change


def update_service(
    call: ToolContext,
    service: Reference,
    site: SiteReference | None = None,
    name: Name | None = None,
    category: Category | None = None,
    provider: Name | None = None,
    purpose: Prose | None = None,
    privacy_url: HttpUrl | None = None,
    trackers: Trackers | None = None,
) -> WorkspaceChange:
    """Changes a service. `trackers` replaces its list; a new category moves the trackers that had the old one."""
    site_row = call.resolve_site(site)
    before, row = build_draft_snapshot(call.session, site_row), _find_service(call, site_row, service)
    summary = f"Change how {site_row.domain} describes the service “{row.name}”"
    require_unique_name("service", name or row.name, list_site_services(call.session, site_row), excluded_row=row)
    if category not in (None, row.category):
        summary += f", and move it from {row.category} to {category}"
        for tracker in _query_trackers(call, site_row):
            if tracker.service_id == row.id and tracker.category == row.category:
                assign_fields(tracker, category=category)
    assign_fields(row, name=name, category=category, provider=provider, purpose=purpose, privacy_url=privacy_url)
    if trackers is not None:
        _set_trackers(call, site_row, row, trackers)
    return build_draft_change(call, site_row, before, f"{summary}.", row.category)


def delete_service(call: ToolContext, service: Reference, site: SiteReference | None = None) -> WorkspaceChange:
    """Removes a service and its trackers from the draft declaration. It does not remove them from the site."""
    site_row = call.resolve_site(site)
    before, row = build_draft_snapshot(call.session, site_row), _find_service(call, site_row, service)
    _set_trackers(call, site_row, row, [])
    call.session.delete(row)
    summary = f"Remove the service “{row.name}” and its trackers from the cookie list of {site_row.domain}."
    return build_draft_change(call, site_row, before, summary, row.category)


def _find_service(call: ToolContext, site: Site, reference: str) -> SiteService:
    return call.find_row("service", reference, list_site_services(call.session, site), lambda row: [row.name])


def _query_trackers(call: ToolContext, site: Site) -> list[Tracker]:
    return list(call.session.scalars(select(Tracker).where(Tracker.site_id == site.id).order_by(Tracker.id)))


def _find_declared_tracker(call: ToolContext, site: Site, tracker_key: TrackerKey) -> Tracker | None:
    return call.session.scalar(select(Tracker).filter_by(site_id=site.id, **tracker_key._asdict()))


def _declare_tracker(
    call: ToolContext, site: Site, tracker_key: TrackerKey, category: Category, observed_duration: str | None = None
) -> Tracker:
    """The tracker's row. A new one starts from the tables' description, if they agree on its category."""
    if tracker_key.name == "*":
        raise DoorlatchError("A lone * would classify everything. Give the start of the name before it.")
    if existing := _find_declared_tracker(call, site, tracker_key):
        return existing
    if call.session.query(Tracker).filter_by(site_id=site.id).count() >= MAX_DECLARED_TRACKERS:
        raise DoorlatchError(
            f"A site can declare {MAX_DECLARED_TRACKERS} trackers at most. Cover several with a final *."
        )
    tracker = Tracker(site_id=site.id, **tracker_key._asdict(), category=category, duration=observed_duration)
    tables = build_classifier(call.session, None)
    if known := tables.classify(tracker_key.kind, tracker_key.name.removesuffix("*"), tracker_key.domain).row:
        tracker.provider, tracker.duration = known.provider, observed_duration or known.duration
        tracker.purpose = known.purpose if known.category == category else None
    return call.add_row(tracker)


def _set_trackers(
    call: ToolContext, site: Site, service: SiteService, requested_trackers: list[ServiceTracker]
) -> None:
    existing_rows, retained_ids = [row for row in _query_trackers(call, site) if row.service_id == service.id], set()
    for item in requested_trackers:
        kind, name, domain = tracker_key = _parse_tracker_key(item.kind, item.name, item.domain)
        rows = [row for row in existing_rows if (row.kind, row.name) == (kind, name) and domain in ("", row.domain)]
        for row in rows or [_declare_tracker(call, site, tracker_key, service.category)]:
            if row not in existing_rows:
                row.service_id, row.category = service.id, service.category
            assign_fields(row, duration=item.duration, purpose=item.purpose)
            retained_ids.add(row.id)
    for row in existing_rows:
        if row.id not in retained_ids:
            call.session.delete(row)
    call.session.flush()
