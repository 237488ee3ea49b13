"""The call pipeline's extension points, and its use without a JSON-RPC request."""

import pytest

from doorlatch_bridge.relay.call import CallState, ToolCall
from doorlatch_bridge.relay.pipeline import CallAction
from doorlatch_core.base.errors import DoorlatchError
from tests.bridge.relay.steps import expect_refusal, pause_write, start_read, start_write
from tests.support.playbook import (
    ApprovalRequested,
    Containing,
    DaemonDecides,
    FromClient,
    FromServer,
    Recorded,
    ToClient,
    build_call,
    build_result,
)

ERRORS = [(DoorlatchError("Over budget."), "Over budget."), (KeyError("private"), "checks failed (KeyError)")]


@pytest.fixture
def pipeline(playbook):
    return playbook.connection.handler.pipeline


def build_failing_hook(error):
    def raise_error(*arguments):
        raise error

    return raise_error


def test_a_tool_call_needs_no_frame(playbook, pipeline):
    calls, decisions = [ToolCall("get_note", {}), ToolCall("write_note", {}), ToolCall("get_other", {})], []

    async def decide_calls():
        for call in calls:
            decisions.append(pipeline.decide(call, await pipeline.look_up(call)))
        decisions.append(pipeline.commit()[1])
        decisions.append(await pipeline.approve(calls[1], decisions[1].policy_decision))

    (
        playbook
        >> (lambda _: playbook.loop.create_task(decide_calls()))
        << Recorded(tool="get_other", outcome="blocked")
        << Recorded(tool="get_note", outcome="running")
        << Recorded(tool="write_note", outcome="waiting")
        << ApprovalRequested()
        >> DaemonDecides("allowed")
        << Recorded(outcome="running", decided_by="You")
    ).verify()
    expected_actions = [CallAction.COMMIT, CallAction.APPROVE, CallAction.REFUSE, *[CallAction.FORWARD] * 2]
    assert [decision.action for decision in decisions] == expected_actions
    assert [call.state for call in calls[:2]] == [CallState.ALLOWED, CallState.APPROVED]


def test_hooks_run_in_order_around_the_server(playbook, pipeline):
    log = []
    pipeline.before_forward += [lambda call: log.append(("first", call.name)), lambda _: log.append("second")]
    pipeline.after_result += [lambda _, response: log.append(response["result"]), lambda *_: log.append("last")]
    start_read(playbook)
    assert log == [("first", "get_note"), "second"]
    (playbook >> FromServer(build_result(1)) << ToClient(**build_result(1)) << Recorded(outcome="ran")).verify()
    assert log[2:] == [{"content": []}, "last"]


@pytest.mark.parametrize(("error", "text"), ERRORS)
def test_an_exception_before_forwarding_blocks_a_read_and_skips_later_hooks(playbook, pipeline, error, text):
    later_calls = []
    pipeline.before_forward += [build_failing_hook(error), later_calls.append]
    (
        playbook
        >> FromClient(build_call(1, "get_note"))
        << Recorded(tool="get_note", outcome="blocked", decided_by="extension", reason=Containing(text))
        << expect_refusal(1, text)
    ).verify()
    assert not later_calls


def test_an_exception_before_forwarding_blocks_an_approved_call(playbook, pipeline):
    pipeline.before_forward.append(build_failing_hook(DoorlatchError("Over budget.")))
    (
        start_write(playbook)
        >> DaemonDecides("allowed")
        << Recorded(history_id=1, outcome="blocked", decided_by="extension")
        << expect_refusal(1, "Over budget.")
    ).verify()


def test_an_exception_before_forwarding_blocks_a_continuation(playbook, pipeline):
    token = pause_write(playbook)
    pipeline.before_forward.append(build_failing_hook(DoorlatchError("Over budget.")))
    (
        playbook
        >> FromClient(build_call(2, "write_note", {"text": "a"}, requestState=token))
        << Recorded(outcome="blocked", decided_by="extension")
        << expect_refusal(2, "Over budget.")
    ).verify()


@pytest.mark.parametrize(("error", "text"), ERRORS)
@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        (build_result(1, {"content": [{"type": "text", "text": "private"}]}), "ran"),
        (build_result(1, {"resultType": "input_required", "requestState": "private"}), "unknown"),
        ({"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "private"}}, "failed"),
    ],
)
def test_an_exception_after_the_result_withholds_it(playbook, pipeline, error, text, response, outcome):
    pipeline.after_result.append(build_failing_hook(error))
    start_read(playbook) >> FromServer(response)
    assert "private" not in str(playbook.outputs)
    (playbook << Recorded(outcome=outcome, reason=Containing(text)) << expect_refusal(1, text)).verify()
