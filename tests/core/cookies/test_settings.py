import json

import pytest

from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.settings import CookieAuditSettings, load_settings, validate_options

SITE = {"allowedOrigins": ["https://example.com"]}


def test_an_empty_table_is_valid_but_an_empty_file_is_not(tmp_path):
    assert validate_options({}) == CookieAuditSettings()
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(CookieAuditError, match="allowedOrigins"):
        load_settings(str(tmp_path / "a.json"))


def test_settings_as_people_type_and_save_them(home):
    typed = {
        "allowedOrigins": [" HTTPS://Example.com:443/ ", "https://example.com", "http://Bücher.example:81"],
        "policy": {"authCookies": ["b ", "a", "b"], "failOn": "Medium", "allowedSameSite": ["Strict", " LAX"]},
        "evidenceDir": "~",
        "timeoutMs": 10_000.0,
    }
    typed["policy"]["maxLifetimeDays"] = None
    clean = {
        "allowedOrigins": ["https://example.com", "http://xn--bcher-kva.example:81"],
        "policy": {"authCookies": ["a", "b"], "failOn": "medium"},
        "evidenceDir": str(home),
    }
    (home / "a.json").write_text(json.dumps(typed, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert load_settings("~/a.json") == validate_options(clean)
    assert validate_options(clean).allowed_origins == tuple(clean["allowedOrigins"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"allowedOrigins": []}, "allowedOrigins"),
        ({"allowedOrigins": "https://example.com"}, "allowedOrigins"),
        ({"allowedOrigins": [f"https://a{n}.example" for n in range(21)]}, "more than 20"),
        *(
            ({"allowedOrigins": ["https://a.example", origin]}, "Entry 2 of allowedOrigins")
            for origin in ("example.com", "https://*.example.com", "https://a.example/x", "https://a:CANARY@a.example")
        ),
        ({"timeoutMS": 500}, "timeoutMS"),
        *(({"timeoutMs": value}, "timeoutMs") for value in (99, 10_001, "500", True)),
        *(({"evidenceDir": value}, "evidenceDir") for value in (".", "", "~/absent", "~a\0")),
        ({"policy": {"authCookie": ["sid"]}}, "authCookie"),
        ({"policy": {"authCookies": ["sid=CANARY"]}}, "authCookies"),
        ({"policy": {"authCookies": ["a"] * 101}}, "authCookies"),
        ({"policy": {"authEvidence": [{"name": "a"}]}}, "authEvidence"),
        ({"policy": {"failOn": "severe"}}, "failOn"),
        *(({"policy": {"allowedSameSite": value}}, "allowedSameSite") for value in ([], ["lux"])),
        *(({"policy": {"maxLifetimeDays": value}}, "maxLifetimeDays") for value in (0, 36_501, float("nan"))),
        ({"policy": {"requireHostOnly": "yes"}}, "requireHostOnly"),
    ],
)
def test_a_wrong_setting_is_named(change, cause):
    with pytest.raises(CookieAuditError, match=cause) as raised:
        validate_options(SITE | change)
    assert (raised.value.code, raised.value.exit_code) == ("CONFIG", 2)
    assert "CANARY" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{\n// ours\n}", "line 2.*comment"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b"[" * 60_000, "nested"),
        (json.dumps(SITE).encode().ljust(65_537), "64 KiB"),
    ],
    ids=["comment", "utf-16", "deep", "large"],
)
def test_an_unreadable_file_reports_the_cause(tmp_path, content, cause):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(CookieAuditError, match=cause):
        load_settings(str(tmp_path / "a.json"))
