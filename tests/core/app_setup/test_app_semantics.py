"""After set-up a server runs as its app would have run it, or its entry is left alone with the reason."""

import json
import sqlite3
from contextlib import closing

import pytest

from doorlatch_core.app_registry import get_app
from doorlatch_core.app_setup import documents, formatting, restrictions
from doorlatch_core.app_setup.discovery import identify_config_file
from doorlatch_core.app_setup.oauth_settings import AppOAuthClient, build_oauth_keys
from doorlatch_core.app_setup.plan import list_installed_apps, plan_addition
from doorlatch_core.app_setup.sign_in_check import ProbeResult, ProbeTarget
from doorlatch_core.app_setup.status import get_app_statuses
from doorlatch_core.install import locations
from doorlatch_core.settings.edit import set_values
from doorlatch_core.settings.placeholders import APP_CWD
from tests.support.apps import (
    FILESYSTEM_ENTRY,
    GITHUB_ENTRY,
    TOKEN,
    SetupHarness,
    find_home_files_containing,
    get_app_config_path,
    read_server_entries,
    write_app_config,
)

URL = "https://mcp.example.com/mcp"
LOCAL = {"command": "x"}


@pytest.fixture
def computer():
    return SetupHarness()


def write_entry(app, entry, path=None):
    servers = set_values("", {("mcp_servers", "s"): entry}) if app == "Codex" else {"s": entry}
    return write_app_config(app, servers, path)


def add_project(directory):
    with get_app_config_path("Codex").open("a") as file:
        file.write(f'\n[projects.{json.dumps(str(directory))}]\ntrust_level = "trusted"\n')


def assert_skipped(computer, path, expected_reason, config_files=None):
    original = path.read_bytes()
    plan = computer.plan(config_files)
    assert expected_reason in plan.skipped_entries[0].reason
    computer.apply(plan)
    assert path.read_bytes() == original


def undo_entry_by_entry(computer, path):
    """An edit makes the backup of the whole file unusable."""
    path.write_text(path.read_text() + "\n")
    computer.undo()


def get_status(computer):
    return next(server for app in get_app_statuses(computer.servers) for server in app.servers)


@pytest.mark.parametrize(
    ("app", "keys"),
    [
        ("Codex", {"auth": "oauth", "oauth": {"callback_port": 4567}, "scopes": []}),
        ("Claude Code", {"oauth": {"callbackPort": 4567}}),
        ("Gemini CLI", {"oauth": {"enabled": True}, "authProviderType": "dynamic_discovery"}),
        ("GitHub Copilot", {"oauthPublicClient": True, "oidc": False}),
        ("Zed", {"oauth": None}),
    ],
)
def test_no_authentication_key_stays_in_the_shim_entry_and_undo_restores_each(app, keys, computer):
    path = write_entry(app, entry := {"url": URL, "enabled": True, **keys})
    computer.protect()
    assert set(read_server_entries(app)["s"]) == {"command", "args", "env", "enabled"}
    undo_entry_by_entry(computer, path)
    assert read_server_entries(app)["s"] == entry


def test_authentication_keys_beside_a_nested_transport_are_restored_there(computer):
    path = write_entry("Cline", entry := {"transport": {"type": "sse", "url": URL}, "oauth": {}})
    computer.protect()
    assert set(read_server_entries("Cline")["s"]) == {"transport"}
    undo_entry_by_entry(computer, path)
    assert read_server_entries("Cline")["s"] == entry


