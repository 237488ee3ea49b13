import json
import os
import stat
import sys

import pytest

from doorlatch_core.app_registry import APPS, list_all_user_files
from doorlatch_core.app_setup import documents, formatting
from doorlatch_core.app_setup.discovery import identify_config_file
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.install import locations
from doorlatch_core.settings.edit import set_value
from doorlatch_core.settings.model import ServerSettings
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

CODEX = f"""model = "o3"  # mine

[mcp_servers.github]  # code
command = "npx"
args = [
  "-y",  # no questions
  "server-github",
]
tool_timeout_sec = 90
env_vars = ["SSH_AUTH_SOCK"]

[mcp_servers.github.env]
GITHUB_TOKEN = '{TOKEN}'
LEVEL = "debug"

# trusted
[projects."/a"]
trust_level = "trusted"

[mcp_servers.tracker]
url = "https://mcp.example.com/mcp"  # remote
bearer_token_env_var = "TRACKER_TOKEN"
"""


@pytest.fixture
def computer():
    return SetupHarness()


@pytest.mark.parametrize("app", [app.name for app in APPS if app.name != "Codex"])
def test_each_apps_entry_is_replaced_in_place(app, computer):
    path = write_app_config(app, {"git hub": {**GITHUB_ENTRY, "timeout": 9, "disabled": False}}, theme="dark")
    assert path in list_all_user_files()
    assert computer.protect().changed == {app: ["git hub"]}
    entry = read_server_entries(app)["git hub"]
    assert entry == {
        "command": locations.get_shim_path(),
        "args": ["git-hub"],
        "env": {"DOORLATCH_APP": app, "DOORLATCH_HOME": os.environ["DOORLATCH_HOME"]},
        "timeout": 9,
        "disabled": False,
    }
    launched = computer.resolve_launch(entry)
    assert (launched.command, list(launched.args), launched.env) == tuple(GITHUB_ENTRY.values())
    assert TOKEN not in path.read_text()
    assert find_home_files_containing(TOKEN) == []
    assert computer.plan().is_empty


def test_tokens_with_no_secret_name_or_known_pattern_move_too(computer):
    hidden = ("zebra-lamp-forty-two", "Zq8Lm2Xv5Tn9", "9c1e77d0aa41")
    local = {"command": "x", "args": [hidden[1]], "env": {"ACME": hidden[0], "LEVEL": "debug"}}
    path = write_app_config("Cursor", {"a": local, "b": {"url": "https://e.com/mcp", "headers": {"X-Acme": hidden[2]}}})
    computer.protect()
    assert [text for text in hidden if find_home_files_containing(text) or text in path.read_text()] == []
    assert computer.resolve_launch(read_server_entries("Cursor")["a"]).env == local["env"]


