"""Parses and compares host names and site URLs as users type them."""

import re
from functools import cache
from typing import NamedTuple

import httpx
from publicsuffixlist import PublicSuffixList

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.addresses import is_loopback_host, parse_ip_literal

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")


class SiteAddress(NamedTuple):
    """A site's normalized host, its domain (the host with any non-default port) and its URL."""

    host: str
    domain: str
    url: str


def parse_site_address(text: str) -> SiteAddress:
    """`Example.com` means https://example.com/. Only a loopback host defaults to plain HTTP."""
    invalid_url_error = DoorlatchError(f"“{sanitize_line(text, 100)}” is not a web address. Write it like example.com.")
    try:
        url = httpx.URL(text if "://" in text else f"https://{text}")
        host = get_host(url)
    except httpx.InvalidURL, UnicodeError:
        raise invalid_url_error from None
    address = parse_ip_literal(host)
    is_host = address or (_HOST_NAME.fullmatch(host) and len(host) <= 253)
    if not is_host or url.scheme not in ("http", "https") or url.userinfo or not 0 < (url.port or 443) < 65536:
        raise invalid_url_error
    host = str(address or host)
    scheme = "http" if "://" not in text and is_loopback_host(host) else url.scheme
    url = url.copy_with(scheme=scheme, host=host, fragment=None, raw_path=url.raw_path)
    return SiteAddress(host, url.netloc.decode(), str(url))


def get_host(url: httpx.URL | str) -> str:
    return httpx.URL(url).raw_host.decode("ascii").removesuffix(".")


def is_within_domain(host: str, domain: str) -> bool:
    return host == domain or host.endswith(f".{domain}")


def get_registrable_domain(host: str) -> str:
    """The part of a host that one party registers: example.co.uk for shop.example.co.uk."""
    return host if parse_ip_literal(host) else _load_public_suffixes().privatesuffix(host) or host


@cache
def _load_public_suffixes() -> PublicSuffixList:
    return PublicSuffixList()


def is_site_host(host: str, hosts: frozenset[str]) -> bool:
    return host in hosts or host.removeprefix("www.") in hosts or f"www.{host}" in hosts