@pytest.mark.parametrize(
    ("app", "entry", "expected_reason"),
    [
        ("Codex", {"url": URL, "http_headers_helper": "/bin/true"}, '"http_headers_helper"'),
        ("Codex", {"url": URL, "auth": "chatgpt"}, '"auth"'),
        ("Codex", {"url": URL, "scopes": ["read"]}, '"scopes"'),
        ("Codex", {"url": URL, "oauth": {"client_id": "a", "client_secret": TOKEN}}, '"oauth.client_secret"'),
        ("Codex", {"url": URL, "oauth": {"client_id": "a"}}, "this app alone"),
        ("Cursor", {"url": URL, "auth": {"CLIENT_ID": "a"}}, "this app alone"),
        ("Claude Code", {"url": URL, "oauth": {"clientId": "${CLIENT}"}}, "this app alone"),
        ("Claude Code", {"url": URL, "oauth": {"authServerMetadataUrl": URL}}, '"oauth.authServerMetadataUrl"'),
        ("Claude Code", {"url": "https://${HOST}/mcp"}, "fills in part of its address"),
        ("Gemini CLI", {"url": URL, "oauth": {"clientId": "a", "redirectUri": URL}}, "redirect_uri"),
        ("GitHub Copilot", {"url": URL, "oauthClientId": "a"}, '"oauthClientId"'),
        ("Cline", {"url": URL, "oauth": {"tokens": {"access_token": TOKEN}}}, '"oauth.tokens"'),
        ("Windsurf", {"serverUrl": URL, "clientCertificate": "a.pem"}, '"clientCertificate"'),
        ("Gemini CLI", {**LOCAL, "url": URL}, "both a program and an address"),
        ("VS Code", {**LOCAL, "sandboxEnabled": True}, "sandbox"),
        ("VS Code", {**LOCAL, "dev": {"debug": {"type": "node"}}}, "debugger"),
        ("Zed", {**LOCAL, "remote": True}, "another computer"),
        ("Codex", {**LOCAL, "environment_id": "build"}, "another computer"),
        ("Codex", {"url": URL, "environment_id": "build"}, "another computer"),
        ("Codex", {**LOCAL, "experimental_environment": "remote"}, "another computer"),
        ("Codex", {**LOCAL, "env_vars": [{"name": "A", "source": "remote"}]}, "another computer"),
        ("Cline", {"url": URL, "remoteConfigured": True}, "organization"),
        ("Gemini CLI", {"command": "ssh", "args": ["host", "$UNSET_ROOT/server"]}, "$UNSET_ROOT"),
        ("Gemini CLI", {"command": "/bin/bash", "args": ["-c", "x ${UNSET_ROOT}"]}, "${UNSET_ROOT}"),
    ],
)
def test_an_entry_that_would_run_differently_is_skipped(app, entry, expected_reason, computer):
    assert_skipped(computer, write_entry(app, entry), expected_reason)
    assert get_status(computer).state == "out of reach"
    assert find_home_files_containing(TOKEN) == []


@pytest.mark.parametrize(
    ("app", "keys"),
    [
        ("VS Code", {"sandboxEnabled": False, "dev": {"watch": "*.py"}}),
        ("Zed", {"remote": False}),
        ("Codex", {"environment_id": "local"}),
    ],
)
def test_a_switch_that_is_off_does_not_prevent_protection(app, keys, computer):
    write_entry(app, LOCAL | keys)
    assert computer.protect().changed == {app: ["s"]}
    assert read_server_entries(app)["s"].items() >= keys.items()


@pytest.mark.parametrize("sandbox", [True, "docker", {"enabled": True}])
def test_servers_of_a_sandboxed_gemini_are_skipped(sandbox, computer):
    assert_skipped(computer, write_app_config("Gemini CLI", {"s": LOCAL}, tools={"sandbox": sandbox}), "sandbox")


def test_a_gemini_project_inherits_the_sandbox_of_the_user_file(computer, home):
    write_app_config("Gemini CLI", {}, tools={"sandbox": True})
    project_file = write_entry("Gemini CLI", LOCAL, home / "shop/.gemini/settings.json")
    assert_skipped(computer, project_file, "sandbox", [identify_config_file(project_file)])
    write_app_config("Gemini CLI", {"s": LOCAL}, project_file, tools={"sandbox": False})
    assert not computer.plan([identify_config_file(project_file)]).skipped_entries


def test_the_gemini_sandbox_variable_takes_precedence(computer, monkeypatch):
    monkeypatch.setenv("GEMINI_SANDBOX", "docker")
    assert_skipped(computer, write_entry("Gemini CLI", LOCAL), "sandbox")
    monkeypatch.setenv("GEMINI_SANDBOX", "False")
    write_app_config("Gemini CLI", {"s": LOCAL}, tools={"sandbox": True})
    assert computer.protect().changed == {"Gemini CLI": ["s"]}


