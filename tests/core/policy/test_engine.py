import msgspec
import pytest
from msgspec import structs

from doorlatch_core.base.directories import get_settings_path
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy import engine as engine_module
from doorlatch_core.policy.decision import PolicyDecision, RuleKind, parse_rule_kind
from doorlatch_core.policy.engine import PolicyEngine, PolicySnapshot, ServerHandle, ToolHandle
from doorlatch_core.policy.managed_file import parse_managed_rules
from doorlatch_core.secrets.marker import REDACTION_MARKER
from doorlatch_core.settings.parse import parse_settings

READ, WRITE = {"name": "get_note"}, {"name": "create_note"}
BLOCK_NOTES = '[servers.notes]\nmatch = ["notes.example"]\npolicy = "block"'


def build_snapshot(rules="", managed=None, launch='command = "notes-server"', **fields):
    defaults = {
        "settings": parse_settings(f"[servers.notes]\n{launch}\n{rules}"),
        "accepted_digests": {"notes": frozenset(ToolHandle(definition).digest for definition in (READ, WRITE))},
        "managed_rules": managed and parse_managed_rules(managed, "managed.toml"),
    }
    return PolicySnapshot(**defaults | fields)


def build_engine(*arguments, **fields):
    return PolicyEngine(build_snapshot(*arguments, **fields))


def summarize_decision(decision):
    return decision.action, decision.rule_kind, decision.decided_by


@pytest.fixture
def server(home):
    return ServerHandle("notes", ClientContext(str(home), {}))


@pytest.mark.parametrize(
    ("rules", "fields", "definition", "expected"),
    [
        ("", {}, READ, ("pass", RuleKind.SERVER_POLICY, "server policy approve-writes")),
        ("", {}, WRITE, ("ask", RuleKind.SERVER_POLICY, "server policy approve-writes")),
        ('tools.get_note = "block"', {}, READ, ("block", RuleKind.TOOL_POLICY, "tool policy block")),
        ('known_tools = ["other"]', {}, READ, ("block", RuleKind.KNOWN_TOOLS, "known_tools")),
        ("tools.get_note.arguments.n.at_most = 1", {}, READ, ("block", RuleKind.ARGUMENT_RULE, "argument rule on n")),
        (
            "",
            {"managed": 'policy = "read-only"'},
            WRITE,
            ("block", RuleKind.MANAGED, "managed server policy read-only"),
        ),
        ("", {"accepted_digests": {}}, READ, ("block", RuleKind.CHANGED_TOOL, "changed tool")),
        ('policy = "block"', {"accepted_digests": {}}, READ, ("block", RuleKind.SERVER_POLICY, "server policy block")),
        ('policy = "allow"', {"is_unverified": True}, WRITE, ("ask", RuleKind.UNVERIFIED, "locked keyring")),
        ("", {"redaction_error": "Locked."}, READ, ("block", RuleKind.UNREDACTABLE, "stored tokens unavailable")),
        ("", {"redaction_error": "Locked."}, WRITE, ("ask", RuleKind.UNREDACTABLE, "stored tokens unavailable")),
        ('policy = "block"', {"redaction_error": "x"}, READ, ("block", RuleKind.SERVER_POLICY, "server policy block")),
        ('policy = "block"', {"halt_reason": "stopped"}, READ, ("block", RuleKind.HALTED, "all calls stopped")),
        ("", {"settings": parse_settings("")}, READ, ("block", RuleKind.UNKNOWN_SERVER, "unknown server")),
    ],
)
def test_the_deciding_rule_and_its_stored_text(server, rules, fields, definition, expected):
    decision = build_engine(rules, **fields).evaluate_call(server, ToolHandle(definition), {})
    assert summarize_decision(decision) == expected
    assert parse_rule_kind(decision.decided_by) is decision.rule_kind


@pytest.mark.parametrize(
    ("rules", "fields", "expected"),
    [
        ("", {}, ("pass", RuleKind.SERVER_POLICY)),
        ('policy = "approve"', {}, ("ask", RuleKind.SERVER_POLICY)),
        ("", {"managed": 'policy = "block"'}, ("block", RuleKind.MANAGED)),
        ("", {"halt_reason": "stopped"}, ("block", RuleKind.HALTED)),
        ("", {"redaction_error": "Locked."}, ("block", RuleKind.UNREDACTABLE)),
        ("", {"settings": parse_settings("")}, ("block", RuleKind.UNKNOWN_SERVER)),
    ],
)
def test_content_is_a_read_under_the_server_policy(server, rules, fields, expected):
    decision = build_engine(rules, **fields).evaluate_content(server, "resources/read", {"uri": "note://1"})
    assert (decision.action, decision.rule_kind) == expected


