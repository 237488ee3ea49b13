"""Fetches one page's headers, within fixed bounds, and observes the cookies that they set."""

import ssl
from collections.abc import Sequence
from functools import partial

import anyio
import httpx

from doorlatch_core import __version__
from doorlatch_core.cookies.collect import CookieCollector, check_cookie_count
from doorlatch_core.cookies.deletions import mark_deleted_cookies
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.observation import CookieCollection
from doorlatch_core.cookies.origins import MAX_URL_LENGTH, get_host, get_origin, parse_url
from doorlatch_core.cookies.settings import CookiePolicy
from doorlatch_core.net.addresses import AddressRefusedError, IpAddress, is_loopback_host, pin_request, resolve_host
from doorlatch_core.net.http_client import create_direct_transport

MAX_REDIRECTS = 5
MAX_HEADER_BYTES = 32 * 1024

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_HEADERS = {"User-Agent": f"Doorlatch-CookieAudit/{__version__}", "Accept": "*/*", "Connection": "close"}


def validate_target(text: str, allowed_origins: Sequence[str], *, any_loopback: bool = False) -> httpx.URL:
    url = parse_url(text) if len(text) <= MAX_URL_LENGTH else None
    if url is None or url.query or url.fragment:
        raise CookieAuditError(
            "TARGET",
            f"Give an http:// or https:// address of at most {MAX_URL_LENGTH:,} characters, "
            "with no user name, password, query (?) or fragment (#).",
        )
    if get_origin(url) not in allowed_origins and not (any_loopback and is_loopback_host(get_host(url))):
        setting = "Add it with --allow-origin" if any_loopback else "Ask the user to add it to allowedOrigins"
        raise CookieAuditError(
            "TARGET", f"That site is not an allowed origin: scheme, host and port must match. {setting}."
        )
    return url


async def scan_url(url: httpx.URL, policy: CookiePolicy, timeout_ms: int) -> CookieCollection:
    """`url` must come from `validate_target`."""
    collector = CookieCollector(policy)
    async with create_direct_transport() as transport:
        try:
            with anyio.fail_after(timeout_ms / 1000):
                await _follow_redirects(transport, url, collector)
        except TimeoutError:
            raise CookieAuditError(
                "NETWORK", f"The site did not answer within {timeout_ms:,} ms. Check that it is up, then try again."
            ) from None
        except (httpx.HTTPError, OSError) as error:
            raise CookieAuditError("NETWORK", _describe_error(error)) from None
    observations = collector.finish()
    mark_deleted_cookies(observations)
    return CookieCollection(observations, "http", get_origin(url), producer="cookieguard-http-scan")


async def _follow_redirects(transport: httpx.AsyncHTTPTransport, url: httpx.URL, collector: CookieCollector) -> None:
    addresses = await _resolve_host(get_host(url))
    cookie_count = 0
    for _ in range(MAX_REDIRECTS + 1):
        response, address = await _fetch_headers(transport, url, addresses)
        addresses = [address]
        headers = response.headers.raw
        if sum(len(name) + len(value) + len(b": \r\n") for name, value in headers) > MAX_HEADER_BYTES:
            raise CookieAuditError(
                "NETWORK", "The site sent more than 32 KiB of headers. Audit a page that sends fewer."
            )
        cookie_count += sum(name.lower() == b"set-cookie" for name, _ in headers)
        check_cookie_count(cookie_count)
        collector.add_response(url, headers)
        if response.is_success:
            return
        if response.status_code not in _REDIRECTS:
            raise CookieAuditError(
                "NETWORK", f"The site answered with HTTP status {response.status_code}. Audit a page that loads."
            )
        url = _get_redirect_url(url, response.headers.get_list("location"))
    raise CookieAuditError(
        "REDIRECT", f"The page redirects more than {MAX_REDIRECTS} times. Audit the page where it ends."
    )


async def _resolve_host(host: str) -> list[IpAddress]:
    try:
        return await anyio.to_thread.run_sync(partial(resolve_host, host, remote_ipv6=False), abandon_on_cancel=True)
    except AddressRefusedError as error:
        raise CookieAuditError("TARGET", str(error)) from None
    except OSError:
        raise CookieAuditError(
            "NETWORK", "The site's name was not found. Check its spelling and the network."
        ) from None


async def _fetch_headers(
    transport: httpx.AsyncHTTPTransport, url: httpx.URL, addresses: list[IpAddress]
) -> tuple[httpx.Response, IpAddress]:
    """Send a GET to the first of `addresses` that accepts a connection, and close it without reading the body."""
    address, *others = addresses
    try:
        response = await transport.handle_async_request(
            pin_request(httpx.Request("GET", url, headers=_HEADERS), address)
        )
    except httpx.ConnectError as error:
        if not others or _is_tls_failure(error):
            raise
        return await _fetch_headers(transport, url, others)
    await response.aclose()
    return response, address


def _get_redirect_url(url: httpx.URL, locations: list[str]) -> httpx.URL:
    redirect_url = parse_url(locations[0], base=url) if len(set(locations)) == 1 and locations[0] else None
    if redirect_url is None:
        raise CookieAuditError("REDIRECT", "The page redirects without one usable address. Check its Location header.")
    if get_origin(redirect_url) != get_origin(url):
        raise CookieAuditError(
            "REDIRECT", "The page redirects to another origin. Allow that origin, and audit it directly."
        )
    return redirect_url


def _describe_error(error: Exception) -> str:
    """The library's own message can quote a header, so it is never passed on."""
    if _is_tls_failure(error):
        return "No trusted HTTPS connection could be made. Check the site's certificate, and that it speaks HTTPS."
    if isinstance(error, httpx.ConnectError):
        return "The site took no connection. Check that it is running, and the port."
    return "The site's answer was cut short, too large or not valid HTTP. Check that the page loads in a browser."


def _is_tls_failure(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, ssl.SSLError) or _is_tls_failure(error.__cause__ or error.__context__)
    )
