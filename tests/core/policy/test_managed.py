import os
import sys
from typing import get_args

import pytest

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.cards.managed_rules import format_managed_rules
from doorlatch_core.policy import managed_file
from doorlatch_core.policy.decision import ACTIONS, RuleKind
from doorlatch_core.policy.managed import match_managed_policies
from doorlatch_core.policy.managed_file import find_user_writable_path, parse_managed_rules, read_managed_rules
from doorlatch_core.policy.paths.protected import ProtectedPaths
from doorlatch_core.policy.paths.resolver import PathContext
from doorlatch_core.policy.rules import ToolRules, evaluate_request
from doorlatch_core.settings.model import Policy
from doorlatch_core.settings.parse import parse_settings
from doorlatch_core.tool import Tool

STRICTNESS = ["pass", "ask", "block"]
GITHUB = '[servers.github]\nmatch = ["@modelcontextprotocol/server-github", "api.githubcopilot.com"]\npolicy = "block"'
as_root = pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can own such a file")


@pytest.fixture
def evaluate_call(tmp_path):
    protected_paths, path_context = ProtectedPaths(), PathContext([str(tmp_path)], {})

    def evaluate(managed, user_settings="", tool="get_note", arguments=None, launch='command = "notes"', name="mine"):
        arguments = arguments or {}
        server = parse_settings(f"[servers.{name}]\n{launch}\n{user_settings}").servers[name]
        secrets, variables = {"address": "https://api.githubcopilot.com/mcp"}, {"PACKAGE": "server-github"}
        managed_policies = match_managed_policies(
            parse_managed_rules(managed, "managed"), name, server, secrets, variables
        )
        definition = {"name": tool, "inputSchema": {"properties": {key: {} for key in arguments if key != "sql"}}}
        evaluate.rules = ToolRules(server, Tool(definition), protected_paths, managed_policies=managed_policies)
        evaluate.content = evaluate_request(
            server, "resources/read", {"uri": "notes://1"}, path_context, protected_paths, managed_policies
        )
        return evaluate.rules.evaluate_call(arguments, path_context)

    return evaluate


@pytest.mark.parametrize("managed_policy", get_args(Policy))
def test_every_call_gets_the_stricter_action_and_a_managed_ask_is_never_grantable(evaluate_call, managed_policy):
    for user_settings in get_args(Policy):
        for is_change, tool in enumerate(("get_note", "write_note")):
            managed_action, user_action = ACTIONS[managed_policy][is_change], ACTIONS[user_settings][is_change]
            decision = evaluate_call(f'policy = "{managed_policy}"', f'policy = "{user_settings}"', tool)
            assert decision.action == max(managed_action, user_action, key=STRICTNESS.index)
            assert decision.grantable == (managed_action == "pass" and user_action == "ask")
            assert decision.action != "pass" or decision.flagged == ("log-only" in (managed_policy, user_settings))
            assert evaluate_call.rules.is_listed == ("hidden" not in (managed_policy, user_settings))
            read_actions = (ACTIONS[managed_policy][0], ACTIONS[user_settings][0])
            assert evaluate_call.content.action == max(read_actions, key=["pass", "ask", "block"].index)


@pytest.mark.parametrize(
    ("user_settings", "tool", "arguments"),
    [
        ('tools.write_note = "allow"', "write_note", {}),
        ("tools.delete_note.preview_with = { confirm = true }", "delete_note", {"confirm": True}),
        ('tools.ledger.sql_arg = "memo"', "ledger", {"memo": "SELECT 1"}),
        ('preset = "filesystem"', "edit_file", {"dryRun": True}),
    ],
)
def test_user_settings_cannot_make_a_change_pass(evaluate_call, user_settings, tool, arguments):
    assert evaluate_call("", user_settings, tool, arguments).action == "pass"
    assert evaluate_call('policy = "read-only"', user_settings, tool, arguments).action == "block"
    asked = evaluate_call('organisation = "Acme"\npolicy = "approve-writes"', user_settings, tool, arguments)
    assert (asked.action, asked.grantable, asked.show_reason, asked.is_read) == ("ask", False, True, False)
    assert asked.rule_kind is RuleKind.MANAGED and "Acme requires a yes" in asked.reason


@pytest.mark.parametrize(
    "managed", ["", 'policy = "read-only"', '[servers.db]\nmatch = ["notes"]\ntools."*" = "sql-read-only"']
)
def test_undeclared_sql_makes_no_change_pass(evaluate_call, managed):
    decision = evaluate_call(managed, 'tools.ledger = "sql-read-only"', "ledger", {"memo": "x", "sql": "SELECT 1"})
    assert decision.action == "block"


@pytest.mark.parametrize(
    "launch",
    [
        'command = "npx"\nargs = ["-y", "@modelcontextprotocol/server-github@1.2.3"]',
        'command = "sh"\nargs = ["-c", "exec npx --registry=x @ModelContextProtocol/server-github"]',
        "command = 'node'\nargs = ['C:\\node_modules\\@modelcontextprotocol\\server-github\\dist\\index.js']",
        'command = "npx"\nargs = ["@modelcontextprotocol/${app:PACKAGE}"]',
        'command = "npx"\nargs = ["mcp-remote", "https://api.githubcopilot.com/mcp"]',
        'command = "proxy"\nenv = { TARGET = "${secret:address}" }',
        'url = "${secret:address}"',
        'url = "https://API.github%63opilot.com/mcp"',
    ],
)
def test_a_server_is_matched_by_its_command_under_any_name(evaluate_call, launch):
    assert evaluate_call(GITHUB, 'tools.get_note = "allow"', launch=launch).decided_by == "managed server policy block"
    assert evaluate_call.content.action == "block"