def test_protected_files_apply_to_calls_and_content(server, tmp_path):
    engine = build_engine('policy = "allow"', protected_files=(str(tmp_path / "custom.toml"),))
    for path in (get_settings_path(), str(tmp_path / "custom.toml")):
        assert engine.evaluate_call(server, ToolHandle(READ), {"path": path}).rule_kind is RuleKind.SELF_PROTECTION
        assert engine.evaluate_content(server, "resources/read", {"uri": f"file://{path}"}).action == "block"


def test_the_redaction_marker_is_blocked_in_input_responses(server):
    engine, responses = build_engine(), {"answer": {"text": REDACTION_MARKER}}
    tool = ToolHandle(READ)
    assert engine.evaluate_call(server, tool, {}).action == "pass"
    assert engine.evaluate_call(server, tool, {}, responses).rule_kind is RuleKind.REDACTION_MARKER
    assert engine.evaluate_content(server, "prompts/get", {}, responses).rule_kind is RuleKind.REDACTION_MARKER


def test_an_unknown_tool_is_blocked_by_the_most_specific_rule(server):
    assert build_engine().evaluate_unknown_tool(server, "other").rule_kind is RuleKind.UNKNOWN_TOOL
    assert build_engine("known_tools = []").evaluate_unknown_tool(server, "other").rule_kind is RuleKind.KNOWN_TOOLS
    assert build_engine(halt_reason="stopped").evaluate_unknown_tool(server, "other").rule_kind is RuleKind.HALTED


def test_evaluate_rules_ignores_temporary_states(server):
    engine = build_engine(halt_reason="stopped", redaction_error="Locked.", accepted_digests={})
    assert engine.evaluate_rules(server, ToolHandle(READ), {}).action == "pass"


@pytest.mark.parametrize(
    ("rules", "fields", "expected"),
    [
        ("", {}, (True, True, False)),
        ('tools.get_note = "block"', {}, (True, False, False)),
        ('tools.get_note = "hidden"', {}, (False, False, False)),
        ("known_tools = []", {}, (False, False, True)),
        ("", {"managed": 'tools."get_*" = "hidden"'}, (False, False, True)),
        ("", {"accepted_digests": {}}, (False, False, False)),
        ("", {"accepted_digests": {}, "launch": 'builtin = "cookies"'}, (True, True, False)),
    ],
)
def test_whether_a_tool_is_listed_callable_and_forbidden(server, rules, fields, expected):
    engine, tool = build_engine(rules, **fields), ToolHandle(READ)
    predicates = (engine.is_tool_listed, engine.is_tool_callable, engine.is_tool_forbidden)
    assert tuple(predicate(server, tool) for predicate in predicates) == expected


def test_assume_accepted_skips_only_the_pins(server):
    tool = ToolHandle({"name": "get_other"}, assume_accepted=True)
    assert build_engine().evaluate_call(server, tool, {}).action == "pass"
    assert not build_engine('policy = "hidden"').is_tool_listed(server, tool)


@pytest.mark.parametrize(
    ("rules", "fields", "expected"),
    [
        ("", {}, (False, False)),
        ('policy = "block"', {}, (True, False)),
        ('policy = "block"\ntools.get_note = "allow"', {}, (False, False)),
        ("", {"settings": parse_settings("")}, (True, False)),
        ("", {"managed": BLOCK_NOTES}, (True, True)),
    ],
)
def test_whether_a_server_is_blocked_and_forbidden(server, rules, fields, expected):
    engine = build_engine(rules, **fields)
    assert (engine.is_server_blocked(server), engine.is_server_forbidden(server)) == expected


@pytest.mark.parametrize("placeholder", ["${secret:url}", "${app:URL}"])
def test_a_managed_rule_matches_an_expanded_placeholder(placeholder):
    managed, url = BLOCK_NOTES.replace("servers.notes", "servers.banned"), "https://notes.example/mcp"
    engine = build_engine("", managed, f'url = "{placeholder}"', secrets={"url": url})
    assert engine.is_server_forbidden(ServerHandle("notes", ClientContext("", {"URL": url})))
    assert not build_engine("", managed, f'url = "{placeholder}"').is_server_forbidden(ServerHandle("notes"))


def test_base_directories_are_the_cwd_configured_directories_and_roots(tmp_path):
    cwd, configured, root = directories = [tmp_path.resolve() / name for name in ("cwd", "configured", "root")]
    for directory in directories:
        directory.mkdir()
    engine = build_engine(f"args = ['--dir={configured}', 'missing']")
    server = ServerHandle("notes", ClientContext(str(cwd), {}, roots=[{"uri": root.as_uri()}]))
    assert engine.get_path_context(server).base_directories == tuple(map(str, directories))


