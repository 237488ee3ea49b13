"""Real Chromium: it keeps the cookies that we say it keeps, and its contexts make evidence files."""

import itertools
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

from doorlatch_core.cookies.browser import ObservedResponse, watch, write_report, write_report_async
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.evidence import read_evidence_file
from doorlatch_core.cookies.header import parse_set_cookie
from doorlatch_core.cookies.report import build_report
from doorlatch_core.cookies.settings import validate_options
from doorlatch_core.cookies.storage import MAX_LIFETIME_DAYS, evaluate_storage, is_secure_origin
from tests.core.cookies.fixtures import SAFE, list_rule_ids, run_site
from tests.support.tls import create_self_signed_context
from tests.support.waiting import wait_until

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
LAUNCH = {
    "executable_path": CHROMIUM,
    # Every name leads to the fixture site, so nothing leaves this computer.
    "args": [
        "--host-resolver-rules=MAP * 127.0.0.1",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ],
}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**LAUNCH, env={"HOME": str(tmp_path_factory.mktemp("browser"))})


@pytest.fixture
def context(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        yield context


def find_disagreements(context, site, host, responses):
    """Each response is a list of headers, sent to an empty cookie store."""
    scheme = "https" if site.tls else "http"
    site.add_page("/")
    page = context.new_page()
    page.goto(f"{scheme}://{host}:{site.port}/")
    mismatches = []
    for headers in responses:
        site.add_page("/a/b", *headers)
        page.evaluate("fetch('/a/b').then(response => response.status)")
        now = time.time()
        kept = {(c["name"], c["domain"], c["path"]): c for c in context.cookies()}
        if kept:
            context.clear_cookies()
        ours = {}
        for header in headers:
            cookie = parse_set_cookie(header.encode())
            placement = evaluate_storage(
                cookie, host=host, request_path="/a/b", secure_origin=is_secure_origin(scheme, host)
            )
            domain = placement.domain if placement.host_only else f".{placement.domain}"
            if not placement.rejections:
                ours[cookie.name.encode("latin-1").decode(), domain, placement.path] = cookie, header
        for key, (cookie, header) in ours.items():
            end, theirs = cookie.get_expiry_time(now), kept.pop(key, None)
            if end is not None and end <= now:
                agree = theirs is None
            else:
                expires = -1 if end is None else min(end, now + MAX_LIFETIME_DAYS * 86_400)
                agree = theirs is not None and (
                    (theirs["secure"], theirs["httpOnly"]) == (cookie.secure, cookie.http_only)
                    and theirs["value"] == cookie.value.encode("latin-1").decode()
                    and abs(theirs["expires"] - expires) < 120
                )
            if not agree:
                mismatches.append(("we say", header[:99], theirs and theirs["expires"]))
        mismatches += [("only Chromium keeps", key, [h[:99] for h in headers if h.startswith(key[0])]) for key in kept]
    return mismatches


def generate_combinations(host):
    """Every mix of prefix, flags and scope, under distinct names, in responses that fit Chromium's store."""
    mixes = itertools.product(
        ["", "__Secure-", "__hOsT-", "__Http-", "__Host-Http-"],
        ["", "; Secure", "; Secure; HttpOnly", "; HttpOnly"],
        ["", "; SameSite=None", "; Partitioned"],
        ["", "; Path=/", f"; Path=/; Domain={host}"],
    )
    headers = [f"{prefix}c{n}=v{''.join(rest)}" for n, (prefix, *rest) in enumerate(mixes)]
    return [headers[:90], headers[90:]]


def generate_edge_cases(host):
    parent = host.partition(".")[2]
    attributes = [
        *(f"Domain={domain}" for domain in (parent, f".{host}", host.upper(), f"{host}.", f"x.{host}", host[1:])),
        *(f"Domain={domain}" for domain in ("", ".", f"..{host}", "co.uk", "uk", "github.io", "bücher.example")),
        f"Domain={host}; Domain=",
        f"Domain=other.example; Domain={host}",
        *("Path=", "Path=x", "Path=/x; Path=/y", "Path=/x; Path=", f"Path=/{'x' * 1023}", f"Path=/{'x' * 1024}"),
        *(f"Max-Age={age}" for age in ("0", "-1", "+900", "900s", "9.5e3", "", "9" * 30, "-" + "9" * 30, "99999999")),
        *("Max-Age=900; Max-Age=0", "Max-Age=0; Max-Age=900", "Max-Age=900; Max-Age=x", "Max-Age=0; Max-Age=x"),
        *(f"Expires={date}" for date in ("Thu, 01 Jan 1970 00:00:00 GMT", "1-Jan-69 1:2:3", "never", "0", "-1")),
        "Expires=Thu, 01 Jan 1970 00:00:01 GMT; Max-Age=900",
        "Expires=Thu, 01 Jan 1970 00:00:01 GMT; Expires=never",
        "Expires=Mon, 01 Jan 0001 00:00:00 GMT",
        "Expires=Mon, 01 Jan 1600 00:00:00 GMT",
        "Expires=Mon, 01 Jan 1601 00:00:00 GMT",
        "Expires=Mon, 31 Feb 2001 00:00:00 GMT",
        "Expires=2001-01-01T00:00:00Z",
        *("SameSite=None; SameSite=Lax", "SameSite=Lax; SameSite=none", "SameSite=None; SameSite=x", "Secure=no"),
        *("x=\x01", "x=\x7f", "x=a\tb", "\tHttpOnly\t", "Priority=High; HttpOnly", f"Secure={'x' * 1025}"),
    ]
    pairs = ["a,x=b=c", "a b=c d", "é=ü", "t=a\tb", "t\tu=v", "k=\x1f", f"fit={'x' * 4093}", f"big={'x' * 4094}", "e="]
    nameless = ["alone", "=alone", "=", "=a=b", "__Host-x", "=__secure-x", "=__Http-x", "; Secure"]
    named = [*(f"c{n}=v; {attribute}" for n, attribute in enumerate(attributes)), *pairs]
    return [named, *([header] for header in nameless)]


@pytest.mark.parametrize(
    ("scheme", "host"),
    [
        ("https", "www.shop.co.uk"),
        ("https", "me.github.io"),
        ("http", "www.shop.example"),
        ("http", "localhost"),
        ("http", "app.localhost"),
        ("http", "127.0.0.1"),
    ],
)
def test_chromium_keeps_the_same_cookies(context, tmp_path, scheme, host):
    with run_site(
        create_self_signed_context(tmp_path / "certificate.pem", host) if scheme == "https" else None
    ) as site:
        assert find_disagreements(context, site, host, [*generate_combinations(host), *generate_edge_cases(host)]) == []


def test_chromium_agrees_on_the_http_state_cases(context, shared):
    cases = json.loads((shared / "data/tough-cookie/parser.json").read_text(encoding="utf-8"))
    responses = [case["received"] for case in cases if not case["test"].startswith("DISABLED")]
    with run_site() as site:
        assert find_disagreements(context, site, "home.example.org", responses) == []


def log_in(context, site, *cookies):
    site.add_page("/", body="<form action=/login method=post><button>Log in</button></form>")
    site.add_page("/account", body="<script>document.cookie = 'theme=CANARY-dark'</script><h1>Welcome</h1>")
    site.add_redirect("/login", "/account", *cookies)
    page = context.new_page()
    page.goto(site.origin)
    page.click("button")
    page.wait_for_selector("h1")
    return page


def reevaluate_report(directory, origin, **policy):
    settings = validate_options({"allowedOrigins": [origin], "evidenceDir": str(directory), "policy": policy})
    return build_report(read_evidence_file("login.json", settings), settings.policy)


def test_a_login_makes_an_evidence_file(context, site, tmp_path):
    context.add_cookies([{"name": "elsewhere", "value": "x", "url": "https://other.example"}])
    responses = watch(context)
    log_in(context, site, f"sid=CANARY-1; {SAFE}; Max-Age=900", "lost=CANARY-2; SameSite=None")
    report = write_report(context, tmp_path / "login.json", site.origin, {"authCookies": ["sid"]}, responses)

    seen = {e.observation.name: (e.observation.source, e.observation.store_status) for e in report.cookies}
    assert seen == {"sid": ("header", "present"), "lost": ("header", "not-observed"), "theme": ("browser", "present")}
    assert "CANARY" not in (tmp_path / "login.json").read_text()
    assert report.status == reevaluate_report(tmp_path, site.origin, authCookies=["sid"]).status == "passed"
    assert list_rule_ids(reevaluate_report(tmp_path, site.origin, authCookies=["sid"], allowedSameSite=["strict"])) == {
        "CG003"
    }


def test_a_login_window_that_has_closed_still_counts(context, site, tmp_path):
    responses = watch(context)
    page = log_in(context, site, "sid=a; Path=/; Secure; HttpOnly; SameSite=None")
    wait_until(
        lambda: not any(response.is_pending for response in responses),
        sleep=lambda seconds: page.wait_for_timeout(seconds * 1000),
    )
    page.close()
    report = write_report(context, tmp_path / "login.json", site.origin, {"authCookies": ["sid"]}, responses)
    assert list_rule_ids(report) == {"CG003"}


def test_headers_that_could_not_be_read_make_the_report_incomplete(context, site, tmp_path):
    log_in(context, site, f"sid=a; {SAFE}")
    unread = [ObservedResponse(httpx.URL(site.origin), is_pending=False)]
    assert write_report(context, tmp_path / "login.json", site.origin, None, unread).issues == ["collection-incomplete"]


def test_a_cookie_that_a_script_weakened_is_caught(context, site, tmp_path):
    responses = watch(context)
    page = log_in(context, site, "sid=a; Path=/; Secure; SameSite=Lax")
    page.evaluate("document.cookie = 'sid=a; Path=/; Max-Age=9999999'")
    report = write_report(context, tmp_path / "login.json", site.origin, {"authCookies": ["sid"]}, responses)
    assert list_rule_ids(report) == {"CG001", "CG002", "CG005"}


def test_a_cookie_that_the_browser_no_longer_holds_is_no_login(context, site, tmp_path):
    responses = watch(context)
    page = log_in(context, site, f"sid=a; {SAFE}", "by_header=a; Path=/", "by_script=a; Path=/; Secure; SameSite=Lax")
    page.goto(site.add_page("/failed", f"sid=; {SAFE}; Max-Age=0", "by_header=; Path=/; Max-Age=0", body="Try again"))
    page.evaluate("document.cookie = 'by_script=; Path=/; Max-Age=0'")
    for name, broken in (("sid", set()), ("by_header", set()), ("by_script", {"CG001"})):
        report = write_report(context, tmp_path / "login.json", site.origin, {"authCookies": [name]}, responses)
        for entry in (report, reevaluate_report(tmp_path, site.origin, authCookies=[name])):
            assert (entry.status, entry.issues) == ("incomplete", ["expected-auth-cookie-not-observed"])
            assert list_rule_ids(entry) == broken

    page.goto(site.add_page("/again", f"sid=b; {SAFE}", body="Welcome"))
    report = write_report(context, tmp_path / "login.json", site.origin, {"authCookies": ["sid"]}, responses)
    assert report.status == "passed"


def test_the_store_alone_is_evidence_too(context, site, tmp_path):
    log_in(context, site, "sid=a; Path=/deep; Secure; Partitioned")
    write_report(context, tmp_path / "login.json", site.origin)
    report = reevaluate_report(tmp_path, site.origin, authCookies=["sid"])
    assert (report.status, list_rule_ids(report), list_rule_ids(report, "review")) == ("failed", {"CG001"}, {"CG009"})


def test_a_closed_context_is_an_error(browser, tmp_path):
    context = browser.new_context()
    context.close()
    with pytest.raises(CookieAuditError) as raised:
        write_report(context, tmp_path / "login.json", "http://localhost")
    assert raised.value.code == "COLLECT"


def test_the_async_api(site, tmp_path):
    async def run():
        async with async_playwright() as playwright:
            context = await (await playwright.chromium.launch(**LAUNCH)).new_context()
            responses = watch(context)
            await (await context.new_page()).goto(site.add_page("/in", "sid=a; Secure; SameSite=Lax"))
            await write_report_async(context, tmp_path / "login.json", site.origin, responses=responses)

    with ThreadPoolExecutor(1) as thread:  # Playwright's sync API holds this thread's event loop
        thread.submit(anyio.run, run).result()
    report = reevaluate_report(tmp_path, site.origin, authCookies=["sid"])
    assert [(finding.rule_id, finding.evidence.source) for finding in report.findings] == [("CG001", "header")]
