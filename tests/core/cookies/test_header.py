import json
import time
from datetime import UTC
from email.utils import format_datetime
from urllib.parse import urljoin, urlsplit

import pytest
import setcookie
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.cookies.dates import parse_cookie_date
from doorlatch_core.cookies.header import parse_set_cookie
from doorlatch_core.cookies.origins import is_domain_match
from doorlatch_core.cookies.storage import evaluate_storage

PAGE = "http://home.example.org:8888/cookie-parser"
IN_2015 = 1_420_070_400


def get_returned_cookies(case, *, keep_nameless):
    """The cookies that a browser would send with the case's second request."""
    jar = {}
    for header in case["received"]:
        cookie = parse_set_cookie(header)
        placement = evaluate_storage(
            cookie, host="home.example.org", request_path="/cookie-parser", secure_origin=False
        )
        if not placement.rejections and (cookie.name or keep_nameless):
            jar[cookie.name, placement.domain, placement.host_only, placement.path] = cookie
    target = urlsplit(urljoin(PAGE, case.get("sent-to", "/cookie-parser-result")))
    return sorted(
        (name, cookie.value)
        for (name, domain, host_only, path), cookie in jar.items()
        if (domain == target.hostname if host_only else is_domain_match(domain, target.hostname))
        and (target.path == path or target.path.startswith(path.removesuffix("/") + "/"))
        and ((end := cookie.get_expiry_time(IN_2015)) is None or end > IN_2015)
    )


def test_the_http_state_cases(shared):
    cases = json.loads((shared / "data/tough-cookie/parser.json").read_text(encoding="utf-8"))
    expected = {
        case["test"]: sorted((entry["name"], entry["value"]) for entry in case["sent"])
        for case in cases
        if not case["test"].startswith("DISABLED")
    }
    assert len(expected) == 218

    def differing(**options):
        return {
            c["test"]
            for c in cases
            if c["test"] in expected and get_returned_cookies(c, **options) != expected[c["test"]]
        }

    # The cases predate RFC 6265bis, which lets an empty Domain cancel an earlier one and keeps nameless cookies.
    # test_chromium.py shows that Chromium does both.
    assert differing(keep_nameless=False) == {"OPTIONAL_DOMAIN0042"}
    assert len(differing(keep_nameless=True)) == 1 + 21


@pytest.mark.parametrize(
    "extra", ["Partitioned", "Priority=High", "Expires=Wed, 01 Jan 2031 00:00:00 GMT", "a,x=b", ""]
)
def test_no_attribute_hides_the_cookie_or_its_flags(extra):
    cookie = parse_set_cookie(f"sid=a,x=b; {extra}; secure; HTTPONLY=no")
    assert (cookie.name, cookie.value, cookie.secure, cookie.http_only) == ("sid", "a,x=b", True, True)


def test_ignored_and_repeated_attributes_are_noted():
    cookie = parse_set_cookie(f"a=b; Max-Age=5; Max-Age=soon; SameSite=Lax; SameSite=None; Path=/{'x' * 1024}")
    assert (cookie.max_age, cookie.same_site, cookie.path) == (None, "none", None)
    assert (cookie.invalid, cookie.conflicting, cookie.oversized) == ({"max-age"}, {"max-age", "samesite"}, {"path"})


def test_the_value_stays_out_of_tracebacks_and_logs():
    assert "CANARY" not in repr(parse_set_cookie("sid=CANARY"))


ATTRIBUTES = ["Secure", "httponly", "Path=/a", "Max-Age=7", "SameSite=Strict", "Domain=.A.example", "x=y"]


@given(st.text("abc_", min_size=1), st.text('abc=," '), st.lists(st.sampled_from(ATTRIBUTES), unique=True))
def test_agrees_with_an_independent_parser(name, value, attributes):
    header = "; ".join([f"{name}={value}", *attributes])
    ours, theirs = parse_set_cookie(header), setcookie.parse(header)
    for field in ("name", "value", "secure", "http_only", "path", "max_age", "domain"):
        assert getattr(ours, field) == getattr(theirs, field)


@given(st.lists(st.binary() | st.sampled_from([b"Max-Age=", b"Expires=", b"Domain=", b";", b"=", b"9" * 999, b"."])))
def test_any_bytes_are_read(parts):
    cookie = parse_set_cookie(b"".join(parts))
    assert evaluate_storage(cookie, host="a.example.com", request_path="/", secure_origin=True).path.startswith("/")
    assert ";" not in cookie.name + cookie.value
    assert (cookie.get_expiry_time(time.time()) or 0) < 2e12


@given(st.datetimes(timezones=st.just(UTC)).filter(lambda moment: moment.year > 1600))
def test_dates_round_trip(moment):
    assert parse_cookie_date(format_datetime(moment, usegmt=True)) == moment.replace(microsecond=0).timestamp()


DATE_PARTS = ["Thu,", "1", "31", "69", "70", "1601", "2031", "feb", "JANUARY", "1:2:3", "24:00:00", "10:00", "5th"]


@given(st.permutations(DATE_PARTS), st.sampled_from(" -/"))
def test_odd_dates_agree_with_an_independent_parser(parts, separator):
    text = separator.join(parts)
    theirs = setcookie.parse_date(text)
    assert parse_cookie_date(text) == (theirs and theirs.timestamp())
