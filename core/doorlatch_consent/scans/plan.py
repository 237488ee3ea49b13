"""A scan's options, and the hosts and networks that it may reach."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_network
from typing import Annotated

import httpx
import msgspec
from msgspec import Meta, Struct, field
from sqlalchemy.orm import Session

from doorlatch_consent.constants import STATES, ConsentState
from doorlatch_consent.hosts import get_host, get_registrable_domain, is_site_host
from doorlatch_consent.jobs.schedules import get_scan_schedule
from doorlatch_consent.lookup import get_site_hosts
from doorlatch_consent.network import resolve_link
from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_consent.store.models import Site
from doorlatch_core.net import addresses
from doorlatch_core.net.addresses import AddressScope, IpAddress

Pages = Annotated[int, Meta(ge=1, description="How many pages to visit at most.")]
States = Annotated[list[ConsentState], Meta(min_length=1, description="Each is a separate visit in a fresh profile.")]
_Address = Annotated[str, Meta(min_length=1, max_length=500)]
Urls = Annotated[list[_Address], Meta(max_length=200, description="Pages or paths of the site to visit first.")]
Patterns = Annotated[list[_Address], Meta(max_length=50, description="Paths with wildcards, such as /blog/*.")]

# Office and home networks. Link-local addresses, where clouds keep their metadata, are never reachable.
_LOCAL_NETWORKS = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")))
_METADATA = tuple(map(ip_network, ("100.100.100.200/32", "fd00:ec2::/32")))


class ScanPlan(Struct):
    """The options of a scan, as stored with the scan or its schedule."""

    pages: int = 20
    states: list[ConsentState] = field(default_factory=lambda: list(STATES))
    urls: list[str] = []
    include: list[str] = []
    exclude: list[str] = []
    respect_robots: bool = True

    def __post_init__(self) -> None:
        self.states = [state for state in STATES if state in self.states]

    def includes_path(self, path: str) -> bool:
        included = not self.include or any(fnmatchcase(path, pattern) for pattern in self.include)
        return included and not any(fnmatchcase(path, pattern) for pattern in self.exclude)


@dataclass(frozen=True)
class ScanTarget:
    """The site to scan, and the non-public networks that the scan may reach."""

    site_id: str
    url: str
    hosts: frozenset[str]
    allows_loopback: bool
    allows_private_network: bool
    banner_url_prefixes: tuple[str, ...] = ()  # fetching the banner from this workspace is not tracking

    def has_page(self, url: httpx.URL) -> bool:
        host, start = get_host(url), httpx.URL(self.url)
        return is_site_host(host, self.hosts) and (
            url.port == start.port or (url.port is None and host != get_host(start))
        )

    def is_first_party(self, host: str) -> bool:
        return get_registrable_domain(host) in map(get_registrable_domain, self.hosts)

    def can_reach(self, _host: str, address: IpAddress) -> bool:
        """Decided by what the owner registered, never by where DNS or a page points."""
        if addresses.classify_address(address) is AddressScope.LOOPBACK:
            return self.allows_loopback
        is_local = any(address in network for network in _LOCAL_NETWORKS)
        return self.allows_private_network and is_local and not any(address in network for network in _METADATA)


def build_target(session: Session, site: Site, settings: OperatorSettings) -> ScanTarget:
    is_loopback = addresses.is_loopback_host(get_host(site.url))
    allows_local = settings.allows_local_sites
    url_prefixes = (f"{settings.public_url}/{name}/" for name in ("banners", "records") if settings.public_url)
    return ScanTarget(
        site.id,
        site.url,
        get_site_hosts(session, site.id),
        allows_loopback=allows_local and is_loopback,
        allows_private_network=allows_local and site.private_network,
        banner_url_prefixes=tuple(str(resolve_link(url_prefix, "")) for url_prefix in url_prefixes),
    )


def get_scheduled_plan(session: Session, site_id: str) -> ScanPlan:
    schedule = get_scan_schedule(session, site_id)
    return msgspec.convert(schedule.options, ScanPlan) if schedule else ScanPlan()
