import time
from email.utils import formatdate

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.cookies import catalog
from doorlatch_core.cookies.baseline import AuditBaseline
from doorlatch_core.cookies.capabilities import build_json_schema
from doorlatch_core.cookies.evidence import read_input
from doorlatch_core.cookies.report import Report, build_report, format_json
from doorlatch_core.cookies.results import build_audit_result
from doorlatch_core.cookies.settings import validate_policy
from doorlatch_core.cookies.text import format_report
from doorlatch_core.cookies.triage import guess_purpose
from tests.core.cookies.fixtures import ORIGIN, SAFE, audit_headers, build_document, collect_cookies, list_rule_ids

DAY = 86_400


@pytest.mark.parametrize(
    ("header", "policy", "confirmed", "review"),
    [
        (f"sid=a; {SAFE}", {}, "", ""),
        ("sid=a; Secure; SameSite=Lax", {}, "CG001", ""),
        ("sid=a; HttpOnly; SameSite=Strict", {}, "CG002", ""),
        ("sid=a; Secure; HttpOnly; SameSite=None", {}, "CG003", ""),
        ("sid=a; Secure; HttpOnly; SameSite=None", {"allowedSameSite": ["none"]}, "", ""),
        ("sid=a; Secure; HttpOnly", {}, "", "CG009"),
        ("sid=a; Secure; HttpOnly", {"requireExplicitSameSite": True}, "CG003", "CG009"),
        ("sid=a; Secure; HttpOnly; SameSite=Lux", {"requireExplicitSameSite": True}, "CG003", "CG009"),
        (f"sid=a; {SAFE}; Domain=example.com", {}, "", "CG004"),
        (f"sid=a; {SAFE}; Domain=example.com", {"requireHostOnly": True}, "CG004", ""),
        (f"sid=a; {SAFE}; Max-Age={30 * DAY}", {}, "", ""),
        (f"sid=a; {SAFE}; Max-Age={30 * DAY + 1}", {}, "CG005", ""),
        (f"sid=a; {SAFE}; Max-Age=60; Expires=1 Jan 9999 0:0:0", {}, "", ""),
        (f"sid=a; {SAFE}; Expires=1 Jan 9999 0:0:0", {"maxLifetimeDays": 400}, "DL005", ""),
        (f"__Host-sid=a; {SAFE}", {}, "", ""),
        (f"__HOST-sid=a; {SAFE}; Domain=example.com", {}, "CG006", "CG004"),
        ("__host-sid=a; Secure; HttpOnly; SameSite=Lax", {}, "CG006", ""),
        ("__sEcUrE-sid=a; HttpOnly; SameSite=Lax", {}, "CG002 CG006", ""),
        ("__Host-Http-sid=a; Path=/; Secure; SameSite=Lax", {}, "CG001 DL001", ""),
        ("sid=a; HttpOnly; SameSite=None", {}, "CG002 CG003 DL002", ""),
        ("sid=a; HttpOnly; SameSite=Lax; Partitioned", {}, "CG002 DL003", ""),
        (f"sid={'a' * 4094}; {SAFE}", {}, "DL006", ""),
        (f"sid=a; {SAFE}; Domain={'a' * 1025}", {}, "DL007", ""),
        (f"sid=a; {SAFE}; Domain=com", {}, "DL008", "CG004 CG009"),
        (f"sid=a; {SAFE}; Domain=ample.com", {}, "DL008", "CG004 CG009"),
        (f"sid=a\x01; {SAFE}", {}, "DL009", ""),
        (f"sid=a; SameSite=None; {SAFE}", {}, "DL010", "CG009"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_rules(header, policy, confirmed, review):
    report = audit_headers(header, authCookies=[header.partition("=")[0]], **policy)
    assert (list_rule_ids(report), list_rule_ids(report, "review")) == (set(confirmed.split()), set(review.split()))


def test_loopback_counts_as_secure_but_gets_no_other_favour():
    assert list_rule_ids(audit_headers(f"sid=a; {SAFE}", url="http://www.example.com")) == {"DL004"}
    local = {"url": "http://127.0.0.1:3000", "authCookies": ["__Host-sid"]}
    assert audit_headers(f"__Host-sid=a; {SAFE}", **local).status == "passed"
    assert list_rule_ids(audit_headers(f"__Host-sid=a; {SAFE}; Domain=127.0.0.1", **local)) == {"CG006"}


@pytest.mark.parametrize("oddity", ["Partitioned", "Secure", "Path=x", "Expires=never", "SameSite=Lux", "a=b,x=y"])
def test_an_oddity_does_not_excuse_a_missing_flag(oddity):
    report = audit_headers(f"sid=a; Secure; {oddity}", "nameless", "", "other=1,x=2")
    assert (report.status, list_rule_ids(report), report.summary.cookies) == ("failed", {"CG001"}, 3)


def test_status():
    weak = "sid=a; Secure; HttpOnly; SameSite=None"
    assert [audit_headers(weak, failOn=level).exit_code for level in ("high", "medium", "info")] == [0, 1, 1]
    assert audit_headers().issues == ["no-cookies-observed", "expected-auth-cookie-not-observed"]
    outranked = audit_headers("sid=a", authCookies=["sid", "SID"])
    assert (outranked.status, outranked.exit_code, outranked.summary.failures) == ("incomplete", 2, 2)


def test_guesses_stay_in_review():
    report = audit_headers(f"sid=a; {SAFE}", "PHPSESSID=a", "xyz=a", "_ga=a", "__Host-lang=a", failOn="info")
    assert report.status == "passed"
    assert {(f.cookie.name, f.rule_id) for f in report.findings} == {
        ("__Host-lang", "CG006"),
        *((name, rule) for name in ("PHPSESSID", "xyz") for rule in ("CG001", "CG002", "CG008", "CG009")),
    }
    assert msgspec.structs.astuple(report.summary) == (5, 5, 1, 1, 1, 0, 0, 9)


def test_with_no_cookie_named_an_audit_is_not_an_empty_pass():
    assert audit_headers(f"session=a; {SAFE}", "theme=dark", "xyz=1", authCookies=[]).status == "passed"
    assert audit_headers("session=a", "theme=dark; SameSite=None", authCookies=[]).status == "failed"
    guessed = audit_headers("session=a", authCookies=[])
    assert (guessed.issues, list_rule_ids(guessed)) == (["auth-cookie-not-configured"], set())


@pytest.mark.parametrize(
    ("label", "names"),
    [
        ("authentication", "connect.sid JSESSIONID .ASPXAUTH __Secure-next-auth.session-token accessToken dark_sso"),
        ("tracking", "_ga _ga_ABC123 _hjSessionUser_1 _fbp __utma ajs_user_id"),
        ("preference", "lang NEXT_LOCALE CookieConsent"),
        ("other", "csrftoken XSRF-TOKEN sidebar author _gateway"),
    ],
)
def test_guess(label, names):
    assert {name: guess_purpose(name, "1").label for name in names.split()} == dict.fromkeys(names.split(), label)


def test_validated_evidence_names_one_exact_cookie():
    entry = {"name": "k", "domain": "WWW.example.com", "path": "/app", "origin": ORIGIN}
    policy = {"authCookies": [], "authEvidence": [entry | {"validation": "server-session-validated"}]}
    report = audit_headers("k=a; Path=/app", "k=a; Path=/", **policy)
    confirmed = {(f.cookie.path, f.evidence.identity_basis) for f in report.findings if f.status == "confirmed"}
    assert confirmed == {("/app", "validated-auth-flow")}
    assert audit_headers("k=a; Path=/", **policy).issues == ["validated-auth-cookie-not-observed"]


def test_a_deletion_hits_only_its_own_cookie():
    weak, shared = "sid=a; Path=/", f"sid=a; {SAFE}; Domain=www.example.com"
    deleted = audit_headers(weak, "sid=; Path=/; Max-Age=0")
    assert (deleted.issues, deleted.findings) == (["expected-auth-cookie-not-observed"], [])
    assert list_rule_ids(audit_headers(weak, "sid=; Path=/x; Max-Age=0")) == {"CG001", "CG002", "DL011"}
    assert list_rule_ids(audit_headers(shared, "sid=; Path=/; Max-Age=0")) == {"DL011"}
    assert list_rule_ids(audit_headers("__Host-a=; Max-Age=0", authCookies=[])) == {"DL011"}
    assert list_rule_ids(audit_headers("sid=; Path=/old; Max-Age=0", f"sid=a; {SAFE}")) == set()


def test_a_weak_cookie_counts_even_if_it_is_set_again():
    report = audit_headers("sid=a; Path=/", "sid=b; Path=/", f"sid=c; {SAFE}")
    assert (report.summary.cookies, report.summary.observations, report.summary.failures) == (1, 3, 2)


@pytest.mark.parametrize("skew", [-40 * DAY, 0, 3600])
def test_expires_is_measured_on_the_sites_clock(skew):
    clock = time.time() + skew
    header = f"sid=a; {SAFE}; Expires={formatdate(clock + 30 * DAY, usegmt=True)}"
    report = audit_headers(header, headers=[(b"Date", formatdate(clock, usegmt=True).encode())], failOn="info")
    assert report.status == "passed"


@pytest.mark.parametrize(
    ("now", "changes"),
    [
        (SAFE, None),
        ("Path=/; SameSite=Lax", ["secure", "httpOnly"]),
        ("Path=/; Secure; HttpOnly; SameSite=None", ["sameSite"]),
        (f"{SAFE}; Domain=example.com", ["hostOnly"]),
        (f"{SAFE}; Max-Age={31 * DAY}", ["lifetime"]),
    ],
)
def test_baseline(now, changes):
    baseline = AuditBaseline(collect_cookies(f"sid=a; {SAFE}"), validate_policy({"authCookies": ["sid"]}), "passed")
    report = audit_headers(f"sid=b; {now}", baseline=baseline)
    assert (report.comparison.status, report.comparison.compared_cookies) == ("comparable", 1)
    assert next((f.evidence.changes for f in report.findings if f.rule_id == "CG007"), None) == changes
    assert report.status == ("failed" if changes else "passed")


@pytest.mark.parametrize("change", [{"url": "https://example.com"}, {"maxLifetimeDays": 29}, {"status": "incomplete"}])
def test_an_unlike_baseline_changes_nothing(change):
    options = dict(change)
    policy = validate_policy({"authCookies": ["sid"]})
    baseline = AuditBaseline(collect_cookies(f"sid=a; {SAFE}"), policy, options.pop("status", "passed"))
    report = audit_headers(f"sid=a; {SAFE}; Domain=example.com", baseline=baseline, **options)
    assert (report.comparison.status, report.status) == ("not-comparable", "passed")


def test_a_long_list_is_cut_but_keeps_its_counts_and_its_confirmed_findings():
    cookies = [*(f"c{n}=v" for n in range(999)), "sid=a; Secure; HttpOnly; SameSite=None"]
    result = build_audit_result(
        collect_cookies(*cookies), validate_policy({"authCookies": ["sid"], "failOn": "medium"})
    )
    assert (len(result.findings), result.omitted_findings, result.summary.review_items) == (100, 3897, 3996)
    assert [(f.cookie_id, f.cookie_name, f.rule_id) for f in result.findings[::99]] == [
        ("cookie-1", None, "CG001"),
        ("cookie-100", "sid", "CG003"),
    ]


def test_reports_hide_a_value_that_is_repeated_elsewhere_and_escape_names():
    cookies = ["sid=CANARY123; Path=/CANARY123", "x-CANARY123=1; Domain=CANARY123.example", "\x1b[2J\u202e=1"]
    report = audit_headers(*cookies, "logged_in=logged_in", authCookies=["sid", "logged_in"])
    assert report.status == "failed"
    for text in (format_json(report), format_report(report)):
        assert "canary" not in text.lower()
        assert text.replace("\n", "").isprintable()


PIECES = ["Secure", "HttpOnly", "Partitioned", "SameSite=None", "SameSite=CANARY", "Max-Age=0", "Max-Age=99999999"]
PIECES += ["Domain=canary.example", "Domain=example.com", "Path=/CANARY", "Expires=CANARY", "CANARY=CANARY", "\x01"]
HEADERS = st.builds(
    lambda name, attributes: "; ".join([f"{name}CANARY", *attributes]),
    st.sampled_from(["sid=", "CANARY=", "__Host-CANARY=", "session-CANARY=", "", "="]),
    st.lists(st.sampled_from(PIECES), max_size=6),
)


@given(st.lists(HEADERS, max_size=6), st.sampled_from([[], ["sid"]]))
def test_no_result_holds_what_a_site_sent(headers, names):
    result = build_audit_result(collect_cookies(*headers), validate_policy({"authCookies": names}))
    assert "canary" not in format_json(result).lower()
    assert result.summary.confirmed_violations + result.summary.review_items == len(result.findings)
    assert all(catalog.find_explanation(issue).kind == "issue" for issue in result.issues)


@given(headers=st.lists(HEADERS, max_size=6))
def test_a_report_that_is_read_back_gives_the_same_findings(tmp_path_factory, headers):
    report, saved = audit_headers(*headers), tmp_path_factory.getbasetemp() / "read-back.json"
    saved.write_text(format_json(report))
    assert build_report(read_input(saved, report.policy), report.policy).findings == report.findings


def test_a_finding_is_serialized_with_cookieguards_keys():
    finding = build_document("sid=a")["findings"][0]
    assert audit_headers("sid=a").findings[0].why == finding["why"]
    assert list(finding) == ["ruleId", "severity", "status", "cookie", "title", "evidence", "why", "fix"]


def test_a_finding_has_the_released_attributes():
    finding = audit_headers("sid=a; Secure; SameSite=Lax").findings[0]
    assert finding.__struct_fields__ == ("rule_id", "severity", "status", "cookie", "title", "evidence", "why", "fix")


def test_the_report_schema_has_the_released_names_and_descriptions():
    schema = build_json_schema(Report)
    assert schema["properties"]["findings"]["items"] == {"$ref": "#/$defs/Finding"}
    assert {"Policy", "Summary", "Comparison", "Entry", "Observation", "Identity", "Evidence"} <= schema["$defs"].keys()
    assert schema["$defs"]["Finding"]["title"] == "Finding"
    assert "description" not in schema.keys() | schema["$defs"]["Finding"].keys()
