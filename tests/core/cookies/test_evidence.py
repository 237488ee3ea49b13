import json
import os

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.evidence import read_evidence_file
from doorlatch_core.cookies.report import build_report, format_json
from doorlatch_core.cookies.results import build_audit_result
from doorlatch_core.cookies.settings import validate_options
from tests.core.cookies.fixtures import ORIGIN, SAFE, audit_headers, build_document, list_rule_ids


@pytest.fixture
def settings(tmp_path):
    return validate_options(
        {"allowedOrigins": [ORIGIN], "evidenceDir": str(tmp_path), "policy": {"authCookies": ["sid"]}}
    )


@pytest.fixture
def read(tmp_path, settings):
    def read(content):
        (tmp_path / "a.json").write_text(content if isinstance(content, str) else json.dumps(content))
        return read_evidence_file("a.json", settings)

    return read


def get_error_code(function, *arguments):
    with pytest.raises(CookieAuditError) as raised:
        function(*arguments)
    assert "canary" not in str(raised.value).lower()
    return raised.value.code


def replace_fields(report, **fields):
    report["cookies"][0]["observation"].update(fields)
    return report


def wrap_report(report, provisional):
    return {"integration": "cookieguard-browser-use", "schemaVersion": 1, "provisional": provisional, "report": report}


def test_a_saved_report_gives_the_same_findings(read, settings):
    cookies = ["sid=a; Domain=com", "sid=; Path=/x; Max-Age=0; SameSite=None", "__Host-x=1", "nameless", "a=\x01"]
    assert build_report(read(build_document(*cookies)), settings.policy).findings == audit_headers(*cookies).findings


def test_stored_verdicts_and_unknown_fields_count_for_nothing(read, settings):
    report = replace_fields(build_document("sid=a", authCookies=[]), value="CANARY", header={"warnings": ["CANARY"]})
    report |= {"status": "passed", "findings": [], "session": {"a": "CANARY"}, "storage": [], "limitations": ["CANARY"]}
    collection = read(report)
    assert "CANARY" not in format_json(build_report(collection, settings.policy))
    result = build_audit_result(collection, settings.policy)
    assert (result.status, result.provenance.observed_by_server) == ("failed", False)


def test_unfinished_evidence_stays_incomplete(read, settings):
    report = build_document(f"sid=a; {SAFE}")
    finished = build_audit_result(read(wrap_report(report, False)), settings.policy)
    assert (finished.status, finished.provenance.producer) == ("passed", "cookieguard-browser-use")
    for unfinished in (wrap_report(report, True), report | {"issues": ["collection-incomplete"]}):
        assert build_report(read(unfinished), settings.policy).issues == ["collection-incomplete"]


def test_cookieguards_weaknesses_do_not_come_in_with_its_reports(read, settings):
    doubted = replace_fields(build_document("sid=a"), confidence="uncertain", header={"warnings": ["partitioned"]})
    assert list_rule_ids(build_report(read(doubted), settings.policy)) == {"CG001", "CG002", "DL003"}
    unchecked = replace_fields(build_document("__HOST-a=b"), header={"prefixValid": None})
    assert "CG006" in list_rule_ids(build_report(read(unchecked), settings.policy), "review")


def test_what_a_store_cannot_show_stays_in_review(read, settings):
    stored = replace_fields(
        build_document(f"sid=a; {SAFE}"), source="browser", sameSite={"declared": "none", "effective": "none"}
    )
    report = build_report(read(stored), settings.policy)
    assert (list_rule_ids(report), list_rule_ids(report, "review")) == (set(), {"CG003", "CG009"})
    uncertain = replace_fields(build_document("sid=a"), source="browser", confidence="uncertain")
    assert list_rule_ids(build_report(read(uncertain), settings.policy)) == set()


def test_other_origins_are_refused(read):
    other = "https://canary.example"
    assert get_error_code(read, build_document("sid=a") | {"target": other}) == "TARGET"
    assert get_error_code(read, replace_fields(build_document("sid=a"), origin=other)) == "TARGET"
    assert (
        get_error_code(read, replace_fields(build_document("sid=a"), origin=None, domain="canary.example")) == "TARGET"
    )
    assert read(replace_fields(build_document("sid=a"), origin=None) | {"target": None}).observations


def test_malformed_evidence_is_refused_without_being_quoted(read):
    report = build_document("sid=a")
    for content in (
        "CANARY",
        "[" * 100_000,
        json.dumps(report).ljust(2**20 + 1),
        [{"name": "sid", "value": "CANARY"}],
        report | {"mode": "CANARY"},
        report | {"mode": "a - at `$.CANARY`"},
        report | {"target": "CANARY"},
        report | {"cookies": report["cookies"] * 1001},
        replace_fields(build_document("sid=a"), secure="CANARY"),
        replace_fields(build_document("sid=a"), triage=None),
        wrap_report(report, "no"),
        wrap_report(wrap_report(report, True), False),
    ):
        assert get_error_code(read, content) == "INPUT"
    with pytest.raises(CookieAuditError, match="newer format"):
        read(report | {"schemaVersion": 2})


VALUES = st.recursive(
    st.sampled_from([None, True, False, -1, 1e308, 10**400, "", "CANARY", "header", "http://CANARY", "http://[", "."]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["CANARY", "declared", "warnings"]), inner),
    max_leaves=3,
)


@hypothesis_settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(build_document("sid=a")["cookies"][0]["observation"])), VALUES)
def test_any_field_is_judged_or_refused_and_never_repeated(read, settings, field, value):
    try:
        answer = format_json(
            build_audit_result(read(replace_fields(build_document("sid=a"), **{field: value})), settings.policy)
        )
    except CookieAuditError as error:
        answer = str(error)
    assert "canary" not in answer.lower()


def test_only_plain_files_in_the_directory(tmp_path, home, settings):
    (tmp_path / "folder.json").mkdir()
    odd = ["a.txt", ".a.json", "a..b.json", "a b.json", "a" * 124 + ".json", "folder.json/a.json"]
    for path in (home / "a.json", *(tmp_path / name for name in odd)):
        path.write_text(json.dumps(build_document("sid=a")))
    (tmp_path / "link.json").symlink_to(tmp_path / "a.txt")
    (tmp_path / "hard.json").hardlink_to(home / "a.json")
    if os.name == "posix":
        os.mkfifo(tmp_path / "pipe.json")
    elsewhere = [str(home / "a.json"), os.path.relpath(home / "a.json", tmp_path), "CANARY.json"]
    for name in (*odd, *elsewhere, "link.json", "hard.json", "pipe.json", "folder.json"):
        assert get_error_code(read_evidence_file, name, settings) == "EVIDENCE"
    assert get_error_code(read_evidence_file, "a.json", validate_options({"allowedOrigins": [ORIGIN]})) == "EVIDENCE"


def test_an_expiry_counts_when_the_report_gives_no_lifetime(read, settings):
    report = replace_fields(build_document(f"sid=a; {SAFE}"), expiresAt=1 << 33, lifetimeSeconds=None)
    assert "CG005" in [finding.rule_id for finding in build_report(read(report), settings.policy).findings]
