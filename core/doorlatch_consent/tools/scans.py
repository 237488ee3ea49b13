"""Tools that run and read scans."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from doorlatch_consent import clock, network, rules
from doorlatch_consent.constants import REGIMES, STATES, Category, ConsentState, TrackerKind
from doorlatch_consent.scans import issues
from doorlatch_consent.scans.plan import Pages, Patterns, ScanPlan, States, Urls, build_target, get_scheduled_plan
from doorlatch_consent.scans.run import UNFINISHED_STATUSES, list_unfinished_scans, queue_scan
from doorlatch_consent.store.models import Scan, ScanFinding, Site
from doorlatch_consent.tools.call import (
    DeferredResult,
    Limit,
    Offset,
    Reference,
    SiteReference,
    ToolContext,
    ToolResult,
    WaitSeconds,
    drop_none_values,
    paginate_rows,
    pick_fields,
)
from doorlatch_consent.tools.waiting import defer_until_done
from doorlatch_consent.trackers.classify import OWNER_SOURCE, TrackerClassifier, build_classifier
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError

ScanReference = Annotated[str | int, Meta(description="A scan's number or id.")]
TrackerDomain = Annotated[Reference, Meta(description="Where it is set, to tell two of one name apart.")]


def scan_site(
    call: ToolContext,
    site: SiteReference | None = None,
    pages: Pages | None = None,
    states: States | None = None,
    urls: Urls | None = None,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    wait_seconds: WaitSeconds = 45,
) -> DeferredResult:
    """Scans a registered site in a browser for cookies, storage and outside hosts, and reports its issues.

    A scan that outlasts the wait goes on: follow it with get_scan.
    """
    site_row = call.resolve_site(site)
    plan = ScanPlan(**drop_none_values(pages=pages, states=states, urls=urls, include=include, exclude=exclude))
    plan.respect_robots = get_scheduled_plan(
        call.session, site_row.id
    ).respect_robots  # only a confirmed write loosens it
    clamps = validate_and_clamp_plan(call, site_row, plan)
    # A client that timed out and asks again joins its scan.
    scan = next(iter(list_unfinished_scans(call.session, site_row)), None)
    if scan is None:
        scan = queue_scan(call.session, site_row, plan, str(call.author))
        call.record_change("scan_site", f"Scan {site_row.domain}.")
    elif scan.plan != msgspec.to_builtins(plan):
        raise DoorlatchError(f"Scan {scan.number} of this site is still under way. Wait for it with get_scan.")
    return _defer_until_finished(call, scan.id, wait_seconds, {"clamped": clamps} if clamps else {})


def validate_and_clamp_plan(call: ToolContext, site: Site, plan: ScanPlan) -> list[ToolResult]:
    """Reject URLs of other sites, and clamp `plan.pages` to the operator's limit. Return the clamps to report."""
    target = build_target(call.session, site, call.workspace.settings)
    for link in plan.urls:
        url = network.resolve_link(site.url, link)
        if url is None or not target.has_page(url):
            raise DoorlatchError(f"“{sanitize_line(link, 100)}” is not on {site.domain}. Give one of its own pages.")
    requested_pages, plan.pages = plan.pages, min(plan.pages, call.workspace.settings.limits.pages_per_scan)
    clamped = {"limit": "pages_per_scan", "asked": requested_pages, "applied": plan.pages}
    return [clamped] if requested_pages > plan.pages else []


def get_scan(
    call: ToolContext,
    site: SiteReference | None = None,
    scan: ScanReference | None = None,
    wait_seconds: WaitSeconds = 0,
) -> DeferredResult:
    """Shows a scan's progress or result: the latest, unless one is named."""
    return _defer_until_finished(call, _find_scan(call, site, scan, finished=False).id, wait_seconds, {})


def list_scans(
    call: ToolContext, site: SiteReference | None = None, limit: Limit = 20, offset: Offset = 0
) -> ToolResult:
    """Lists a site's scans, the newest first."""
    return paginate_rows("scans", _query_scans(call, call.resolve_site(site).id), _summarize_scan, limit, offset)


