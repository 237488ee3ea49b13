"""Every connection here goes to a loopback fixture. Other addresses meet a transport that only takes notes."""

import socket
import sys
import threading
from ipaddress import ip_address

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.origins import get_origin, parse_url
from doorlatch_core.cookies.scan import scan_url, validate_target
from doorlatch_core.cookies.settings import CookiePolicy
from tests.core.cookies.fixtures import run_site
from tests.support.tls import create_self_signed_context

pytestmark = pytest.mark.anyio


async def fetch_page(url, timeout_ms=10_000):
    return await scan_url(httpx.URL(url), CookiePolicy(), timeout_ms)


async def get_scan_error(url, timeout_ms=10_000):
    with pytest.raises(CookieAuditError) as raised:
        await fetch_page(url, timeout_ms)
    assert "canary" not in str(raised.value).lower()
    return f"{raised.value.code}: {raised.value}"


@pytest.fixture
def offline(monkeypatch):
    """Replaces the network: `answers` is what DNS says, in turn, and `sent` what would have been requested."""
    answers, sent = [], []

    async def record_request(_, request):
        sent.append(request)
        return httpx.Response(302, headers={"Location": "/next"}) if len(sent) == 1 else httpx.Response(200)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", record_request)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (a, 0)) for a in answers.pop(0)])
    return answers, sent


@pytest.mark.parametrize(
    "url",
    [
        *("http://example.com/", "https://example.com:8443/", "https://www.example.com/", "http://127.0.0.1/"),
        *("https://user:CANARY@example.com/", "https://example.com/?CANARY", "https://example.com/#CANARY"),
        *("https://example.com@other.example/", "https://example.com\\@other.example/", "https://example.com./"),
        *("example.com", "file:///CANARY", "", "https://[", "https://example.com:99999", "https://xn--/"),
        *("https://example.com/a\r\nb", "https://example.com/\ud800", "https://example.com/" + "a" * 2029),
    ],
    ids=lambda url: ascii(url[:40]),
)
def test_only_plain_addresses_on_listed_origins(url):
    with pytest.raises(CookieAuditError) as raised:
        validate_target(url, ["https://example.com"])
    assert raised.value.code == "TARGET"
    assert "CANARY" not in str(raised.value)


def test_url_variants_have_the_same_origin():
    assert validate_target(" HTTPS://Example.COM:443/A b ", ["https://example.com"]).raw_path == b"/A%20b"
    assert validate_target("http://[::1]:81", ["http://[::1]:81"]).port == 81


@given(st.lists(st.sampled_from(["http:", "//", "example.com", "xn--", "::1", "80", *"/\\@:[].%?# é\t。"]), max_size=8))
def test_any_location_is_refused_or_stays_on_its_origin(parts):
    if url := parse_url("".join(parts), base=httpx.URL("http://example.com/a/b")):
        assert httpx.Request("GET", url).headers["host"] == get_origin(url).removeprefix("http://")


async def test_the_name_is_resolved_once_and_that_address_is_used(offline):
    answers, sent = offline
    answers += [["2606:4700::1111", "8.8.8.8"], ["127.0.0.1"]]
    await fetch_page("https://shop.example/")
    assert [(r.url.host, r.headers["host"]) for r in sent] == [("8.8.8.8", "shop.example")] * 2


@pytest.mark.parametrize("answer", ["10.0.0.1", "127.0.0.1", "::ffff:192.168.0.1", "2606:4700::1111"])
async def test_private_and_remote_ipv6_addresses_get_no_request(offline, answer):
    answers, sent = offline
    answers.append([answer])
    assert (await get_scan_error("https://shop.example/")).startswith("TARGET")
    if answer != "127.0.0.1":
        assert (await get_scan_error(httpx.URL(scheme="http", host=answer))).startswith("TARGET")
    assert sent == []


async def test_a_lookup_that_hangs_is_timed_out(offline, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: release.wait() and [])
    assert "within 100 ms" in await get_scan_error("https://shop.example/", 100)
    release.set()


