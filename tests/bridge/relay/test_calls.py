"""Scripted conversations about a client's calls."""

import pytest

from doorlatch_bridge.protocol.frames import build_notification, build_request
from tests.bridge.relay.steps import approve_write, expect_refusal, list_tools, pause_write, start_read, start_write
from tests.support.playbook import (
    DEFAULT_SETTINGS,
    ApprovalWithdrawn,
    Capture,
    DaemonConfigures,
    DaemonDecides,
    FromClient,
    FromServer,
    InOneIteration,
    Playbook,
    Recorded,
    ServerExits,
    ServerReads,
    TimePasses,
    ToClient,
    ToServer,
    build_call,
    build_cancellation,
    build_result,
)

CHANGED_TOOLS = {"tools": [{"name": name, "description": "New text"} for name in ("get_note", "write_note")]}
TOOLS_CHANGED = build_notification("notifications/tools/list_changed")


@pytest.mark.parametrize(("result", "outcome"), [({"content": []}, "ran"), ({"isError": True}, "failed")])
def test_a_read_is_recorded_and_then_forwarded(playbook, result, outcome):
    (
        playbook
        >> FromClient(build_call(1, "get_note", {"title": "a"}))
        << Recorded(history_id=1, tool="get_note", arguments={"title": "a"}, outcome="running")
        << ToServer(**build_call(1, "get_note", {"title": "a"}))
        >> FromServer(build_result(1, result))
        << ToClient(id=1, result=result)
        << Recorded(history_id=1, outcome=outcome)
    ).verify()


def test_a_burst_of_reads_is_forwarded_synchronously_after_one_history_write(playbook):
    output_types = []

    def collect_output_types(playbook):
        output_types.extend(map(type, playbook.outputs))

    calls = [build_call(request_id, "get_note") for request_id in range(50)]
    list_tools(playbook) >> InOneIteration(FromClient(*calls), collect_output_types)
    assert output_types == [Recorded] * 50 + [ToServer] * 50
    assert playbook.history.batch_sizes == [50]


def test_a_change_is_forwarded_after_approval(playbook):
    (
        approve_write(start_write(playbook))
        >> FromServer(build_result(1))
        << Recorded(history_id=1, outcome="ran")
        << ToClient(id=1, result={"content": []})
    ).verify()


@pytest.mark.parametrize(
    ("decision", "outcome", "text"),
    [
        ("denied", "denied", "The user denied this call"),
        ("denied just now", "denied", "Do not repeat it"),
        ("timed-out", "timed-out", "doorlatch replay 1"),
        ("nobody to ask", "timed-out", "no screen to ask on"),
        ("refused", "blocked", "Not done."),
    ],
)
def test_a_change_without_approval_is_not_forwarded(playbook, decision, outcome, text):
    (start_write(playbook) >> DaemonDecides(decision) << Recorded(outcome=outcome) << expect_refusal(1, text)).verify()


def test_a_call_times_out_if_the_daemon_never_decides(playbook):
    timeout_seconds = playbook.context.config.settings.approvals.timeout_seconds
    (
        start_write(playbook)
        >> TimePasses(timeout_seconds)
        >> TimePasses(4)
        << ApprovalWithdrawn(call=1, timed_out=True)
        << Recorded(outcome="timed-out")
        << expect_refusal(1, "timed out")
        >> DaemonDecides("allowed")
    ).verify()


def test_progress_increases_across_heartbeats_and_server_notifications(playbook):
    start_write(playbook, _meta={"progressToken": "p"}) >> TimePasses(11) << ToClient(params={"progress": 1})
    (
        approve_write(playbook)
        >> FromServer(build_notification("notifications/progress", {"progressToken": "p", "progress": 0}))
        << ToClient(params={"progressToken": "p", "progress": 2})
        >> TimePasses(30)
    ).verify()


def test_an_unknown_tool_is_blocked(playbook):
    (
        playbook
        >> FromClient(build_call(1, "get_other"))
        << Recorded(outcome="blocked", decided_by="unknown tool")
        << expect_refusal(1, "does not list")
    ).verify()