def get_scan_diff(
    call: ToolContext,
    site: SiteReference | None = None,
    scan: ScanReference | None = None,
    against: ScanReference | None = None,
) -> ToolResult:
    """Shows what appeared, went or changed between two scans: by default, the latest and the one before."""
    newer = _find_scan(call, site, scan)
    older = issues.get_latest_scan(call.session, newer.site_id, before=newer.number)
    older = older if against is None else _find_scan(call, newer.site_id, against)
    if older is None:
        raise DoorlatchError("There is no earlier scan to compare with. Run scan_site again, then compare.")
    old, new = (
        {
            (finding.kind, finding.name, finding.domain): finding
            for finding in issues.list_findings(call.session, compared_scan)
        }
        for compared_scan in (older, newer)
    )
    classifier = build_classifier(call.session, call.session.get_one(Site, newer.site_id))
    changed = [key for key in new if key in old and old[key].seen.keys() != new[key].seen.keys()]
    result: ToolResult = {"scan": _summarize_scan(newer), "against": _summarize_scan(older)}
    for name, group in (
        ("added", [_describe_finding(new[key], classifier) for key in new if key not in old]),
        ("removed", [_describe_finding(old[key], classifier) for key in old if key not in new]),
        (
            "changed",
            [_describe_finding(new[key], classifier) | {"states_before": _list_states(old[key])} for key in changed],
        ),
    ):
        result |= {name: group[:100], f"{name}_total": len(group)}
    old_coverage, new_coverage = issues.load_coverage(older), issues.load_coverage(newer)
    if (old_coverage.visited, old_coverage.partial) != (new_coverage.visited, new_coverage.partial):
        result["caution"] = "The two scans did not cover the same pages and states, which may explain a difference."
    return result