@pytest.mark.parametrize("relative_path", [".claude/settings.json", "policy/managed-settings.d/mcp.json"])
@pytest.mark.parametrize(
    ("entry", "rule"),
    [
        ({"command": "x", "args": ["y"]}, {"serverCommand": ["x", "y"]}),
        ({"type": "http", "url": URL}, {"serverUrl": "https://*.EXAMPLE.com/*"}),
        ({"type": "http", "url": URL}, {"serverUrl": "https://mcp.example.com"}),
    ],
)
def test_a_denied_server_does_not_start_behind_the_shim(entry, rule, relative_path, computer, home, monkeypatch):
    monkeypatch.setattr(restrictions, "CLAUDE_POLICY_DIRECTORY", home / "policy")
    settings_file = write_app_config("", json.dumps({"deniedMcpServers": [None, rule]}), home / relative_path)
    assert_skipped(computer, write_entry("Claude Code", entry), str(settings_file))
    write_entry("Claude Code", LOCAL)
    assert computer.protect().changed == {"Claude Code": ["s"]}


def test_an_allowlist_of_commands_must_admit_the_shim(computer, home, monkeypatch):
    monkeypatch.setattr(restrictions, "CODEX_REQUIREMENTS_FILE", home / "requirements.toml")
    (home / "requirements.toml").write_text('[mcp_servers.s]\nidentity = { command = "x" }')
    assert_skipped(computer, write_entry("Codex", LOCAL), "requirements.toml")
    settings_file = write_app_config(
        "", '{"allowedMcpServers": [{"serverCommand": ["x"]}]}', home / ".claude/settings.json"
    )
    assert_skipped(computer, write_entry("Claude Code", LOCAL), str(settings_file))
    settings_file.write_text(json.dumps({"allowedMcpServers": [{"serverCommand": [locations.get_shim_path(), "s"]}]}))
    assert computer.protect().changed == {"Claude Code": ["s"]}


@pytest.mark.parametrize(
    "layer", ["shop/.codex/config.toml", "shop/apps/web/.codex/config.toml", ".codex/work.config.toml"]
)
@pytest.mark.parametrize("override", [{"args": ["y"]}, {"env": {"A": "b"}}, {"cwd": "/"}, {"url": URL}])
def test_codex_entries_that_merge_are_both_skipped(layer, override, computer, home):
    user_file, layer_file = write_entry("Codex", LOCAL), write_entry("Codex", override, home / layer)
    add_project(home / "shop")
    assert_skipped(computer, user_file, str(layer_file))
    if layer.startswith("shop"):
        write_entry("Codex", {"command": "y"}, layer_file)
        assert_skipped(computer, layer_file, str(user_file), [identify_config_file(layer_file)])


def test_codex_layers_that_do_not_affect_the_launch_allow_protection(computer, home):
    write_entry("Codex", LOCAL)
    write_entry("Codex", {"enabled": False, "tool_timeout_sec": 9}, home / "shop/.codex/config.toml")
    add_project(home / "shop")
    assert computer.protect().changed == {"Codex": ["s"]}


def test_codex_projects_do_not_merge_with_each_other(computer, home):
    paths = [write_entry("Codex", {"command": name}, home / name / ".codex/config.toml") for name in ("a", "b")]
    for path in paths:
        assert computer.protect([identify_config_file(path)]).changed == {"Codex": ["s"]}


def test_a_codex_layer_that_appears_later_is_reported_and_its_name_is_avoided(computer, home):
    write_entry("Codex", LOCAL)
    add_project(home / "shop")
    computer.protect()
    layer_file = write_app_config(
        "Codex", '[mcp_servers.s]\nargs = ["y"]\n[mcp_servers.new]', home / "shop/.codex/config.toml"
    )
    status = get_status(computer)
    assert status.state == "broken" and str(layer_file) in status.reason
    assert plan_addition("new", ["Codex"]).changes[0].entry.name == "new-2"