@pytest.mark.parametrize(
    "settings",
    [
        "calls_per_minute = 1\n" + DEFAULT_SETTINGS,
        DEFAULT_SETTINGS + "calls_per_minute = 1",
        DEFAULT_SETTINGS + "tools.get_note.calls_per_minute = 1",
    ],
)
def test_a_call_over_a_rate_limit_is_blocked(settings):
    with Playbook() as playbook:
        (
            start_read(playbook >> DaemonConfigures(settings))
            >> FromClient(build_call(2, "get_note"))
            << Recorded(outcome="blocked", decided_by="rate limit")
            << expect_refusal(2, "then try again")
        ).verify()


def test_a_call_that_cannot_be_recorded_is_not_forwarded(playbook):
    playbook.history.is_full = True
    (playbook >> FromClient(build_call(1, "get_note")) << expect_refusal(1, "The disk is full")).verify()


def test_an_approval_that_cannot_be_recorded_is_not_forwarded(playbook):
    start_write(playbook).history.is_full = True
    (playbook >> DaemonDecides("allowed") << expect_refusal(1, "The disk is full")).verify()


def test_cancellation_withdraws_the_approval_request(playbook):
    (
        start_write(playbook)
        >> FromClient(build_cancellation(1))
        << Recorded(outcome="withdrawn")
        << ApprovalWithdrawn(call=1, timed_out=False)
        >> DaemonDecides("allowed")
    ).verify()
    assert playbook.client.completed_ids == [1]


@pytest.mark.parametrize("is_cancelled_first", [True, False])
def test_a_cancellation_and_an_approval_in_one_loop_iteration_forward_nothing(playbook, is_cancelled_first):
    events = [FromClient(build_cancellation(1)), DaemonDecides("allowed")]
    start_write(playbook) >> InOneIteration(*(events if is_cancelled_first else reversed(events)))
    playbook << Recorded(outcome="withdrawn")
    if is_cancelled_first:
        playbook << ApprovalWithdrawn(call=1)
    start_read(playbook, 2).verify()


def test_a_forwarded_call_is_cancelled_at_the_server_and_its_late_outcome_is_recorded(playbook):
    (
        start_read(playbook)
        >> FromClient(build_cancellation(1))
        << Recorded(history_id=1, outcome="unknown")
        << ToServer(**build_cancellation(1))
        >> FromServer(build_result(1))
        << Recorded(history_id=1, outcome="ran")
    ).verify()


def test_calls_that_wait_for_the_tool_list_keep_their_order(playbook):
    result, list_id = playbook.servers["notes"].automatic_results.pop("tools/list"), Capture()
    playbook >> FromClient(build_call(1, "get_note")) << ToServer(id=list_id, method="tools/list")
    playbook >> FromClient(build_call(2, "get_note"))
    playbook >> InOneIteration(FromServer(build_result(list_id.value, result)), FromClient(build_call(3, "get_note")))
    for request_id in (1, 2, 3):
        playbook << Recorded(outcome="running") << ToServer(id=request_id)
    playbook.verify()


def test_a_read_does_not_wait_for_an_earlier_approval(playbook):
    approve_write(start_read(start_write(playbook), 2)).verify()


def test_a_changed_tool_is_blocked_and_not_listed(playbook):
    list_tools(playbook).servers["notes"].automatic_results["tools/list"] = CHANGED_TOOLS
    (
        playbook
        >> FromServer(TOOLS_CHANGED)
        << ToClient(**TOOLS_CHANGED)
        >> FromClient(build_call(1, "get_note"))
        << Recorded(outcome="blocked", decided_by="changed tool")
        << expect_refusal(1, "has not accepted")
        >> FromClient(build_request(2, "tools/list"))
        << ToClient(id=2, result={"tools": []})
    ).verify()


