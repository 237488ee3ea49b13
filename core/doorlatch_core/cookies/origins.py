"""Parses URLs and their origins (scheme, host and port)."""

import re
from functools import lru_cache

import httpx
from msgspec import Struct

MAX_URL_LENGTH = 2048

_HOST = re.compile(r"[a-z0-9._-]+|[0-9a-f:.]+")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class WebOrigin(Struct, frozen=True):
    """A normalized web origin."""

    text: str  # as `get_origin` formats it
    scheme: str
    host: str


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL | None:
    """None unless `text` is an http(s) address without credentials."""
    try:
        url = base.join(text.strip()) if base else httpx.URL(text.strip())
        if url.scheme not in _DEFAULT_PORTS or url.userinfo or not url.host or not _HOST.fullmatch(get_host(url)):
            return None
    except httpx.InvalidURL, ValueError:
        return None
    return url if url.port is None or 0 < url.port < 65536 else None


def get_host(url: httpx.URL) -> str:
    return url.raw_host.decode("ascii").lower()


def get_origin(url: httpx.URL) -> str:
    host = f"[{get_host(url)}]" if ":" in url.host else get_host(url)
    port = "" if url.port in (None, _DEFAULT_PORTS[url.scheme]) else f":{url.port}"
    return f"{url.scheme}://{host}{port}"


@lru_cache(maxsize=64)  # an evidence file repeats one origin for every cookie
def parse_origin(text: str) -> WebOrigin | None:
    """None unless `text` is an origin and nothing more."""
    url = parse_url(text)
    if url is None or url.raw_path != b"/" or url.fragment:
        return None
    return WebOrigin(get_origin(url), url.scheme, get_host(url))


def is_domain_match(domain: str, host: str) -> bool:
    return host == domain or host.endswith(f".{domain}")
