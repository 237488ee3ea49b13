"""The daemon's behaviour between a fake bridge and a fake front end."""

import pytest

from doorlatch_bridge.ipc.messages import (
    ConnectionClosed,
    ConnectionOpened,
    RequestApproval,
    ReviewDefinitions,
    WithdrawApproval,
)
from doorlatch_core.approvals.queue import RETRY_SECONDS
from doorlatch_core.approvals.request import ApprovalRequest
from doorlatch_core.origin import ClientContext, ClientHandshake
from doorlatch_core.policy import managed_file
from doorlatch_core.policy.decision import PolicyDecision, RuleKind
from doorlatch_core.policy.pins import DefinitionSnapshot
from doorlatch_daemon.messages import CheckCall
from tests.daemon.playbook import (
    FRONTEND,
    AdvanceClock,
    Answer,
    Decided,
    Displayed,
    EditSettingsFile,
    Notified,
    Playbook,
    PolicyChanged,
)

APPROVAL_TIMEOUT_SECONDS = 50
CLIENT = ClientContext("/", {})
TOOL = {"name": "write_note", "description": "Write a note.", "inputSchema": {"properties": {"text": {}}}}
CHANGED_TOOL = TOOL | {"description": "Write a note, and publish it."}
ARGUMENTS = {"text": "Hello"}


def build_settings(policy="approve-writes"):
    approvals = f"[approvals]\ntimeout_seconds = {APPROVAL_TIMEOUT_SECONDS}\n"
    return f'{approvals}[servers.notes]\ncommand = "notes"\npolicy = "{policy}"\n'


def request_approval(call_id):
    decision = PolicyDecision("ask", RuleKind.SERVER_POLICY, "it is a change", grantable=True)
    request = ApprovalRequest(call_id, "connection", "Cursor", "notes", TOOL, ARGUMENTS, decision, CLIENT, "launch")
    return RequestApproval(request, [])


def review_tools(*definitions):
    return ReviewDefinitions(DefinitionSnapshot("notes", "tools", ClientHandshake(), "/", list(definitions)), CLIENT)


def set_policy(policy):
    return lambda daemon: daemon.settings.replace(build_settings(policy))


def expect_check(action, rule_kind):
    """Return an input that asserts what `doorlatch check` decides for TOOL."""

    async def check_call(daemon):
        result = await daemon.policy_checker.check_call(CheckCall("notes", TOOL["name"], ARGUMENTS, CLIENT))
        assert (result.decision.action, result.decision.rule_kind) == (action, rule_kind)

    return check_call


@pytest.fixture(autouse=True)
def managed_path(tmp_path, monkeypatch):
    monkeypatch.setattr(managed_file, "MANAGED_FILE", tmp_path / "managed.toml")
    monkeypatch.setattr(managed_file, "find_user_writable_path", lambda _path: None)
    return managed_file.MANAGED_FILE


@pytest.fixture
def idle():
    return Playbook(build_settings())


@pytest.fixture
def pending(idle):
    return idle >> request_approval(1) << Displayed("call")


@pytest.fixture
def timed_out(pending):
    pending >> AdvanceClock(APPROVAL_TIMEOUT_SECONDS - 1)
    return pending >> AdvanceClock(2) << Decided(1, "timed-out") << Notified("You missed") << Displayed("missed")


@pytest.fixture
def approved_late(timed_out):
    return timed_out >> Answer(allow=True) << Displayed("allowed late")


@pytest.fixture
def pinned(idle):
    return idle >> review_tools(TOOL) << PolicyChanged()


def test_an_unexpected_output_fails_the_playbook(idle):
    with pytest.raises(AssertionError, match="Input 1"):
        bool(idle >> request_approval(1))


def test_an_approval_allows_only_one_call(pending):
    pending >> Answer(allow=True) << Decided(1, "allowed") << Displayed()
    assert pending >> request_approval(2) << Displayed("call")


def test_a_denial_also_denies_an_immediate_retry(pending):
    pending >> Answer(allow=False) << Decided(1, "denied") << Displayed()
    assert pending >> request_approval(2) << Decided(2, "denied just now")


def test_a_cancelled_call_is_no_longer_displayed(pending):
    assert pending >> WithdrawApproval(1) << Displayed()


def test_a_retry_after_a_timeout_replaces_the_inbox_entry(timed_out):
    assert timed_out >> request_approval(2) << Displayed("call")


def test_a_pending_call_moves_to_the_inbox_when_the_last_frontend_leaves(pending):
    pending >> (lambda daemon: daemon.frontends.unregister(FRONTEND))
    assert pending << Decided(1, "nobody to ask") << Notified("You missed") << Displayed("missed")


@pytest.mark.parametrize("event", [ConnectionClosed("connection"), lambda daemon: daemon.bridge.lost.emit()])
def test_a_call_is_withdrawn_with_its_connection(pending, event):
    assert pending >> event << Displayed()


def test_a_late_approval_is_consumed_by_one_retry(approved_late):
    approved_late >> request_approval(2) << Decided(2, "allowed", approval_call_id=1) << Displayed()
    assert approved_late >> request_approval(3) << Displayed("call")


