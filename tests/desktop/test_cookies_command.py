import json
import stat
import subprocess
import sys

import jsonschema
import pytest

from doorlatch_desktop.commands.cookies import main
from tests.core.cookies.fixtures import SAFE, run_site


@pytest.fixture
def site():
    with run_site() as site:
        yield site


@pytest.fixture
def run(capsys):
    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert "CANARY" not in output.out + output.err
        return code, output.out

    return run


@pytest.fixture
def run_json(run):
    def run_json(*arguments):
        code, output = run(*arguments, "--json")
        return code, json.loads(output)

    return run_json


def test_a_readable_report_and_three_exit_codes(run, site):
    assert run("scan", site.add_page("/", f"sid=CANARY; {SAFE}"), "--auth-cookie", "sid")[0] == 0
    assert run("scan", site.add_page("/"))[0] == 2
    code, text = run("scan", site.add_page("/", "sid=CANARY; Secure"), "--auth-cookie", "sid")
    assert code == 1
    assert 'Confirmed\n  HIGH CG001: Missing HttpOnly\n    "sid" on "127.0.0.1/"\n    Fix: Add HttpOnly' in text
    assert text.splitlines()[-1].startswith("Result: FAILED")


def test_flags_become_the_policy_and_the_report_fits_its_schema(run_json, site):
    flags = "--auth-cookie b --auth-cookie a --fail-on low --allowed-samesite strict,none --max-lifetime-days 0.5"
    flags += " --require-explicit-samesite --require-host-only --timeout-ms 60000 --allow-origin https://example.com"
    _, report = run_json("scan", site.add_page("/", "a=CANARY; Max-Age=99999"), *flags.split())
    assert list(report["policy"].values()) == [["a", "b"], [], "low", ["none", "strict"], True, True, 0.5]
    jsonschema.validate(report, run_json("capabilities")[1]["results"]["schemas"]["report"])


def test_a_saved_report_is_a_baseline_and_an_input(run, run_json, site, tmp_path):
    saved = tmp_path / "report.json"
    scan = ("scan", site.add_page("/", f"sid=CANARY; {SAFE}"), "--auth-cookie", "sid")
    _, report = run_json(*scan, "--output", saved)
    assert json.loads(saved.read_text()) == report
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600 or sys.platform == "win32"  # which has no such modes
    assert run("scan", "--input", saved, "--auth-cookie", "other")[0] == 2

    report["policy"]["authStorageKeys"] = []  # as CookieGuard 0.3.0 writes it
    saved.write_text(json.dumps(report))
    site.add_page("/", "sid=CANARY; Path=/; Secure; HttpOnly; SameSite=None")
    assert run(*scan)[0] == 0
    code, text = run(*scan, "--baseline", saved)
    assert code == 1
    assert "lost: sameSite" in text


@pytest.mark.parametrize(
    ("wrap", "source"),
    [
        (lambda c: [c], "fixture"),
        (lambda c: {"cookies": [c]}, "legacy"),
        (lambda c: {"cookies": [{"cookie": c}]}, "legacy"),
    ],
)
def test_a_list_of_cookies(run_json, tmp_path, wrap, source):
    cookie = {"name": "sid", "value": "CANARY", "domain": ".example.com", "secure": True, "httpOnly": False}
    (tmp_path / "in.json").write_text(json.dumps(wrap(cookie | {"expirationDate": 4e9, "sameSite": "unspecified"})))
    code, report = run_json("scan", "--input", tmp_path / "in.json", "--auth-cookie", "sid")
    assert (code, report["mode"], report["cookies"][0]["observation"]["source"]) == (1, "fixture", source)
    assert [finding["ruleId"] for finding in report["findings"]] == ["CG001", "CG004", "CG005", "CG009"]


def test_seleniums_list_with_its_values_taken_out(run_json, tmp_path):
    cookie = {"name": "sid", "value": None, "secure": True, "httpOnly": True, "expiry": 4_000_000_000}
    (tmp_path / "in.json").write_text(json.dumps([cookie]))
    code, report = run_json("scan", "--input", tmp_path / "in.json", "--auth-cookie", "sid", "--fail-on", "medium")
    assert (code, report["findings"][0]["ruleId"]) == (1, "CG005")