def test_names_patterns_exceptions_limits_and_unlisted_servers(evaluate_call):
    assert evaluate_call(GITHUB).action == "pass" and evaluate_call(GITHUB, name="GitHub").action == "block"

    patterns = 'tools."*_note" = "approve"\ntools."DELETE_*" = "block"\ntools.delete_draft = "allow"'
    actions = [
        evaluate_call(patterns, 'policy = "allow"', tool).action for tool in ("get_note", "delete_note", "delete_draft")
    ]
    assert actions == ["ask", "block", "pass"]

    notes = '[servers.notes]\nmatch = ["notes"]\npolicy = "read-only"\n'
    exception = notes + 'tools.write_note = { policy = "allow", arguments.count.at_most = 3 }'
    assert evaluate_call(exception, 'policy = "allow"', "write_note", {"count": 3}).action == "pass"
    assert evaluate_call(exception, 'policy = "allow"', "write_note", {"count": 4}).action == "block"
    assert evaluate_call(exception, "", "write_note", {"count": 3}).action == "ask"
    assert evaluate_call(f'policy = "read-only"\n{exception}', "", "write_note", {"count": 3}).action == "block"
    assert (
        evaluate_call(
            notes + 'tools.ledger.sql_arg = "memo"', 'policy = "allow"', "ledger", {"memo": "SELECT 1"}
        ).action
        == "block"
    )
    assert (
        evaluate_call(notes + 'known_tools = ["other"]').decided_by == "managed known_tools"
        and not evaluate_call.rules.is_listed
    )

    only_notes = f'other_servers = "block"\n{notes}'
    assert evaluate_call(only_notes).action == "pass"
    assert (
        "not on its list"
        in evaluate_call(only_notes, launch='command = "other"\nargs = ["notes"]', name="notes").reason
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('polcy = "block"', 'line 1: polcy is not a setting. Did you mean "policy"'),
        ('[servers.github]\npolicy = "block"', "anyone can rename a server"),
        ('[servers.github]\nmatch = ["*github*"]', "with no *"),
        ('[servers.a]\nmatch = ["server-\u200bgithub"]', "servers.a has an invisible character"),
        ('tools."delete\u00ad_*" = "block"', "tools has an invisible character"),
        ("tools.a.calls_per_minute = 3", "cannot be set in managed rules"),
        ('[servers.a]\nmatch = ["a"]\npreset = "nothing"', "preset is not known"),
        ('[audit]\nfile = "audit.jsonl"', "must be a full path"),
        ('[audit]\notlp_endpoint = "logs:4318"', "must be a web address"),
        ("version = 2", "newer Doorlatch"),
    ],
)
def test_a_validation_error_names_its_cause(text, message):
    with pytest.raises(SettingsError) as caught:
        parse_managed_rules(text, "managed.toml")
    assert message in str(caught.value)


def test_format_managed_rules():
    text = f'contact = "IT"\npolicy = "approve-writes"\ntools."delete_*" = "block"\n{GITHUB}\nreason = "Not vetted."'
    assert [(field.label, field.value) for field in format_managed_rules(parse_managed_rules(text, ""))] == [
        ("Every server", "Every change needs a yes.\ndelete_*: Switched off."),
        ("github", "Switched off. (Not vetted.)"),
        ("Who to ask", "IT"),
    ]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(managed_file, "MANAGED_FILE", path := tmp_path / "doorlatch" / "managed.toml")
    return path


def test_a_file_that_the_user_can_write_is_not_trusted(file):
    assert read_managed_rules() is None
    file.parent.mkdir()
    file.write_text('policy = "allow"')
    file.chmod(0o666)
    if sys.platform == "win32":
        pytest.skip("whether it is trusted depends on whether the tests run as an administrator")
    with pytest.raises(SettingsError, match="not an administrator"):
        read_managed_rules()


@as_root
def test_owners_directories_links_and_truncated_files(file, tmp_path):
    file.parent.mkdir(mode=0o755)
    file.write_bytes(b'\xef\xbb\xbf# Ours\r\npolicy = " Read-Only "\r\n')
    file.chmod(0o644)
    assert read_managed_rules().policy == "read-only"
    for path in (file, file.parent):
        mode = path.stat().st_mode
        for owner, group, more in ((1000, 0, 0), (0, 1000, 0o020), (0, 0, 0o002)):
            os.chown(path, owner, group)
            path.chmod(mode | more)
            assert find_user_writable_path(file) == path
        os.chown(path, 0, 0)
        path.chmod(mode)

    def assert_refused(words):
        with pytest.raises(SettingsError, match=words):
            read_managed_rules()

    file.write_text("\n")
    assert_refused("is empty")
    file.unlink()
    os.mkfifo(file)
    assert_refused("not an ordinary file")
    file.unlink()
    file.symlink_to(target := tmp_path / "theirs" / "rules.toml")
    assert_refused("cannot be read")
    target.parent.mkdir()
    target.write_text('policy = "allow"')
    os.chown(target.parent, 1000, 1000)
    assert_refused("theirs can be changed")


@pytest.mark.parametrize("url", ["https://a.test/mcp", "https://a.test/mcp/", "https://a.test:443/mcp"])
def test_a_trailing_slash_or_the_default_port_escapes_no_rule(evaluate_call, url):
    rule = '[servers.a]\nmatch = ["https://a.test/mcp/"]\n'
    assert evaluate_call(f'{rule}policy = "block"', launch=f'url = "{url}"').action == "block"
    assert evaluate_call(f'other_servers = "block"\n{rule}', launch=f'url = "{url}"').action == "pass"