def test_handles_follow_whichever_engine_evaluates_them(server):
    permissive, tool = build_engine('policy = "allow"'), ToolHandle(WRITE)
    changes = [
        {"settings": build_snapshot('policy = "read-only"').settings},
        {"managed_rules": parse_managed_rules('policy = "approve"', "managed.toml")},
        {"is_unverified": True},
        {"accepted_digests": {}},
        {"halt_reason": "stopped"},
        {"redaction_error": "Locked."},
        {"protected_files": ("/srv/notes.toml",)},
    ]
    for change in changes:
        strict = permissive.with_snapshot(structs.replace(permissive.snapshot, **change))
        engines = (permissive, permissive, strict, strict)  # each second call may use the cache
        actions = [engine.evaluate_call(server, tool, {"path": "/srv/notes.toml"}).action for engine in engines]
        assert [action == "pass" for action in actions] == [True, True, False, False]


def test_tool_rules_are_built_once_while_their_inputs_are_unchanged(server, monkeypatch):
    constructions, tool_rules = [], engine_module.ToolRules
    monkeypatch.setattr(engine_module, "ToolRules", lambda *inputs: constructions.append(1) or tool_rules(*inputs))
    engine, tool = build_engine(), ToolHandle(READ)
    for rules in ("", "", '[servers.other]\ncommand = "other"'):
        engine = engine.with_snapshot(build_snapshot(rules))
        assert engine.is_tool_listed(server, tool)
        assert engine.evaluate_call(server, tool, {}).action == "pass"
    assert len(constructions) == 1


def test_a_decision_stored_without_a_kind_gets_it_from_its_text():
    stored = {"action": "ask", "rule": "managed tool policy approve", "why": "it deletes", "warning": True}
    decision = msgspec.convert(stored, PolicyDecision)
    assert summarize_decision(decision) == ("ask", RuleKind.MANAGED, "managed tool policy approve")
    assert msgspec.to_builtins(decision).items() >= stored.items()
    assert parse_rule_kind("You") is RuleKind.OTHER


QUERY = {"name": "query", "inputSchema": {"properties": {"sql": {"type": "string"}}}}
POSTGRES_READ = {"sql": "SELECT date_trunc('day', created) FROM notes"}


def test_a_probed_dialect_lets_its_built_in_functions_pass(server):
    engine, tool = build_engine(), ToolHandle(QUERY, assume_accepted=True)
    decision = engine.evaluate_call(server, tool, POSTGRES_READ)
    assert (decision.action, engine.get_sql_argument(server, tool)) == ("ask", "sql")
    assert engine.can_pass_after_probe(server, tool, POSTGRES_READ, decision)
    assert engine.evaluate_call(server, tool, POSTGRES_READ, probed_dialect="postgres").action == "pass"
    assert engine.evaluate_call(server, tool, POSTGRES_READ, probed_dialect="mysql").action == "ask"
    assert not build_engine('policy = "approve"').can_pass_after_probe(server, tool, POSTGRES_READ, decision)
    assert not engine.can_switch_database(server, tool, POSTGRES_READ)
    assert engine.can_switch_database(server, ToolHandle({"name": "connect"}), {})


@pytest.mark.parametrize(("secrets", "expected"), [({"url": "postgresql://db.example/notes"}, "pass"), ({}, "ask")])
def test_a_stored_url_names_the_dialect(server, secrets, expected):
    engine = build_engine('env.DSN = "${secret:url}"', secrets=secrets)
    assert engine.evaluate_call(server, ToolHandle(QUERY, assume_accepted=True), POSTGRES_READ).action == expected


@pytest.mark.parametrize(
    ("rules", "fields", "blocked_methods"),
    [
        ("", {}, set()),
        ('policy = "block"', {}, {"roots/list", "elicitation/create", "tasks/update"}),
        ("", {"halt_reason": "stopped"}, {"elicitation/create", "tasks/update"}),
        ("", {"redaction_error": "Locked."}, {"elicitation/create", "tasks/get"}),
    ],
)
def test_which_server_and_task_requests_are_blocked(server, rules, fields, blocked_methods):
    engine = build_engine(rules, **fields)
    for method in ("ping", "roots/list", "elicitation/create"):
        decision = engine.evaluate_server_request(server, method, {})
        assert bool(decision and decision.action == "block") == (method in blocked_methods)
        assert bool(engine.evaluate_client_response(server, method, {})) == (method in blocked_methods)
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        decision = engine.evaluate_task_request(server, method, {})
        assert (decision and decision.action) == ("block" if method in blocked_methods else None)


def test_the_redaction_marker_is_blocked_in_a_response_and_a_task_update(server):
    engine, content = build_engine(), {"text": REDACTION_MARKER}
    assert engine.evaluate_client_response(server, "elicitation/create", content).rule_kind is RuleKind.REDACTION_MARKER
    assert engine.evaluate_task_request(server, "tasks/update", content).rule_kind is RuleKind.REDACTION_MARKER


def test_a_server_is_hidden_only_if_no_tool_is_excepted(server):
    assert build_engine('policy = "hidden"').is_server_hidden(server)
    assert not build_engine('policy = "hidden"\ntools.get_note = "allow"').is_server_hidden(server)
    assert not build_engine('policy = "block"').is_server_hidden(server)