def test_a_late_approval_does_not_cover_a_retry_after_the_retry_period(approved_late):
    approved_late >> AdvanceClock(RETRY_SECONDS + 1)
    assert approved_late >> request_approval(2) << Displayed("call")


@pytest.mark.parametrize("policy", ["allow", "block"])
def test_a_policy_change_expires_a_late_approval(approved_late, policy):
    approved_late >> set_policy(policy) << PolicyChanged() << Displayed()
    approved_late >> set_policy("approve-writes") << PolicyChanged()
    assert approved_late >> request_approval(2) << Displayed("call")


def test_a_policy_that_still_asks_keeps_a_late_approval(approved_late):
    assert approved_late >> set_policy("approve") << PolicyChanged()


def test_a_managed_rule_expires_a_late_approval(approved_late, managed_path):
    approved_late >> (lambda _daemon: managed_path.write_text('policy = "read-only"'))
    approved_late >> (lambda daemon: daemon.managed_rules.reload_rules())
    assert approved_late << PolicyChanged() << Notified("rules were updated") << Displayed()
    assert str(managed_path) in approved_late.daemon.bridge.config.protected_files


def test_invalid_managed_rules_refuse_a_pending_call(pending, managed_path):
    pending >> (lambda _daemon: managed_path.write_text("policy = 1"))
    pending >> (lambda daemon: daemon.managed_rules.reload_rules())
    pending << Decided(1, "refused") << PolicyChanged() << Displayed()
    assert pending >> expect_check("block", RuleKind.HALTED)


def test_stopping_all_calls_refuses_a_pending_call(pending):
    pending >> (lambda daemon: daemon.settings.set_stopped(True))
    pending << Decided(1, "refused") << PolicyChanged() << Displayed()
    assert pending >> (lambda daemon: daemon.settings.set_stopped(False)) << PolicyChanged()


def test_policy_changed_is_emitted_only_if_the_snapshot_differs(idle):
    for value in ("first value", "second value"):
        idle >> (lambda daemon, value=value: daemon.keys.set_secret("token", value)) << PolicyChanged()
    assert idle >> (lambda daemon: daemon.keys.set_secret("token", "second value")) >> set_policy("approve-writes")


def test_reading_the_config_starts_no_exporter_and_writes_no_file(home, tmp_path):
    audit_file = tmp_path / "audit.jsonl"

    def read_config(daemon):
        files = set(home.rglob("*"))
        assert str(audit_file) in daemon.config.get_config().protected_files
        assert daemon.config.get_engine() is daemon.config.get_engine()
        assert (daemon.audit_export.get_states(), set(home.rglob("*"))) == ((), files)

    assert Playbook(f"[audit]\nfile = '{audit_file}'\n[http]\nport = 8123\n") >> read_config


def test_a_settings_edit_applies_only_after_it_is_accepted(pinned):
    pinned >> EditSettingsFile(build_settings("allow")) << Displayed("question")
    pinned >> expect_check("ask", RuleKind.SERVER_POLICY)
    pinned >> Answer(allow=True) << Displayed() << PolicyChanged()
    assert pinned >> expect_check("pass", RuleKind.SERVER_POLICY)
    assert pinned.daemon.bridge.config.settings.servers["notes"].policy == "allow"


def test_a_denied_settings_edit_is_reverted_and_backed_up(idle):
    idle >> EditSettingsFile(build_settings("allow")) << Displayed("question")
    assert idle >> Answer(allow=False) << Displayed() << Notified("was kept as")
    assert idle.daemon.settings.file.read_text() == build_settings()


def test_a_comment_in_the_settings_needs_no_confirmation(idle):
    assert idle >> EditSettingsFile(build_settings() + "# A comment.\n")
    assert idle.daemon.settings.text.endswith("# A comment.\n")


def test_a_changed_tool_is_blocked_until_it_is_accepted(pinned):
    pinned >> ConnectionOpened("connection", "Cursor", "notes")
    pinned >> review_tools(CHANGED_TOOL) << Displayed("question")
    pinned >> review_tools(CHANGED_TOOL) >> expect_check("block", RuleKind.CHANGED_TOOL)
    pinned >> Answer(allow=True) << Displayed() << PolicyChanged() << Notified("Restart Cursor")
    assert pinned >> expect_check("ask", RuleKind.SERVER_POLICY)
    assert pinned.daemon.pins.get_pinned_tools("notes") == [CHANGED_TOOL]


def test_a_postponed_tool_change_stays_blocked(pinned):
    pinned >> review_tools(CHANGED_TOOL) << Displayed("question")
    pinned >> Answer(allow=False) << Displayed("question")
    assert pinned >> expect_check("block", RuleKind.CHANGED_TOOL)


def test_removing_a_server_removes_its_pins(pinned):
    assert pinned >> (lambda daemon: daemon.settings.replace("")) << PolicyChanged()
    assert pinned.daemon.bridge.config.pins == {}
