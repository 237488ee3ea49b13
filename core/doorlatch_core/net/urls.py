"""Predicates that decide whether credentials may be sent to a URL."""

import httpx2

from doorlatch_core.net.addresses import is_loopback_host


def is_private_in_transit(url: httpx2.URL) -> bool:
    return url.scheme == "https" or is_loopback_host(url.host)


def is_same_origin(url: httpx2.URL, other: httpx2.URL) -> bool:
    return (url.scheme, url.netloc, url.userinfo) == (other.scheme, other.netloc, other.userinfo)