def test_errors_have_fixed_codes(run_json, site, tmp_path):
    url = site.add_page("/", "a=b")
    (tmp_path / "other.json").write_text('{"name": "CANARY"}')
    (tmp_path / "link.json").symlink_to(tmp_path / "other.json")
    for expected, *arguments in [
        ("CONFIG", "scan"),
        ("CONFIG", "CANARY"),
        ("CONFIG", "scan", url, "https://me:CANARY@example.com"),
        ("CONFIG", "scan", url, "--token=CANARY"),
        ("CONFIG", "scan", url, "--timeout-ms", "CANARY"),
        ("CONFIG", "scan", url, "--timeout-ms", "99"),
        ("CONFIG", "scan", url, "--format", "text"),
        ("CONFIG", "scan", url, "--input", "a.json"),
        ("CONFIG", "explain", "CANARY"),
        ("TARGET", "scan", url + "?CANARY"),
        ("NETWORK", "scan", url + "absent"),
        ("INPUT", "scan", "--input", tmp_path / "other.json"),
        ("INPUT", "scan", "--input", tmp_path),
        ("BASELINE", "scan", url, "--baseline", tmp_path / "other.json"),
        ("OUTPUT", "scan", url, "--output", tmp_path / "absent" / "a.json"),
        *(("OUTPUT", "scan", url, "--output", link) for link in tmp_path.glob("link.json")),  # Wine makes none
    ]:
        code, result = run_json(*arguments)
        assert (code, result["status"], result["error"]["code"]) == (2, "incomplete", expected), arguments


def test_a_report_has_cookieguards_fields(run_json, site):
    _, report = run_json("scan", site.add_page("/", "sid=CANARY"))
    (entry,), finding = report["cookies"], report["findings"][0]
    observation = entry["observation"]
    for part, keys in (
        (
            report,
            "schemaVersion toolVersion mode target status classificationModes policy summary issues limitations "
            "comparison cookies findings",
        ),
        (
            report["policy"],
            "authCookies authEvidence failOn allowedSameSite requireExplicitSameSite requireHostOnly maxLifetimeDays",
        ),
        (report["comparison"], "status comparedCookies"),
        (entry["identity"], "status basis"),
        (
            observation,
            "schemaVersion name domain path secure httpOnly hostOnly sameSite expiresAt lifetimeSeconds deleted "
            "source origin confidence header storeStatus triage",
        ),
        (observation["sameSite"], "declared effective"),
        (observation["header"], "prefixValid scheme warnings"),
        (observation["triage"], "mode label score origin"),
        (finding, "ruleId severity status cookie title evidence why fix"),
        (finding["cookie"], "name domain path origin"),
        (
            finding["evidence"],
            "source identityBasis secure httpOnly hostOnly declaredSameSite effectiveSameSite remainingLifetimeDays "
            "storeStatus headerWarnings changes",
        ),
    ):
        assert set(part) == set(keys.split())


def test_flags_may_come_first_and_an_error_names_its_flag(run_json, site):
    assert run_json("--auth-cookie", "sid", "scan", site.add_page("/", "sid=CANARY"))[0] == 1
    assert run_json("scan", site.origin, "--fail-on", "severe")[1]["error"]["message"].startswith("--fail-on must be")


def test_the_largest_report_can_be_read_back(run, site, tmp_path):
    saved = tmp_path / "report.json"
    run("scan", site.add_page("/", *(f"c{n}=v" for n in range(1000))), "--json", "--output", saved)
    assert run("scan", "--input", saved, "--auth-cookie", "c999")[0] == 1


def test_another_site_needs_allow_origin(run_json, monkeypatch):
    def fail_lookup(*_, **__):
        raise OSError

    monkeypatch.setattr("socket.getaddrinfo", fail_lookup)
    assert run_json("scan", "https://shop.example")[1]["error"]["code"] == "TARGET"
    allowed = run_json("scan", "https://shop.example", "--allow-origin", "https://shop.example")
    assert "name was not found" in allowed[1]["error"]["message"]


def test_every_check_and_code_is_explained(run, run_json):
    _, capabilities = run_json("capabilities")
    rules = [check["ruleId"] for check in capabilities["checks"]]
    for identifier in (*rules, *capabilities["results"]["issueCodes"], *capabilities["results"]["errorCodes"]):
        assert f"Fix: {run_json('explain', identifier)[1]['fix']}" in run("explain", identifier.lower())[1]
    assert "Exit code: 0" in run("explain", "passed")[1]


def test_the_server_exits_2_on_bad_settings(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text('{"allowedOrigins": ["https://example.com"]}')
    assert run("mcp") == run("mcp", "--config", "a.json") == run("mcp", "--config", tmp_path / "b.json") == (2, "")
    for options in ("CANARY", '{"timeoutMs": 1}', "[]"):
        monkeypatch.setenv("DOORLATCH_BUILTIN_OPTIONS", options)
        assert run("mcp") == (2, "")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "doorlatch_desktop", "cookies", "scan", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--auth-cookie" in result.stdout
    assert not any(library in result.stderr for library in ("httpx", "msgspec", "anyio"))
