"""TCP keep-alive for connections to remote servers, and the checks that keep their credentials private."""

import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.urls import is_private_in_transit
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names

# After sleep or a network change, a dead connection raises no error, so an idle one is probed.
DEAD_PEER_TIMEOUT_SECONDS = 45
PROBE_INTERVAL_SECONDS, PROBE_COUNT = 5, 5
TCP_OPTIONS = {  # each system has some of them
    "TCP_KEEPIDLE": DEAD_PEER_TIMEOUT_SECONDS - PROBE_COUNT * PROBE_INTERVAL_SECONDS,
    "TCP_KEEPALIVE": DEAD_PEER_TIMEOUT_SECONDS - PROBE_COUNT * PROBE_INTERVAL_SECONDS,  # the same, on macOS
    "TCP_KEEPINTVL": PROBE_INTERVAL_SECONDS,
    "TCP_KEEPCNT": PROBE_COUNT,
    "TCP_USER_TIMEOUT": DEAD_PEER_TIMEOUT_SECONDS * 1000,  # no probe is sent while data waits to be acknowledged
}


async def enable_tcp_keepalive(event_name: str, info: dict[str, Any]) -> None:
    """For a request's `trace` extension. httpx's own `socket_options` do not reach the proxies that it finds."""
    if event_name.endswith(".connect_tcp.complete"):
        connection = info["return_value"].get_extra_info("socket")
        with suppress(OSError):  # it has closed already, or the system is too old for an option
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in TCP_OPTIONS.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def has_credentials(server: ServerSettings, url: httpx2.URL, headers: dict[str, str]) -> bool:
    is_named = any(name.lower() in ("authorization", "cookie") for name in headers)
    return bool(
        is_named
        or list_placeholder_names(server, "secret")
        or url.userinfo
        or mask_value([headers, dict(url.params)])[1]
    )


def require_safe_destination(server: ServerSettings, url: httpx2.URL, headers: dict[str, str]) -> None:
    """`server` is the accepted configuration, with its placeholders unexpanded."""
    if url.scheme not in ("http", "https") or not url.host:
        raise DoorlatchError("Its address must start with https:// or http://. Correct it in the server's settings.")
    marked = PLACEHOLDER.sub(lambda placeholder: "\0" if placeholder[1].lower() == "app" else "x", server.url or "")
    if list_placeholder_names(server, "secret") and "\0" in (urlsplit(marked).netloc or marked):
        raise DoorlatchError(
            "It uses a stored token, so the AI app may not choose its address. Put the address in its settings."
        )
    if has_credentials(server, url, headers) and not is_private_in_transit(url):
        raise DoorlatchError(
            "Its address starts with http://, so its token would cross the network unencrypted. "
            "Change the address to https://."
        )
