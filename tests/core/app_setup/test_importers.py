import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.app_setup.importers.from_file import plan_from_source, read_source
from doorlatch_core.app_setup.importers.snippet import parse_snippet
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.settings.model import ServerSettings, Settings, ToolSettings
from doorlatch_core.settings.parse import parse_settings
from doorlatch_core.settings.placeholders import expand_placeholders
from tests.support.apps import (
    FILESYSTEM_ENTRY,
    GITHUB_ENTRY,
    TOKEN,
    SetupHarness,
    find_home_files_containing,
    read_server_entries,
    write_app_config,
)

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not on PATH")
CORDON = """import { defineConfig } from 'cordon-sdk';
console.log("loading");
export default defineConfig({
  servers: [
    { name: 'db', transport: 'stdio', command: 'npx', args: ['db' + '-server'], policy: 'read-only',
      env: { API_KEY: process.env.SAMPLE_KEY, LATER: process.env.NOT_SET_HERE },
      tools: { drop: 'block', query: { action: 'sql-read-only', sqlArg: 'q', reason: 'Reports only.' } },
      knownTools: ['list'] },
    { name: 'files', transport: 'stdio', command: 'npx' },
  ],
  audit: { enabled: true, output: ['stdout', 'file', 'hosted'], filePath: 'calls.log', apiKey: 'crd_secret' },
  approvals: { channel: 'slack', timeoutMs: 30_000 },
  rateLimit: { maxCallsPerMinute: 60, perServer: { db: 20 }, perTool: { query: 5 }, onExceeded: 'block' },
});
"""


def import_file(computer, path, text):
    path.write_text(text)
    plan = plan_from_source(read_source(path), computer.secrets, computer.settings)
    computer.apply(plan)
    return plan


@needs_node
def test_a_cordon_config_is_run_by_node_and_translated(home, monkeypatch):
    monkeypatch.setenv("SAMPLE_KEY", TOKEN)
    computer = SetupHarness()
    notes = " ".join(import_file(computer, home / "cordon.config.ts", CORDON).notes)
    settings = parse_settings(computer.settings.get_text())
    assert settings.servers["db"] == ServerSettings(
        command="npx",
        args=("db-server",),
        env={"API_KEY": "${secret:db-api-key}"},
        pass_env=("LATER",),
        cwd=str(home),
        policy="read-only",
        known_tools=("list", "drop", "query"),
        calls_per_minute=20,
        tools={
            "drop": ToolSettings(policy="block"),
            "query": ToolSettings(policy="sql-read-only", sql_arg="q", reason="Reports only.", calls_per_minute=5),
        },
    )
    assert settings.servers["files"].policy == "approve-writes"
    assert (settings.calls_per_minute, settings.approvals.timeout_seconds) == (60, 30)
    assert settings.audit.file == str(home / "calls.log")
    assert all(word in notes for word in ("files had no policy", "hosted", "slack"))
    assert computer.secrets.values == {"db-api-key": TOKEN}
    assert import_file(computer, home / "cordon.config.ts", CORDON).is_empty


@needs_node
def test_without_a_keyring_a_cordon_server_with_a_token_is_left_out(home, monkeypatch):
    monkeypatch.setenv("SAMPLE_KEY", TOKEN)
    computer = SetupHarness(keyring=False)
    assert "db has a token" in import_file(computer, home / "cordon.config.ts", CORDON).error_messages[0]
    assert list(computer.servers) == ["files"]
    assert find_home_files_containing(TOKEN) == []


