"""Requests to URLs that an agent or a page chose. Each host name is resolved once, checked, and pinned."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address

import httpx

from doorlatch_consent.hosts import get_host
from doorlatch_core import __version__
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net import addresses
from doorlatch_core.net.addresses import AddressRefusedError, AddressScope, IpAddress
from doorlatch_core.net.http_client import create_direct_transport, create_ssl_context

ROBOT_NAME = "DoorlatchScanner"
MAX_BODY_BYTES = 2_000_000
REQUEST_TIMEOUT_SECONDS = 15

# Says whether a host may be reached at an address that is not public.
AddressExemption = Callable[[str, IpAddress], bool]


class UnreachableError(DoorlatchError):
    """A request failed. The message contains no text from the remote server."""


@dataclass(frozen=True)
class FetchResponse:
    """An HTTP response whose body is truncated at MAX_BODY_BYTES and decoded as UTF-8."""

    url: httpx.URL
    status: int
    headers: httpx.Headers
    text: str


@cache
def get_tls_context() -> ssl.SSLContext:
    return create_ssl_context()


def resolve_without_dns(host: str) -> list[IpAddress]:
    """Return the addresses of an IP literal or a loopback name, or [] if `host` needs DNS."""
    if literal := addresses.parse_ip_literal(host):
        return [literal]
    return addresses.resolve_host(host) if addresses.is_loopback_host(host) else []


def require_permitted_addresses(
    host: str, ip_addresses: list[IpAddress], is_exempt: AddressExemption
) -> list[IpAddress]:
    """Raise if any address is neither public nor exempt. Otherwise return the addresses, IPv4 first."""
    usable = [
        address
        for address in ip_addresses
        if addresses.classify_address(address) is AddressScope.PUBLIC or is_exempt(host, address)
    ]
    # localhost conventionally has an IPv4 and an IPv6 address, and one permitted address is enough.
    if len(usable) < len(ip_addresses) and not (usable and addresses.is_loopback_host(host)):
        raise AddressRefusedError("the address is on this computer or a private network")
    return sorted(dict.fromkeys(usable), key=lambda address: address.version)


async def resolve_host(host: str, is_exempt: AddressExemption) -> list[IpAddress]:
    ip_addresses = resolve_without_dns(host)
    if not ip_addresses:
        try:
            address_infos = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError, UnicodeError:
            raise UnreachableError("the name was not found") from None
        ip_addresses = [ip_address(address_info[4][0]) for address_info in address_infos]
    return require_permitted_addresses(host, ip_addresses, is_exempt)


async def send_request(
    url: httpx.URL | str,
    is_exempt: AddressExemption,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
) -> FetchResponse:
    """One GET, or a POST of `body`. It follows no redirect, and reads at most MAX_BODY_BYTES."""
    url = httpx.URL(url)
    # Uncompressed, so that MAX_BODY_BYTES bounds the decoded size.
    request_headers = {"User-Agent": f"{ROBOT_NAME}/{__version__}", "Accept-Encoding": "identity", **(headers or {})}
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            for address in await resolve_host(get_host(url), is_exempt):
                outgoing = httpx.Request("GET" if body is None else "POST", url, headers=request_headers, content=body)
                try:
                    return await _send_pinned(addresses.pin_request(outgoing, address), url)
                except httpx.ConnectError:
                    continue
    except TimeoutError:
        raise UnreachableError(f"there was no answer within {REQUEST_TIMEOUT_SECONDS} seconds") from None
    except httpx.HTTPError:
        raise UnreachableError("the connection broke") from None
    raise UnreachableError("the connection was refused, or the certificate is not valid")


async def _send_pinned(pinned: httpx.Request, url: httpx.URL) -> FetchResponse:
    async with create_direct_transport(get_tls_context()) as transport:
        response = await transport.handle_async_request(pinned)
        content = bytearray()
        async for chunk in response.aiter_raw():
            content += chunk
            if len(content) >= MAX_BODY_BYTES:
                break
        await response.aclose()
    return FetchResponse(url, response.status_code, response.headers, content.decode("utf-8-sig", "replace"))


def resolve_link(base: httpx.URL | str, link: str) -> httpx.URL | None:
    """Return `link` resolved against `base`, or None unless it is an HTTP(S) URL without credentials."""
    try:
        url = httpx.URL(base).join(link.strip())
        is_page = url.scheme in ("http", "https") and get_host(url) and not url.userinfo and (url.port or 0) < 65536
        return url.copy_with(fragment=None, raw_path=url.raw_path) if is_page else None
    except httpx.InvalidURL, ValueError:
        return None


async def follow_redirects(
    url: httpx.URL | str,
    is_exempt: AddressExemption,
    *,
    headers: Mapping[str, str] | None = None,
    can_follow: Callable[[httpx.URL], bool] = lambda _: True,
) -> list[FetchResponse]:
    """Return every response of a redirect chain, stopping before a URL for which `can_follow` is false."""
    responses = [await send_request(url, is_exempt, headers=headers)]
    while responses[-1].status in (301, 302, 303, 307, 308) and len(responses) <= 5:
        target = resolve_link(responses[-1].url, responses[-1].headers.get("location", ""))
        if target is None or not can_follow(target):
            break
        responses.append(await send_request(target, is_exempt, headers=headers))
    return responses