def list_findings(
    call: ToolContext,
    site: SiteReference | None = None,
    scan: ScanReference | None = None,
    kind: TrackerKind | None = None,
    category: Literal[Category, "unclassified"] | None = None,
    state: ConsentState | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> ToolResult:
    """Lists the cookies, storage keys and outside hosts that a scan saw, with their classifications. Never values."""
    scan_row = _find_scan(call, site, scan)
    classifier = build_classifier(call.session, call.session.get_one(Site, scan_row.site_id))
    described = (_describe_finding(finding, classifier) for finding in issues.list_findings(call.session, scan_row))
    rows = [
        row
        for row in described
        if kind in (None, row["kind"]) and category in (None, row["category"]) and state in (None, *row["states"])
    ]
    return {"scan": _summarize_scan(scan_row), **paginate_rows("findings", rows, dict, limit, offset)}


def explain_classification(
    call: ToolContext,
    tracker: Annotated[Reference, Meta(description="A finding's id, or the name of any cookie, storage key or host.")],
    site: SiteReference | None = None,
    kind: TrackerKind | None = None,
    domain: TrackerDomain | None = None,
) -> ToolResult:
    """Quotes why a tracker has its category: the pattern, the table's row with source and licence, and the rule."""
    site_row = call.resolve_site(site) if site or call.list_sites() else None
    finding = find_finding(call, site_row, tracker, kind, domain) if site_row else None
    classifier = build_classifier(call.session, site_row)
    if finding:
        subject = (finding.kind, finding.name, finding.domain)
    else:
        subject = (kind or classifier.infer_kind(tracker), tracker, domain or "")
    classification = classifier.classify(*subject)
    result = {
        "kind": subject[0],
        "from_page": {"name": subject[1], "domain": subject[2]},
        **classification.describe_match(),
    }
    if classification.table and classification.table.source == OWNER_SOURCE:
        result["tables_say"] = build_classifier(call.session, None).classify(*subject).describe_match()
    cited = rules.get_category_rule_ids(classification.category, site_row.regimes if site_row else REGIMES)
    return result | {
        "seen_in_latest_scan": bool(finding),
        "rules": rules.cite_rules(cited),
        "notice": rules.LEGAL_NOTICE,
    }


def find_finding(
    call: ToolContext, site: Site, reference: str, kind: str | None, domain: str | None
) -> ScanFinding | None:
    """By an id from any scan, or by its whole name in the latest."""
    by_id = select(ScanFinding).join(Scan).where(Scan.site_id == site.id, ScanFinding.id == reference)
    scan = issues.get_latest_scan(call.session, site.id)
    by_name = select(ScanFinding).where(func.lower(ScanFinding.name) == func.lower(reference)).order_by(ScanFinding.id)
    by_name = by_name.filter_by(scan_id=scan.id if scan else "", **drop_none_values(kind=kind, domain=domain))
    matches = call.session.scalars(by_id).all() or call.session.scalars(by_name).all()
    if not matches:
        if reference.startswith("finding_"):
            raise DoorlatchError(f"{site.domain} has no finding with that id. list_findings shows them.")
        return None
    return call.find_row(
        "finding", reference, matches, lambda row: [f"{row.name} ({row.kind}, {row.domain})", row.name]
    )


def _query_scans(call: ToolContext, site_id: str) -> list[Scan]:
    return list(call.session.scalars(select(Scan).where(Scan.site_id == site_id).order_by(Scan.number.desc())))


def _find_scan(call: ToolContext, site: str | None, reference: str | int | None, *, finished: bool = True) -> Scan:
    by_id = call.session.get(Scan, str(reference)) if site is None and call.permissions.site_id is None else None
    scans = _query_scans(call, call.resolve_site(by_id.site_id if by_id else site).id)
    if reference in (None, "latest"):
        reference = next((scan.id for scan in scans if scan.status == "completed" or not finished), None)
        if reference is None:
            raise DoorlatchError("This site has no finished scan yet. Run scan_site.")
    scan = call.find_numbered_row("scan", reference, scans)
    if finished and scan.status != "completed":
        raise DoorlatchError(f"Scan {scan.number} is {scan.status}, so it has no findings. See get_scan.")
    return scan


def _defer_until_finished(call: ToolContext, scan_id: str, timeout_seconds: int, extra: ToolResult) -> DeferredResult:
    def poll_progress(session: Session) -> tuple[int, int, str] | None:
        scan = session.get_one(Scan, scan_id)
        message = f"Scanning: {scan.visits_done} page visits done" if scan.visits_done else "Starting the scan"
        return (scan.visits_done, scan.visits_planned, message) if scan.status in UNFINISHED_STATUSES else None

    return defer_until_done(
        call,
        timeout_seconds,
        poll_progress,
        lambda session: extra | _build_report(session, session.get_one(Scan, scan_id)),
    )


def _build_report(session: Session, scan: Scan) -> ToolResult:
    result: ToolResult = {"scan": _summarize_scan(scan) | {"plan": scan.plan}}
    if scan.status in UNFINISHED_STATUSES:
        return result | {"next": "The scan is still under way. Call get_scan with wait_seconds."}
    if scan.status == "failed":
        return result
    coverage, findings = issues.load_coverage(scan), issues.list_findings(session, scan)
    result |= {
        "findings": len(findings),
        "pages_visited": {state: len(pages) for state, pages in coverage.visited.items()},
        "inconclusive_states": coverage.inconclusive,
        "notes": coverage.notes,
        "from_page": {
            "banner": msgspec.to_builtins(coverage.banner),
            "pages": max(coverage.visited.values(), key=len)[:50],
            "skipped_pages": coverage.skipped,
            "private_hosts_refused": coverage.refused_hosts,
        },
    }
    is_latest = scan is issues.get_latest_scan(session, scan.site_id)
    return result | (
        issues.describe_issues_with_rules(issues.list_open_issues(session, scan.site_id), limit=40) if is_latest else {}
    )


def _is_partial(scan: Scan) -> bool | None:
    return scan.coverage["partial"] if scan.coverage else None


def _summarize_scan(scan: Scan) -> ToolResult:
    times = {
        "started_at": clock.format_timestamp(scan.created_at),
        "finished_at": clock.format_timestamp(scan.finished_at),
    }
    attributes = pick_fields(scan, "id", "number", "status", "error", "started_by", "visits_done", "visits_planned")
    return drop_none_values(**attributes, **times, partial=_is_partial(scan))


def _list_states(finding: ScanFinding) -> list[ConsentState]:
    return [state for state in STATES if state in finding.seen]


def _describe_finding(finding: ScanFinding, classifier: TrackerClassifier) -> ToolResult:
    classification = classifier.classify(finding.kind, finding.name, finding.domain)
    row, table, states = classification.row, classification.table, _list_states(finding)
    return {
        **pick_fields(finding, "id", "kind", "third_party", "duration"),
        "from_page": {"name": finding.name, "domain": finding.domain, "page": finding.seen[states[0]]},
        "states": states,
        "category": classification.category or "unclassified",
        **({"provider": row.provider, "matched_pattern": row.pattern, "source": table.source} if row and table else {}),
    }