async def test_five_redirects_are_followed_with_no_cookies_credentials_or_proxy(site, home, monkeypatch):
    (home / ".netrc").write_text("machine 127.0.0.1 login me password secret\n")
    for hop in range(6):
        site.add_redirect(f"/{hop}?a=b", f"{hop + 1}?a=b#part", f"c{hop}=v")
    site.add_page("/6?a=b", "last=v")
    with run_site() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.origin)
        monkeypatch.setenv("NO_PROXY", "")
        collection = await fetch_page(f"{site.origin}/1?a=b")
    assert [cookie.name for cookie in collection.observations] == ["c1", "c2", "c3", "c4", "c5", "last"]
    assert {line.split()[0] for request in site.requests for line in request} == {
        *("GET", "Host:", "User-Agent:", "Accept:", "Connection:")
    }
    assert proxy.requests == []
    assert "REDIRECT: The page redirects more than 5" in await get_scan_error(f"{site.origin}/0?a=b")


async def test_a_redirect_stays_on_its_origin(site):
    with run_site() as other:
        host = f"127.0.0.1:{site.port}"
        locations = [
            other.add_page("/CANARY"),
            f"http://localhost:{site.port}/",
            f"https://{host}/",
            f"http://a:b@{host}/",
        ]
        for location in (*locations, "", "http://[CANARY", "javascript:CANARY"):
            assert (await get_scan_error(site.add_redirect("/", location))).startswith("REDIRECT")
        assert (other.requests, len(site.requests)) == ([], 7)


async def test_the_body_is_not_awaited(site):
    url = site.add_raw_response(
        "/", b"HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nContent-Length: 99999999\r\n\r\n", site.release
    )
    assert len((await fetch_page(url)).observations) == 1


async def test_answers_that_cannot_be_audited(site):
    assert "NETWORK: The site answered with HTTP status 500" in await get_scan_error(
        site.add_page("/a", "a=CANARY", status=500)
    )
    assert "NETWORK: The site did not answer" in await get_scan_error(
        site.add_raw_response("/b", b"HTTP/1.1 200 OK\r\n", site.release), 100
    )
    assert "not valid HTTP" in await get_scan_error(site.add_page("/c", "a=CANARY\0"))
    assert "32 KiB" in await get_scan_error(site.add_page("/d", *[f"a={'x' * 4000}"] * 9))
    assert (await get_scan_error(site.add_page("/e", "a=" + "CANARY" * 200_000))).startswith("NETWORK")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert (await get_scan_error(f"http://127.0.0.1:{closed.getsockname()[1]}/", 3000)).startswith("NETWORK")


async def test_a_thousand_observations_at_most(site):
    url = site.add_page("/", *(f"c{n}=v" for n in range(1000)))
    assert len((await fetch_page(url)).observations) == 1000
    assert (await get_scan_error(site.add_redirect("/more", "/", "one=more"))).startswith("INPUT")


async def test_localhost_is_tried_on_its_other_address(site, monkeypatch):
    send = httpx.AsyncHTTPTransport.handle_async_request

    async def refuse_ipv6(transport, request):
        if request.url.host == "::1":
            raise httpx.ConnectError("refused")
        return await send(transport, request)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", refuse_ipv6)
    monkeypatch.setattr(
        "doorlatch_core.cookies.scan.resolve_host", lambda *_, **__: [*map(ip_address, ["::1", "127.0.0.1"])]
    )
    site.add_page("/", "a=b")
    assert (await fetch_page(f"http://localhost:{site.port}/")).observations[0].domain == "localhost"


async def test_the_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    certificate = tmp_path / "certificate.pem"
    with run_site(create_self_signed_context(certificate, "app.localhost")) as site:
        site.add_page("/", "a=b")
        assert "certificate" in await get_scan_error(f"https://app.localhost:{site.port}/")
        if sys.platform != "linux":
            pytest.skip("only the real user's certificate store can vouch for the test's certificate")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert len((await fetch_page(f"https://app.localhost:{site.port}/")).observations) == 1
        assert "certificate" in await get_scan_error(f"https://other.localhost:{site.port}/")