def test_a_key_that_an_earlier_release_left_in_a_codex_entry_is_reported_and_survives_undo(computer):
    path = write_entry("Codex", {"url": URL})
    computer.protect()
    path.write_text(set_values(path.read_text(), {("mcp_servers", "s", "auth"): "oauth"}))
    assert 'refuses its setting "auth"' in get_status(computer).reason
    computer.undo()
    assert read_server_entries("Codex")["s"] == {"url": URL, "auth": "oauth"}


def write_sync_state(switches):
    path = get_app_config_path("VS Code").parent / "globalStorage" / "state.vscdb"
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)")
        connection.executemany("INSERT INTO ItemTable VALUES (?, ?)", switches.items())
    return path


@pytest.mark.parametrize("name", ["mcp.json", "profiles/-1a/mcp.json"])
def test_a_file_under_settings_sync_is_skipped_until_mcp_sync_is_off(name, computer):
    path = write_entry("VS Code", GITHUB_ENTRY, get_app_config_path("VS Code").parent / name)
    write_sync_state({"sync.enable": "true"})
    assert_skipped(computer, path, "Settings Sync")
    assert list_installed_apps() == []
    write_sync_state({"sync.enable.mcp": "false"})
    assert computer.protect().changed == {"VS Code": ["s"]}
    write_sync_state({"sync.enable.mcp": "true"})
    assert "Settings Sync" in get_status(computer).reason


def test_sync_files_decide_only_if_the_switches_are_unreadable(computer):
    path = write_entry("VS Code", GITHUB_ENTRY)
    write_app_config("", "{}", path.parent / "sync/mcp/lastSyncmcp.json")
    database = write_sync_state({"sync.enable": "false"})
    assert len(computer.plan().changes) == 1
    database.write_bytes(b"damaged" * 100)
    assert_skipped(computer, path, "Settings Sync")


def test_a_link_into_a_cloud_directory_is_skipped(computer, home):
    target = write_entry("Cursor", GITHUB_ENTRY, home / "Dropbox/settings/mcp.json")
    get_app_config_path("Cursor").parent.mkdir()
    get_app_config_path("Cursor").symlink_to(target)
    assert_skipped(computer, target, "cloud folder")


@pytest.mark.parametrize("entry", [LOCAL, GITHUB_ENTRY])
def test_vs_code_still_appends_the_entrys_path(entry, computer):
    entry = {**entry, "env": {**entry.get("env", {}), "PATH": "/extra"}}
    path = write_entry("VS Code", entry)
    write_entry("Cursor", entry)
    computer.protect()
    shim_entry = read_server_entries("VS Code")["s"]
    assert shim_entry["env"]["PATH"] == "/extra"
    shim_entry["env"]["PATH"] = "/usr/bin:/extra"  # as VS Code starts the shim
    assert computer.resolve_launch(shim_entry).env["PATH"] == "/usr/bin:/extra"
    assert computer.resolve_launch(read_server_entries("Cursor")["s"]).env["PATH"] == "/extra"
    undo_entry_by_entry(computer, path)
    assert read_server_entries("VS Code")["s"] == entry


def test_a_variable_that_gemini_refuses_to_set_is_not_set_by_doorlatch(computer):
    path = write_entry("Gemini CLI", entry := {**LOCAL, "env": {"NODE_OPTIONS": "--inspect", "LEVEL": "debug"}})
    computer.protect()
    assert computer.servers["s"].env == {"LEVEL": "debug"}
    undo_entry_by_entry(computer, path)
    assert read_server_entries("Gemini CLI")["s"] == entry


@pytest.mark.parametrize(("app", "is_literal"), [("Claude Code", True), ("Codex", True), ("VS Code", False)])
def test_a_tilde_argument_is_expanded_only_if_the_app_expands_it(app, is_literal, computer):
    write_entry(app, {"command": "remote-run", "args": ["~/server"]})
    computer.protect()
    assert (computer.servers["s"].args, computer.servers["s"].literal_args) == (("~/server",), is_literal)


