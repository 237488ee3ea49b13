import socket
import sys
from ipaddress import ip_address

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.net.addresses import (
    AddressRefusedError,
    AddressScope,
    classify_address,
    is_loopback_host,
    parse_ip_literal,
    pin_request,
    resolve_host,
)

LOOPBACK = "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1"
PRIVATE = """0.0.0.0 10.1.2.3 100.64.0.1 169.254.169.254 168.63.129.16 172.16.0.1 192.0.0.9 192.168.1.1 198.18.0.1
203.0.113.5 224.0.0.1 240.0.0.1 255.255.255.255 :: ::7f00:1 ::808:808 ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::7f00:1
64:ff9b::a00:1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1%eth0 fec0::1 ff0e::1"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 ::ffff:8.8.8.8 64:ff9b::808:808 2606:4700::1111"


@pytest.fixture
def dns(monkeypatch):
    """Answers look-ups from a list, so that nothing leaves this process."""
    answers = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (answer, 0)) for answer in answers])
    return answers


@pytest.mark.parametrize(
    ("reach", "addresses"),
    [(AddressScope.LOOPBACK, LOOPBACK), (AddressScope.PRIVATE, PRIVATE), (AddressScope.PUBLIC, PUBLIC)],
)
def test_classify(reach, addresses):
    assert [address for address in addresses.split() if classify_address(address) is not reach] == []


# Windows cannot tell the last address from an error, so there it is looked up as a name, and judged then.
@given(st.ip_addresses(v=4).filter(lambda address: sys.platform != "win32" or int(address) < 2**32 - 1))
def test_every_form_of_an_address_is_classified_alike(address):
    assert classify_address(f"::ffff:{address}") is classify_address(address)
    assert parse_ip_literal(str(int(address))) == parse_ip_literal(hex(int(address))) == address


def test_loopback_hosts_are_detected_without_a_lookup():
    assert all(map(is_loopback_host, ["localhost", "App.LOCALHOST.", "127.1", "[::1]", "0177.0.0.1"]))
    assert not any(map(is_loopback_host, ["localhost.example.com", "notlocalhost", "127.0.0.1.example", "127.1 x", ""]))


def test_localhost_and_literals_need_no_lookup(dns):
    dns.append("10.0.0.1")
    assert resolve_host("localhost", remote_ipv6=False) == [ip_address("127.0.0.1"), ip_address("::1")]
    assert resolve_host("8.8.8.8") == [ip_address("8.8.8.8")]


@pytest.mark.parametrize("answers", [["10.0.0.1"], ["127.0.0.1"], ["8.8.8.8", "192.168.0.1"], ["8.8.8.8", "::1"]])
def test_one_answer_that_is_not_public_refuses_the_name(dns, answers):
    dns += answers
    with pytest.raises(AddressRefusedError):
        resolve_host("example.com")


def test_remote_ipv6_can_be_left_out(dns):
    dns.append("2606:4700::1111")
    with pytest.raises(AddressRefusedError, match="IPv4"):
        resolve_host("example.com", remote_ipv6=False)
    dns.append("8.8.8.8")
    assert resolve_host("example.com", remote_ipv6=False) == [ip_address("8.8.8.8")]
    assert resolve_host("example.com") == [ip_address("8.8.8.8"), ip_address("2606:4700::1111")]


@pytest.mark.parametrize(("address", "host"), [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_a_pinned_request_keeps_its_name(address, host):
    request = pin_request(httpx.Request("GET", "https://bücher.example:8443/a"), ip_address(address))
    assert str(request.url) == f"https://{host}:8443/a"
    assert request.headers["host"] == "xn--bcher-kva.example:8443"
    assert request.extensions["sni_hostname"] == "xn--bcher-kva.example"
