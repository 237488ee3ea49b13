"""Tools about sites."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import select

from doorlatch_consent import clock
from doorlatch_consent.banner import releases
from doorlatch_consent.banner.config import BannerConfig
from doorlatch_consent.constants import REGIMES, Name, Regime
from doorlatch_consent.hosts import get_host, parse_site_address
from doorlatch_consent.jobs import queue
from doorlatch_consent.lookup import get_site_hosts
from doorlatch_consent.records import retention
from doorlatch_consent.status import get_site_status
from doorlatch_consent.store.models import Domain, Site
from doorlatch_consent.tools.call import (
    SiteReference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    assign_fields,
    pick_fields,
)
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net import addresses

DEFAULT_RETENTION_DAYS = 730

SiteUrl = Annotated[str, Meta(min_length=1, max_length=300)]
Retention = Annotated[int, Meta(ge=1, le=3650, description="How many days consent records are kept.")]


class SiteSettings(Struct, forbid_unknown_fields=True):
    # No docstring: it would become a description in the tools' MCP schemas.
    regimes: Annotated[list[Regime], Meta(min_length=1, description="Whose rules apply. Default: eu.")] | None = None
    url: Annotated[SiteUrl, Meta(description="Where scans start, on the site's own domain.")] | None = None
    other_domains: Annotated[list[SiteUrl], Meta(max_length=50, description="Replaces the list.")] | None = None
    private_network: (
        Annotated[bool, Meta(description="For an intranet site: scans may reach private addresses.")] | None
    ) = None


def list_sites(call: ToolContext) -> ToolResult:
    """Lists the sites, each with its status."""
    return {"sites": [_describe_status(call, site) for site in call.list_sites()]}


def get_site(call: ToolContext, site: SiteReference | None = None) -> ToolResult:
    """Shows a site's settings, its status, and how to install its banner."""
    site_row = call.resolve_site(site)
    install = releases.build_install_instructions(
        call.workspace, site_row.id, call.resolve_environment(None, "production")
    )
    return {"site": _describe_status(call, site_row) | _get_settings(call, site_row), "install": install}


def create_site(
    call: ToolContext,
    domain: Annotated[SiteUrl, Meta(description="Such as example.com, or http://localhost:8000.")],
    name: Name | None = None,
    retention_days: Retention = DEFAULT_RETENTION_DAYS,
    settings: SiteSettings | None = None,
) -> WorkspaceChange:
    """Registers a site, with a draft banner."""
    if call.permissions.site_id:
        raise DoorlatchError("This token is limited to one site. Ask the owner for one that is not.")
    address, sites, limit = parse_site_address(domain), call.list_sites(), call.workspace.settings.limits.sites
    if any(site.domain == address.domain for site in sites):
        raise DoorlatchError(f"{address.domain} is registered already. Change it with update_site.")
    if limit and len(sites) >= limit:
        raise DoorlatchError(f"This workspace has reached its limit on sites ({limit}). Ask its operator to raise it.")
    site = call.add_row(
        Site(
            name=name or address.domain,
            domain=address.domain,
            url=address.url,
            retention_days=retention_days,
            regimes=["eu"],
            private_network=False,
            draft=msgspec.to_builtins(BannerConfig()),
        )
    )
    call.site_id = site.id
    call.add_row(Domain(site_id=site.id, host=address.host))
    retention.schedule_job(call.session, site.id)
    _apply_settings(call, site, settings or SiteSettings())
    access = _format_network_access(site)
    summary = f"Add the site {site.domain}, so that it can be scanned and given a cookie banner{access}."
    return WorkspaceChange(
        summary, {}, _get_settings(call, site), outcome={"site": pick_fields(site, "id", "name", "domain")}
    )


def update_site(
    call: ToolContext,
    site: SiteReference | None = None,
    name: Name | None = None,
    retention_days: Retention | None = None,
    settings: SiteSettings | None = None,
) -> WorkspaceChange:
    """Changes a site's name, retention or settings."""
    site_row = call.resolve_site(site)
    before = _get_settings(call, site_row)
    assign_fields(site_row, name=name, retention_days=retention_days)
    _apply_settings(call, site_row, settings or SiteSettings())
    call.update_issues(site_row)
    summary = f"Change the settings of {site_row.domain}"
    if site_row.retention_days < before["retention_days"]:
        retention.schedule_job(call.session, site_row.id, delay=0)
        summary += f", and permanently delete its consent records once they are {site_row.retention_days} days old"
    if site_row.private_network and not before["private_network"]:
        summary += _format_network_access(site_row)
    return WorkspaceChange(f"{summary}.", before, _get_settings(call, site_row))


def _apply_settings(call: ToolContext, site: Site, settings: SiteSettings) -> None:
    if settings.regimes:
        site.regimes = [regime for regime in REGIMES if regime in settings.regimes]
    assign_fields(site, private_network=settings.private_network)
    if settings.url:
        start = parse_site_address(settings.url)
        if start.domain != site.domain:
            raise DoorlatchError(f"Scans must start on {site.domain}. For another domain, use create_site.")
        site.url = start.url
    if settings.other_domains is not None:
        _set_hosts(
            call,
            site,
            {get_host(site.url), *(parse_site_address(domain_text).host for domain_text in settings.other_domains)},
        )
    host = get_host(site.url)
    literal = addresses.parse_ip_literal(host)
    if literal and addresses.classify_address(literal) is addresses.AddressScope.PRIVATE and not site.private_network:
        raise DoorlatchError(f"{host} is a private address. If that is meant, set settings.private_network to true.")
    if (site.private_network or addresses.is_loopback_host(host)) and not call.workspace.settings.allows_local_sites:
        raise DoorlatchError("This workspace takes only public sites. Its operator can change that with local_sites.")


def _set_hosts(call: ToolContext, site: Site, requested_hosts: set[str]) -> None:
    for domain in call.session.scalars(
        select(Domain).where(Domain.site_id == site.id, Domain.host.not_in(requested_hosts))
    ).all():
        queue.cancel_jobs(call.session, domain.id)
        call.session.delete(domain)
    call.session.add_all(
        Domain(site_id=site.id, host=host) for host in requested_hosts - get_site_hosts(call.session, site.id)
    )


def _format_network_access(site: Site) -> str:
    if site.private_network:
        return "; its scans may reach devices on your private network"
    return "; its scans may reach programs on this computer" if addresses.is_loopback_host(get_host(site.url)) else ""


def _get_settings(call: ToolContext, site: Site) -> ToolResult:
    others = sorted(get_site_hosts(call.session, site.id) - {get_host(site.url)})
    return pick_fields(site, "name", "domain", "url", "retention_days", "regimes", "private_network") | {
        "other_domains": others
    }


def _describe_status(call: ToolContext, site: Site) -> ToolResult:
    status = get_site_status(call.session, site)
    return msgspec.structs.asdict(status) | {"last_scan_at": clock.format_timestamp(status.last_scan_at)}