def test_codex_keeps_its_comments_and_forwards_its_variables(computer):
    path = write_app_config("Codex", CODEX)
    computer.protect()
    github, tracker = read_server_entries("Codex").values()
    assert (github["tool_timeout_sec"], computer.resolve_launch(github).env) == (90, GITHUB_ENTRY["env"])
    assert computer.servers["github"].pass_env == ("SSH_AUTH_SOCK",)
    assert set(tracker) == {"command", "args", "env", "env_vars"}
    assert tracker["env_vars"] == ["TRACKER_TOKEN"]
    assert computer.servers["tracker"].headers == {"Authorization": "Bearer ${app:TRACKER_TOKEN}"}
    for comment in ("# mine", "# code", "# no questions", "# trusted", "# remote"):
        assert comment in path.read_text()
    path.write_text(path.read_text().replace("o3", "o4"))
    computer.undo()
    assert documents.parse_document(path, path.read_bytes()) == documents.parse_document(
        path, CODEX.replace("o3", "o4").encode()
    )


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers]\na = { command = "x", env = { K = "v" } }\nb = { url = "https://e.com/mcp" }\n',
        'mcp_servers.a.command = "x"\nmcp_servers.a.env.K = "v"\nmcp_servers.b.url = "https://e.com/mcp"\n[z]\ny = 1\n',
        '[mcp_servers.a]\ncommand = "x"\nenv.K = "v"\n[mcp_servers.b]\nurl = "https://e.com/mcp"\n'
        '[mcp_servers.b.http_headers]\nA = "b"\n[z]\n[mcp_servers.a.tools.t]\napproval_mode = "approve"',
    ],
)
def test_every_toml_layout(text, computer):
    write_app_config("Codex", text)
    assert computer.protect().changed == {"Codex": ["a", "b"]}
    assert computer.resolve_launch(read_server_entries("Codex")["a"]).env == {"K": "v"}


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and links")
def test_comments_order_line_ends_mark_permissions_and_links_survive(computer, home):
    text = '\ufeff// top\n{\n  "z": 1, /* z */\n  "servers": {\n    "f": { // f\n      "command": "x",\n    },\n  },\n}'
    real = write_app_config("VS Code", text.replace("\n", "\r\n"), home / "dotfiles" / "mcp.json")
    real.chmod(0o640)
    link = get_app_config_path("VS Code")
    link.parent.mkdir(parents=True)
    link.symlink_to(real)
    computer.protect()
    after = real.read_bytes().decode()
    assert after.startswith('\ufeff// top\r\n{\r\n  "z": 1, /* z */\r\n  "servers": {\r\n    "f": { // f\r\n')
    assert "\n" not in after.replace("\r\n", "")
    assert read_server_entries("VS Code")["f"]["args"] == ["f"]
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"mcpServers": {"a": }', "line 2"),
        (b"[]", "should start with {"),
        (b'{"mcpServers": ["a"]}', "by name"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b'{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_and_the_others_go_on(content, cause, computer):
    broken = write_app_config("Cursor", "")
    broken.write_bytes(content)
    write_app_config("Zed", {"files": FILESYSTEM_ENTRY})
    plan = computer.plan()
    assert str(broken) in plan.error_messages[0]
    assert cause in plan.error_messages[0]
    assert computer.apply(plan).changed == {"Zed": ["files"]}
    assert broken.read_bytes() == content


def test_a_file_that_can_be_read_but_not_edited_stops_no_other(computer):
    write_app_config("Codex", f'[mcp_servers.a]\ncommand = "x"\ndeep = {"[" * 150}{"]" * 150}')
    write_app_config("Zed", {"files": FILESYSTEM_ENTRY})
    outcome = computer.protect()
    assert outcome.changed == {"Zed": ["files"]} and "cannot change safely" in outcome.error_messages[0]


def test_one_name_for_different_servers_and_one_server_in_two_apps(computer):
    write_app_config("Claude Desktop", {"github": GITHUB_ENTRY, "files": FILESYSTEM_ENTRY})
    write_app_config(
        "Cursor", {"github": {**GITHUB_ENTRY, "env": {"GITHUB_TOKEN": TOKEN[:-1]}}, "files": FILESYSTEM_ENTRY}
    )
    computer.protect()
    assert list(computer.servers) == ["github", "files", "github-cursor"]
    assert computer.resolve_launch(read_server_entries("Claude Desktop")["github"]).env["GITHUB_TOKEN"] == TOKEN
    assert computer.resolve_launch(read_server_entries("Cursor")["github"]).env["GITHUB_TOKEN"] == TOKEN[:-1]


def test_existing_server_and_referenced_secret_names_are_not_reused(computer):
    existing = '[servers.github]\ncommand = "other"\nenv.T = "${secret:github-github-token}"\npolicy = "allow"\n'
    computer.settings.replace_text(existing)
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    computer.protect()
    assert computer.settings.get_text().startswith(existing)
    assert computer.servers["github-cursor"].policy == "approve-writes"
    assert computer.secrets.get("github-github-token") is None


def test_placeholders_stay_with_the_app(computer):
    env = {"KEY": "${input:key}", "URL": "postgres://app:hunter2@${env:HOST}/shop", "UNSET": None, "PORT": 80}
    write_app_config(
        "VS Code", {"s": {"type": "stdio", "command": "x", "args": ["${workspaceFolder}/src"], "env": env}}
    )
    computer.protect()
    kept = {
        name: value
        for name, value in read_server_entries("VS Code")["s"]["env"].items()
        if "APP" not in name and "HOME" not in name
    }
    assert kept == {
        "UNSET": None,
        "KEY": "${input:key}",
        "DOORLATCH_VALUE_1": "${workspaceFolder}",
        "DOORLATCH_VALUE_2": "${env:HOST}",
    }
    assert computer.servers["s"].args == ("${app:DOORLATCH_VALUE_1}/src",)
    url = "postgres://app:${secret:s-password}@${app:DOORLATCH_VALUE_2}/shop"
    assert computer.servers["s"].env == {"KEY": "${app:KEY}", "URL": url, "PORT": "80"}


@pytest.mark.parametrize(
    ("app", "entry", "transport"),
    [
        ("Claude Code", {"type": "http", "url": "https://e.com/mcp"}, "http"),
        ("Claude Code", {"type": "sse", "url": "https://e.com/mcp"}, "sse"),
        ("Cursor", {"url": "https://e.com/mcp"}, None),
        ("Windsurf", {"serverUrl": "https://e.com/mcp"}, None),
        ("Gemini CLI", {"httpUrl": "https://e.com/mcp"}, "http"),
        ("Cline", {"type": "streamableHttp", "url": "https://e.com/mcp"}, "http"),
    ],
)
def test_remote_entries(app, entry, transport, computer):
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Team": "a"}
    write_app_config(app, {"r": {**entry, "headers": headers}})
    computer.protect()
    wrapped = read_server_entries(app)["r"]
    assert {key: wrapped[key] for key in wrapped.keys() - {"command", "args", "env"}} == (
        {"type": "stdio"} if "type" in entry else {}
    )
    assert computer.resolve_launch(wrapped) == ServerSettings(
        url="https://e.com/mcp", headers=headers, transport=transport
    )
    assert find_home_files_containing(TOKEN) == []


def test_a_dollar_in_a_password_is_not_handed_to_gemini_to_expand(computer):
    args = ["postgres://app:pa$word@db/shop", "$REGION"]
    write_app_config("Gemini CLI", {"db": {"command": "x", "args": args}})
    assert "only in a keyring" in SetupHarness(keyring=False).plan().skipped_entries[0].reason
    computer.protect()
    assert computer.servers["db"].args == ("${secret:db-token}", "${app:DOORLATCH_VALUE_1}")
    assert computer.secrets.get("db-token") == args[0]


def test_a_variable_that_a_shell_would_drop_travels_under_another_name():
    computer = SetupHarness(keyring=False)
    write_app_config("Cursor", {"s": {"command": "x", "env": {"api-key": TOKEN}}})
    computer.protect()
    assert read_server_entries("Cursor")["s"]["env"]["DOORLATCH_VALUE_1"] == TOKEN
    assert computer.resolve_launch(read_server_entries("Cursor")["s"]).env == {"api-key": TOKEN}


def test_no_token_is_stored_for_a_host_that_the_app_chooses(computer):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    servers = {"host": {"url": "https://${env:HOST}/mcp"}, "path": {"url": "https://e.com/${env:TEAM}"}}
    write_app_config("Cursor", {name: {**entry, "headers": headers} for name, entry in servers.items()})
    computer.protect()
    assert list(computer.secrets.values) == ["path-authorization"]
    assert computer.resolve_launch(read_server_entries("Cursor")["host"]).headers == headers
    assert computer.plan().is_empty


def test_nested_and_one_line_commands(computer):
    write_app_config("Zed", {"old": {"command": {"path": "x", "args": ["y"], "env": None}, "settings": {}}})
    write_app_config(
        "Cursor", {"line": {"command": f"npx -y server --token {TOKEN}"}, "spaced": {"command": "/My Apps/x"}}
    )
    computer.protect()
    assert read_server_entries("Zed")["old"]["command"]["path"] == locations.get_shim_path()
    assert computer.servers["old"] == ServerSettings(command="x", args=("y",))
    assert computer.servers["line"].args == ("-y", "server", "--token", "${secret:line-token}")
    assert computer.servers["spaced"].command == "/My Apps/x"


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"type": "ws", "url": "wss://e.com"}, "WebSocket"),
        ({"type": "http", "url": "https://e.com", "headersHelper": "get-headers"}, "signing in"),
        ({"type": "http", "url": "https://e.com", "oauth": {"scopes": "read"}}, "signing in"),
        ({"type": "http", "url": "http://e.com", "headers": {"Authorization": "Bearer a"}}, "unencrypted"),
        ({"type": "http", "url": "e.com"}, "web address"),
        ({"settings": {}}, "extension"),
        ({"command": "x", "args": "y"}, '"args"'),
        ({"command": "x", "env": {"A": "${secret:github}"}}, "Doorlatch stores"),
        ({"url": "https://e.com", "bearer_token_env_var": "A}${secret:github"}, '"bearer_token_env_var"'),
        ({"command": "x", "args": ["\ud83d"]}, "damaged character"),
        ({"command": "x", "args": ["a" * 100_001]}, "100,000 characters"),
        ({"command": "x", "args": ["Zq8Lm2Xv5 " * 101]}, "more than 100 tokens"),
        ({"command": "/elsewhere/doorlatch-shim", "args": ["a"]}, "another copy"),
        ("a note", "does not describe"),
    ],
)
def test_unprotectable_entries_are_reported_and_skipped(entry, reason, computer):
    write_app_config("Claude Code", {"odd": entry, "files": FILESYSTEM_ENTRY})
    plan = computer.plan()
    assert reason in "\n".join(formatting.format_plan(plan))
    computer.apply(plan)
    assert read_server_entries("Claude Code")["odd"] == entry
    assert list(computer.servers) == ["files"]