def test_an_approval_does_not_cover_a_tool_that_changed_during_the_wait(playbook):
    start_write(playbook).servers["notes"].automatic_results["tools/list"] = CHANGED_TOOLS
    (
        playbook
        >> FromServer(TOOLS_CHANGED)
        << ToClient(**TOOLS_CHANGED)
        >> DaemonDecides("allowed")
        << Recorded(outcome="blocked", decided_by="changed tool")
        << expect_refusal(1, "changed while the call waited")
    ).verify()


def test_an_approval_does_not_override_a_later_rule(playbook):
    (
        start_write(playbook)
        >> DaemonConfigures(DEFAULT_SETTINGS + 'policy = "read-only"')
        >> DaemonDecides("allowed")
        << Recorded(outcome="blocked", decided_by="server policy read-only")
        << expect_refusal(1, "only reading is allowed")
    ).verify()


@pytest.mark.parametrize(
    ("change", "outcome", "text"),
    [
        (DaemonConfigures(DEFAULT_SETTINGS + 'policy = "block"'), "blocked", "switched off"),
        (DaemonConfigures(DEFAULT_SETTINGS + 'policy = "approve"'), "withdrawn", "now needs the user's approval"),
        (DaemonConfigures(halt_reason="the user stopped all calls"), "blocked", "the user stopped all calls"),
        (DaemonConfigures(pins={}), "blocked", "has not accepted"),
    ],
)
def test_a_queued_call_is_evaluated_again_after_a_policy_change(playbook, change, outcome, text):
    (
        list_tools(playbook)
        >> ServerReads(False)
        >> FromClient(build_call(1, "get_note"))
        << Recorded(outcome="running")
        >> change
        >> ServerReads(True)
        << Recorded(history_id=1, outcome=outcome)
        << expect_refusal(1, text)
    ).verify()


def test_a_queued_call_is_sent_after_an_unrelated_policy_change(playbook):
    (
        list_tools(playbook)
        >> ServerReads(False)
        >> FromClient(build_call(1, "get_note"))
        << Recorded(outcome="running")
        >> DaemonConfigures(DEFAULT_SETTINGS + 'policy = "read-only"')
        >> ServerReads(True)
        << ToServer(id=1)
    ).verify()


def test_an_approved_call_waits_for_a_cancellation_that_backpressure_delayed(playbook):
    (
        start_write(playbook)
        >> ServerReads(False)
        >> DaemonDecides("allowed")
        >> ServerReads(True)
        >> FromClient(build_cancellation(1))
        << Recorded(outcome="withdrawn")
        >> TimePasses(1)
    ).verify()


def test_the_outcome_is_unknown_if_the_server_exits(playbook):
    (
        start_read(playbook)
        >> ServerExits()
        << Recorded(outcome="unknown")
        << expect_refusal(1, "may or may not have run")
    ).verify()


def test_a_continuation_needs_no_second_approval_and_runs_once(playbook):
    token = pause_write(playbook)
    (
        playbook
        >> FromClient(build_call(2, "write_note", {"text": "a"}, requestState=token))
        << Recorded(history_id=1, outcome="running", is_durable=True)
        << ToServer(id=2, params={"requestState": "server state"})
        >> FromServer(build_result(2))
        << Recorded(history_id=1, outcome="ran")
        << ToClient(id=2)
        >> FromClient(build_call(3, "write_note", {"text": "a"}, requestState=token))
        << Recorded(outcome="blocked", decided_by="altered retry")
        << expect_refusal(3, "was not approved")
    ).verify()


@pytest.mark.parametrize(
    ("arguments", "responses", "text"), [({"text": "b"}, {}, "differ"), ({"text": "a"}, {"x": {}}, "did not ask for")]
)
def test_an_altered_continuation_is_blocked(playbook, arguments, responses, text):
    token = pause_write(playbook)
    (
        playbook
        >> FromClient(build_call(2, "write_note", arguments, requestState=token, inputResponses=responses))
        << Recorded(outcome="blocked", decided_by="altered retry")
        << expect_refusal(2, text)
    ).verify()