@pytest.mark.parametrize(
    ("app", "entry"),
    [
        ("VS Code", {"type": "http", "url": "https://example.com/sse"}),
        ("VS Code", {"type": "sse", "url": URL}),
        ("GitHub Copilot", {"type": "sse", "url": URL}),
        ("Cursor", {"url": "https://example.com/sse"}),
    ],
)
def test_the_transport_is_detected_where_the_app_detects_it(app, entry, computer):
    write_entry(app, entry)
    computer.protect()
    assert computer.servers["s"].transport is None


@pytest.mark.parametrize("cwd", [{}, {"cwd": "${workspaceFolder}/api"}])
def test_a_server_with_a_stored_token_starts_where_the_app_starts_the_shim(cwd, computer):
    path = write_entry("Cursor", {**GITHUB_ENTRY, "command": "php", "args": ["artisan", "mcp:serve"], **cwd})
    computer.protect()
    assert computer.servers["s"].cwd == APP_CWD
    assert read_server_entries("Cursor")["s"].items() >= cwd.items() and TOKEN not in path.read_text()


def test_apps_with_and_without_projects_still_share_a_server(computer):
    write_entry("Claude Desktop", GITHUB_ENTRY)
    write_entry("Cursor", GITHUB_ENTRY)
    computer.protect()
    assert {name: server.cwd for name, server in computer.servers.items()} == {"s": APP_CWD}


def test_a_server_from_an_earlier_release_gets_its_project_directory_back(computer):
    write_app_config("Cursor", {"s": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY})
    computer.protect()
    computer.settings.replace_text(set_values(computer.settings.get_text(), {("servers", "s", "cwd"): None}))
    plan = computer.plan()
    assert formatting.format_plan(plan) == ["Start s in the app's open project from now on, as the app did."]
    computer.apply(plan)
    assert computer.servers["s"].cwd == APP_CWD
    assert computer.plan().is_empty


@pytest.mark.parametrize(
    ("app", "oauth", "expected_uri"),
    [
        ("Claude Code", {"clientId": "a", "callbackPort": 8080}, "http://localhost:8080/callback"),
        ("VS Code", {"clientId": "a"}, "http://127.0.0.1:33418/"),
        ("Gemini CLI", {"clientId": "a", "redirectUri": "http://localhost:9/cb"}, "http://localhost:9/cb"),
        ("Codex", {"client_id": "a", "callback_url": "http://127.0.0.1:9/cb"}, "http://127.0.0.1:9/cb"),
    ],
)
def test_a_pre_registered_client_is_probed_and_carried_over(app, oauth, expected_uri, computer):
    path = write_entry(app, {"url": URL, "oauth": oauth})
    computer.probe = {ProbeTarget(URL, (), "a", expected_uri): ProbeResult(requires_sign_in=True)}.__getitem__
    computer.protect()
    assert (computer.servers["s"].client_id, computer.servers["s"].redirect_uri) == ("a", expected_uri)
    assert "oauth" not in read_server_entries(app)["s"]
    undo_entry_by_entry(computer, path)
    assert documents.get_nested_value(read_server_entries(app), ("s", "oauth")) == oauth
    assert build_oauth_keys(AppOAuthClient("a", expected_uri), get_app(app)) == {"oauth": oauth}


def test_only_an_entry_without_a_named_credential_is_probed(computer):
    servers = {
        "header": {"url": URL, "headers": {"X-API-Key": "${env:KEY}"}},
        "query": {"url": f"{URL}?api_key=hunter2"},
        "tenant": {"url": URL, "headers": {"X-Acme": "9c1e77d0aa41", "X-Team": "${env:TEAM}"}},
    }
    write_app_config("Cursor", servers)
    computer.probe = {ProbeTarget(URL, (("X-Acme", "9c1e77d0aa41"),)): ProbeResult(True, "refused")}.__getitem__
    assert [(entry.name, reason) for entry, reason in computer.plan().skipped_entries] == [("tenant", "refused")]


def test_a_server_that_needs_a_sign_in_is_skipped_without_a_keyring():
    computer = SetupHarness(keyring=False)
    computer.probe = lambda target: ProbeResult(requires_sign_in=True)
    assert_skipped(computer, write_entry("Cursor", {"url": URL}), "could not store")