def test_a_server_with_a_token_keeps_its_directory_and_variables(computer, home):
    project = home / "shop"
    write_app_config(
        "Claude Code", {}, projects={str(project): {"mcpServers": {"local": {**GITHUB_ENTRY, "args": ["./s.js"]}}}}
    )
    (home / ".env").write_text("# mine\nexport REGION=eu\n")
    docker = {
        **GITHUB_ENTRY,
        "args": ["-e", "GITHUB_TOKEN", "-e", "TEAM"],
        "envFile": "${userHome}/.env",
        "cwd": str(home),
    }
    varying = {**GITHUB_ENTRY, "envFile": "${workspaceFolder}/.env"}
    write_app_config("Cursor", {"docker": docker, "anywhere": {**GITHUB_ENTRY, "args": ["."]}, "varying": varying})
    plan = computer.plan()
    computer.apply(plan)
    assert (computer.servers["local"].cwd, computer.servers["local"].pass_env) == (
        str(project),
        ("CLAUDE_PROJECT_DIR",),
    )
    assert (computer.servers["docker"].cwd, computer.servers["docker"].pass_env) == (str(home), ("TEAM", "REGION"))
    assert computer.servers["anywhere"].cwd == APP_CWD
    assert read_server_entries("Cursor")["varying"]["env"]["GITHUB_TOKEN"] == TOKEN
    assert "depends on which project is open" in "\n".join(formatting.format_plan(plan))
    assert computer.plan().is_empty


