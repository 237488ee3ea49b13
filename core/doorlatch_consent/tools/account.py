"""Tools about domains, and about use against the operator's limits."""

import secrets
from typing import Annotated, Literal

from msgspec import Meta
from sqlalchemy import func, select

from doorlatch_consent import clock, domains
from doorlatch_consent.constants import CADENCE_SECONDS, DAY
from doorlatch_consent.hosts import get_host, parse_site_address
from doorlatch_consent.jobs import queue, schedules
from doorlatch_consent.store.models import Domain, Scan
from doorlatch_consent.store.operations import DailyTotal, Schedule
from doorlatch_consent.tools.call import (
    Reference,
    SiteReference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    drop_none_values,
    pick_fields,
)
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import parse_ip_literal


def list_domains(call: ToolContext, site: SiteReference | None = None) -> ToolResult:
    """Lists the domains, whether each is verified, and what a pending one still needs."""

    def describe(domain: Domain) -> ToolResult:
        status = _get_domain_status(call, domain)
        attributes = drop_none_values(
            **pick_fields(domain, "id", "site_id", "host", "method", "last_result"),
            verified_at=clock.format_timestamp(domain.verified_at),
        )
        return (
            attributes
            | {"status": status}
            | ({"to_do": domains.build_instructions(domain)} if status == "pending" else {})
        )

    return {"domains": [describe(domain) for domain in _query_domains(call, site)]}


def verify_domain(
    call: ToolContext,
    domain: Annotated[Reference, Meta(description="One from list_domains. Default: the site's own.")] | None = None,
    site: SiteReference | None = None,
    method: Literal["dns", "meta"] = "dns",
) -> WorkspaceChange:
    """Issues a new token to put in a DNS TXT record or a meta tag, then keeps checking for it for three days."""
    if domain is None:
        site_row = call.resolve_site(site)
        site, domain = site_row.id, get_host(site_row.url)
    reference = parse_site_address(domain).host  # an id is spelled like a host, and so stays as it is
    row = call.find_row("domain", reference, _query_domains(call, site), lambda row: [row.host])
    if method == "dns" and parse_ip_literal(row.host):
        raise DoorlatchError("An IP address has no DNS records. Use the meta method.")
    call.site_id, before = row.site_id, {row.host: {"verified": row.verified_at is not None, "method": row.method}}
    row.method, row.token, row.verified_at, row.last_result = method, secrets.token_hex(16), None, None
    queue.cancel_jobs(call.session, row.id)
    queue.add_job(call.session, "domain_check", row.id)
    return WorkspaceChange(
        f"Issue a new code to prove that you control {row.host}; it counts as unproven until the code is found there.",
        before,
        {row.host: {"verified": False, "method": method, "token": "a new one"}},
        outcome={
            "to_do": domains.build_instructions(row),
            "next": "Once it is in place, list_domains shows the result.",
        },
    )


def _query_domains(call: ToolContext, site: str | None) -> list[Domain]:
    return list(
        call.session.scalars(
            select(Domain).where(Domain.site_id.in_(call.resolve_site_ids(site))).order_by(Domain.host, Domain.id)
        )
    )


def _get_domain_status(call: ToolContext, domain: Domain) -> str:
    if domain.verified_at or not domain.token:
        return "verified" if domain.verified_at else "unverified"
    return "pending" if queue.list_pending_jobs(call.session, "domain_check", domain.id) else "expired"


def get_usage(call: ToolContext) -> ToolResult:
    """Shows use against the operator's limits."""
    limits, session, month_ago = call.workspace.settings.limits, call.session, clock.now() - 30 * DAY
    site_ids = call.resolve_site_ids(None)
    active = session.scalars(select(Schedule).where(Schedule.site_id.in_(site_ids), ~Schedule.paused)).all()
    scans = session.scalars(select(Scan.plan).where(Scan.site_id.in_(site_ids), Scan.created_at > month_ago)).all()
    planned = [*scans, *(schedule.options for schedule in active if schedule.kind == "scan")]
    cadences = (schedules.clamp_cadence(schedule.cadence, limits) for schedule in active)
    recent = (DailyTotal.site_id.in_(site_ids), DailyTotal.day > clock.to_datetime(month_ago).date())
    return {
        "sites": {"used": len(site_ids), "limit": limits.sites},
        "pages_per_scan": {"used": max((plan["pages"] for plan in planned), default=0), "limit": limits.pages_per_scan},
        "fastest_cadence": {
            "used": min(cadences, key=CADENCE_SECONDS.__getitem__, default=None),
            "limit": limits.fastest_cadence,
        },
        "records_per_minute": {
            "per_site": limits.records_per_minute_per_site,
            "per_address": limits.records_per_address,
        },
        "last_30_days": {
            "scans": len(scans),
            "records": session.scalar(select(func.sum(DailyTotal.total)).where(*recent)) or 0,
        },
        **({"note": "Use is counted for this token's site only."} if call.permissions.site_id else {}),
    }