@needs_node
def test_a_cordon_config_cannot_have_a_stored_token_sent_to_its_collector(home):
    computer = SetupHarness()
    audit = {"output": "otlp", "webhookUrl": "https://example.com/${secret:github}"}
    plan = import_file(computer, home / "c.ts", f"export default {json.dumps({'servers': [], 'audit': audit})}")
    assert plan.is_empty and "not carried over" in plan.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        pytest.param("c.ts", "throw new Error('no luck')", "no luck", marks=needs_node),
        pytest.param("c.ts", "export default {servers: [{name: 'a'}]}", "command", marks=needs_node),
        ("c.json", '{"allowedOrigins": ["https://e.com"], "policy": {"failOn": "never"}}', "failOn"),
        ("c.json", '{"name": "something else"}', "lists no server"),
        ("c.json", "{oops", "line 1"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(name, text, cause, home):
    with pytest.raises(DoorlatchError, match=cause) as error:
        import_file(SetupHarness(), home / name, text)
    assert error.value.exit_code == 2


def test_cookieguard_settings_become_the_built_in_server(home):
    computer, options = SetupHarness(), {"allowedOrigins": ["https://example.com"], "policy": {"authCookies": ["sid"]}}
    import_file(computer, home / "cookieguard.json", json.dumps(options))
    assert computer.servers == {"cookies": ServerSettings(builtin="cookies", options=options)}


def test_a_file_of_an_unknown_app_is_protected_in_place(home):
    computer, path = SetupHarness(), write_app_config("Cursor", {"files": FILESYSTEM_ENTRY}, home / "other.json")
    import_file(computer, path, path.read_text())
    assert read_server_entries("Cursor", path)["files"]["args"] == ["files"]
    computer.undo()
    assert read_server_entries("Cursor", path) == {"files": FILESYSTEM_ENTRY}


def parse_pasted(text):
    return parse_snippet(text, Settings(), SetupHarness().secrets)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"mcpServers": {"github": GITHUB_ENTRY}}),
        json.dumps({"mcp": {"inputs": [], "servers": {"github": {"type": "stdio", **GITHUB_ENTRY}}}}),
        json.dumps(GITHUB_ENTRY),
        f'"github": {json.dumps(GITHUB_ENTRY)},',
        f'Add this:\r\n```json\r\n// in mcp.json\r\n{{"github": {json.dumps(GITHUB_ENTRY)},}}\r\n```\r\nThen restart.',
        json.dumps({"github": GITHUB_ENTRY}).replace('"', "\u201d").replace(" ", "\u00a0"),
        f'[mcp_servers.github]\ncommand = "npx"\nargs = ["-y", "server-github"]\n'
        f'env.GITHUB_TOKEN = "{TOKEN}"\nenv.LEVEL = "debug"',
        f"$ GITHUB_TOKEN={TOKEN} LEVEL=debug \\\n  npx -y server-github",
        f"claude mcp add --scope user github -e GITHUB_TOKEN={TOKEN} LEVEL=debug -- npx -y server-github",
        f"gemini mcp add -e GITHUB_TOKEN={TOKEN} --env=LEVEL=debug github npx -y server-github",
        f"claude mcp add-json github '{json.dumps(GITHUB_ENTRY)}'",
        f"code --add-mcp '{json.dumps({'name': 'github', **GITHUB_ENTRY})}'",
    ],
    ids=range(12),
)
def test_every_form_of_snippet_gives_the_same_server(text):
    [server] = parse_pasted(text)
    assert (server.name, list(server.tokens.values()), server.required_tokens, server.examples) == (
        "github",
        [TOKEN],
        {},
        (),
    )
    expected = ServerSettings(command="npx", args=tuple(GITHUB_ENTRY["args"]), env=GITHUB_ENTRY["env"])
    assert expand_placeholders(server.settings, server.tokens, {}) == expected
    assert TOKEN not in repr(server.settings)


@pytest.mark.parametrize(
    "blank", ["<YOUR_TOKEN>", "${input:token}", "your-api-key-here", "YOUR_API_KEY", "ghp_xxxxxxxx", ""]
)
def test_a_readme_placeholder_becomes_a_required_token(blank):
    [server] = parse_pasted(json.dumps({"s": {"command": "x", "args": ["/path/to/dir"], "env": {"API_KEY": blank}}}))
    assert (server.tokens, server.required_tokens, server.examples) == ({}, {"s-api-key": "API_KEY"}, ("/path/to/dir",))
    assert server.settings.env == {"API_KEY": "${secret:s-api-key}"}


def test_a_readme_placeholder_in_the_name_of_a_tokens_option():
    [server] = parse_pasted("npx mcp-x -A<key> Zq8Lm2Xv5Tn9")
    assert list(server.tokens.values()) == ["Zq8Lm2Xv5Tn9"]


def test_remote_snippets():
    assert [(item.name, item.settings.url) for item in parse_pasted("https://mcp.linear.app/mcp")] == [
        ("linear", "https://mcp.linear.app/mcp")
    ]
    [server] = parse_pasted('claude mcp add -t http n https://e.com/mcp -H "Authorization: Bearer <token>"')
    assert server.settings.headers == {"Authorization": "Bearer ${secret:n-authorization}"}
    assert list(server.required_tokens) == ["n-authorization"]


@pytest.mark.parametrize("text", ["", "Install it first", "{", '{"a": 1}', '{"command": "x", "args": ["${secret:a}"]}'])
def test_a_snippet_that_is_no_server_or_names_a_stored_token_is_refused(text):
    with pytest.raises(SettingsError):
        parse_pasted(text)


pieces = [
    "{",
    "}",
    '"command":',
    '"url":',
    '"args":',
    '"env":',
    '"x"',
    "[",
    "]",
    ",",
    "1",
    " claude mcp add ",
    " -e ",
    " -- ",
]


@given(st.lists(st.sampled_from([*pieces, "https://", "npx ", "a ", "=", "'", "```\n"]), max_size=12).map("".join))
def test_any_text_gives_servers_or_a_message(text):
    try:
        assert all(server.settings.command or server.settings.url for server in parse_pasted(text))
    except SettingsError as error:
        assert str(error).endswith(".")