def test_a_projects_shared_file_only_on_request(computer, home, monkeypatch):
    shared = write_app_config("Cursor", {"files": FILESYSTEM_ENTRY}, home / "shop" / ".cursor" / "mcp.json")
    monkeypatch.chdir(home / "shop")
    assert computer.plan().is_empty
    plan = computer.plan([identify_config_file(shared)])
    assert formatting.SHARED_FILE_NOTE in formatting.format_plan(plan)[-1]
    assert computer.apply(plan).changed == {"Cursor": ["files"]}
    computer.undo()
    assert read_server_entries("Cursor", shared) == {"files": FILESYSTEM_ENTRY}
    assert computer.plan().is_empty


def test_the_store_version_of_claude_and_vs_code_profiles_are_found(computer, home):
    store = home / "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/claude_desktop_config.json"
    write_app_config("Claude Desktop", {"a": FILESYSTEM_ENTRY}, store)
    write_app_config("Claude Desktop", {"b": FILESYSTEM_ENTRY})
    write_app_config(
        "VS Code", {"c": FILESYSTEM_ENTRY}, get_app_config_path("VS Code").parent / "profiles" / "-1a" / "mcp.json"
    )
    assert computer.protect().changed == {"Claude Desktop": ["b", "a"], "VS Code": ["c"]}


