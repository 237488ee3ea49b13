"""The proxy and trust-store set-up of every outgoing HTTP connection.

`httpx` serves Doorlatch's requests, and `httpx2` the MCP SDK and remote MCP servers. Both are imported lazily.
"""

import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from doorlatch_core import __version__
from doorlatch_core.net.addresses import is_loopback_host

if TYPE_CHECKING:
    from types import ModuleType

    import httpx
    import httpx2

CONNECT_TIMEOUT_SECONDS = 20
# Node and uvicorn close an idle connection after five seconds, and a request sent just then has an unknown outcome.
KEEPALIVE_EXPIRY_SECONDS = 4
MAX_KEEPALIVE_CONNECTIONS = 20
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def create_ssl_context() -> ssl.SSLContext:
    """Trust the operating system's store, which includes any company authority."""
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def create_client(url: str | None = None) -> httpx.AsyncClient:
    """Return a client that uses the system's proxies and has no read timeout.

    The system's proxy exceptions are looked up for the host of `url`. Raises ValueError or httpx.InvalidURL if `url`
    or a proxy setting is malformed.
    """
    import httpx

    return httpx.AsyncClient(verify=create_ssl_context(), **_build_client_options(httpx, url))


def create_sdk_client(url: str) -> httpx2.AsyncClient:
    """Like `create_client`, for an MCP server. SSL_CERT_FILE or SSL_CERT_DIR, if set, replaces the system's store."""
    import httpx2

    return httpx2.AsyncClient(**_build_client_options(httpx2, url))


def create_direct_transport(ssl_context: ssl.SSLContext | None = None) -> httpx.AsyncHTTPTransport:
    """Return a transport for `pin_request`. Unlike a client, it has no proxy, cookie jar, .netrc or redirects."""
    import httpx

    return httpx.AsyncHTTPTransport(verify=ssl_context or create_ssl_context())


def find_proxy(url: str) -> str | None:
    """Return the proxy URL for `url`, for a library that reads neither the system's settings nor NO_PROXY."""
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("http")
    if not proxy or _is_direct_host(urlsplit(url).hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_direct_host(host: str) -> bool:
    """Loopback never goes through a proxy, which would see plain text."""
    return is_loopback_host(host) or bool(proxy_bypass(host))


def _build_client_options(library: ModuleType, url: str | None) -> dict[str, Any]:
    direct_hosts = set(_LOOPBACK_HOSTS)
    # Neither library reads the proxy exceptions of macOS and Windows.
    if url and (host := library.URL(url).host) and _is_direct_host(host):
        direct_hosts.add(host)
    return {
        "headers": {"User-Agent": f"Doorlatch/{__version__}"},
        "mounts": {f"all://[{host}]" if ":" in host else f"all://{host}": None for host in direct_hosts},
        "timeout": library.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
        "limits": library.Limits(
            max_connections=None,
            max_keepalive_connections=MAX_KEEPALIVE_CONNECTIONS,
            keepalive_expiry=KEEPALIVE_EXPIRY_SECONDS,
        ),
    }
