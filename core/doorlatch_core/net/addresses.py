"""Classifies IP addresses, and pins a request to the address that was checked."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING

from doorlatch_core.base.errors import DoorlatchError

if TYPE_CHECKING:
    import httpx

IpAddress = IPv4Address | IPv6Address

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Ranges for which `is_global` is true in some Python versions, although they contain no public site.
_NEVER_PUBLIC = tuple(
    map(ip_network, ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20"))
)


class AddressScope(StrEnum):
    """Whether an IP address is loopback, private or public."""

    LOOPBACK = "loopback"
    PRIVATE = "private"  # anything that is neither this computer nor the public internet
    PUBLIC = "public"


class AddressRefusedError(DoorlatchError):
    """The host resolves to a forbidden address. The message names neither the host nor the address."""


def classify_address(address: IpAddress | str) -> AddressScope:
    """An IPv6 address that embeds an IPv4 address is classified by the embedded one."""
    parsed = ip_address(address) if isinstance(address, str) else address
    if isinstance(parsed, IPv6Address):
        if parsed.ipv4_mapped:
            return classify_address(parsed.ipv4_mapped)
        if parsed in _NAT64:
            is_public = classify_address(IPv4Address(parsed.packed[-4:])) is AddressScope.PUBLIC
            return AddressScope.PUBLIC if is_public else AddressScope.PRIVATE
        if not parsed.is_loopback and parsed not in _GLOBAL_UNICAST:
            return AddressScope.PRIVATE
    if parsed.is_loopback:
        return AddressScope.LOOPBACK
    if parsed.is_global and not parsed.is_multicast and not any(parsed in network for network in _NEVER_PUBLIC):
        return AddressScope.PUBLIC
    return AddressScope.PRIVATE


@lru_cache(maxsize=256)
def parse_ip_literal(host: str) -> IpAddress | None:
    """Parse `host` in any form that a browser accepts (`[::1]`, `127.1`, `0x7f000001`). Return None for a DNS name."""
    with suppress(ValueError):
        return ip_address(host.removeprefix("[").removesuffix("]"))
    if host.replace(".", "").isalnum():  # inet_aton would ignore whatever follows a space
        with suppress(OSError):
            return IPv4Address(socket.inet_aton(host.removesuffix(".")))
    return None


@lru_cache(maxsize=256)
def is_loopback_host(host: str) -> bool:
    """Whether `host` is loopback without a DNS lookup, as `localhost` and `127.0.0.1` are."""
    if address := parse_ip_literal(host):
        return classify_address(address) is AddressScope.LOOPBACK
    return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"


def resolve_host(host: str, *, remote_ipv6: bool = True) -> list[IpAddress]:
    """Resolve `host` once, and return the addresses that a request may use, IPv4 first.

    They are loopback if `is_loopback_host(host)`, and public otherwise, so a DNS name cannot reach this computer.
    Raises AddressRefusedError, or OSError if the lookup fails. It blocks, with no timeout.
    """
    if address := parse_ip_literal(host):
        answers = [address]
    elif is_loopback_host(host):
        answers = [IPv4Address("127.0.0.1"), IPv6Address("::1")]
    else:
        try:
            answers = [ip_address(answer[4][0]) for answer in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
        except UnicodeError as error:
            raise OSError("not a valid host name") from error
    return filter_usable_addresses(host, answers, remote_ipv6=remote_ipv6)


def filter_usable_addresses(host: str, answers: Sequence[IpAddress], *, remote_ipv6: bool = True) -> list[IpAddress]:
    """Apply the rules of `resolve_host` to `answers`. One forbidden address refuses the whole host."""
    expected = AddressScope.LOOPBACK if is_loopback_host(host) else AddressScope.PUBLIC
    if any(classify_address(address) is not expected for address in answers):
        raise AddressRefusedError("That host leads to a private network address. Use a public site, or localhost.")
    usable = [
        address for address in answers if address.version == 4 or remote_ipv6 or expected is AddressScope.LOOPBACK
    ]
    if not usable:
        raise AddressRefusedError("That host has no IPv4 address. Use a site that has one, or localhost.")
    return sorted(dict.fromkeys(usable), key=lambda address: address.version)


def pin_request(request: httpx.Request, address: IpAddress) -> httpx.Request:
    """Make `request` connect to `address`. The Host header and the certificate check keep the host name.

    Send it with no proxy (`trust_env=False`) and without following redirects, or the pin has no effect. Do not share a
    connection pool between host names: pinned to one address, they would count as one origin.
    """
    request.extensions = {**request.extensions, "sni_hostname": request.url.raw_host.decode("ascii")}
    request.url = request.url.copy_with(host=str(address))
    return request