def test_without_a_keyring_tokens_stay_in_the_entry_and_move_later():
    computer = SetupHarness(keyring=False)
    database = {"command": "x", "args": ["postgres://app:hunter2@db/shop"]}
    path = write_app_config("Cursor", {"github": GITHUB_ENTRY, "db": database})
    original = path.read_bytes()
    plan = computer.plan()
    assert "no keyring" in plan.notes[0]
    computer.apply(plan)
    assert read_server_entries("Cursor")["github"]["env"]["GITHUB_TOKEN"] == TOKEN
    assert computer.resolve_launch(read_server_entries("Cursor")["db"]).args == tuple(database["args"])
    assert find_home_files_containing(TOKEN) == find_home_files_containing("hunter2") == []
    assert computer.plan().is_empty

    computer.settings.replace_text(set_value(computer.settings.get_text(), ("servers", "db", "policy"), "block"))
    computer.set_keyring("keyring")
    computer.protect()
    assert TOKEN not in path.read_text()
    assert "hunter2" not in path.read_text()
    assert computer.resolve_launch(read_server_entries("Cursor")["db"]).args == tuple(database["args"])
    assert computer.servers["db"].policy == "block"
    computer.undo()
    assert path.read_bytes() == original


def test_a_reverted_entry_finds_its_rules_and_replaces_no_token(computer):
    path = write_app_config("Cursor", {"github": GITHUB_ENTRY})
    original = path.read_bytes()
    computer.protect()
    computer.settings.replace_text(
        set_value(computer.settings.get_text(), ("servers", "github", "tools", "push"), "block")
    )
    computer.secrets.set("github-github-token", "a-newer-token")
    path.write_bytes(original)
    computer.protect()
    assert list(computer.servers) == ["github"]
    assert computer.servers["github"].tools["push"].policy == "block"
    assert set(computer.secrets.values.values()) == {TOKEN, "a-newer-token"}


def test_what_an_app_writes_meanwhile_is_kept(computer):
    write_app_config("Claude Code", {"files": FILESYSTEM_ENTRY}, starts=1)
    write_app_config("Cursor", {"files": FILESYSTEM_ENTRY})
    plan = computer.plan()
    path = write_app_config("Claude Code", {"files": FILESYSTEM_ENTRY}, starts=2)
    write_app_config("Cursor", {"files": GITHUB_ENTRY})
    outcome = computer.apply(plan)
    assert json.loads(path.read_text())["starts"] == 2
    assert outcome.changed == {"Claude Code": ["files"]}
    assert "left alone" in outcome.error_messages[0]
    assert read_server_entries("Cursor") == {"files": GITHUB_ENTRY}


def test_a_plan_for_other_settings_is_refused(computer):
    write_app_config("Cursor", {"files": FILESYSTEM_ENTRY})
    plan = computer.plan()
    computer.settings.replace_text('[servers.files]\ncommand = "mine"\n')
    with pytest.raises(DoorlatchError, match="Nothing was done"):
        computer.apply(plan)
    assert read_server_entries("Cursor") == {"files": FILESYSTEM_ENTRY}


@pytest.mark.parametrize("keyring", [True, False])
def test_the_plan_shows_a_command_without_internal_placeholders(keyring):
    write_app_config(
        "Cursor", {"a": {"command": "x", "args": ["-k", "Zq8Lm2Xv5Tn9"]}, "b": {"command": "${userHome}/x"}}
    )
    lines = formatting.format_plan(SetupHarness(keyring).plan())
    assert "(runs x -k [hidden])" in lines[1] and "(runs ${userHome}/x)" in lines[2]


def test_the_plan_shows_no_token_and_no_terminal_escape(computer):
    write_app_config("Cursor", {"a\x1b[2Jb\n": {"command": "x", "args": ["--key", TOKEN]}})
    plan = computer.plan()
    displayed = "".join(formatting.format_plan(plan)) + repr(plan)
    assert "moves to the keyring" in displayed
    assert not any(text in displayed for text in (TOKEN, "\x1b", "\n"))
