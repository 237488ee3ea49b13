"""Sequences of events and outputs that begin many of the relay's conversations."""

from doorlatch_bridge.protocol.frames import build_request
from tests.support.playbook import (
    ApprovalRequested,
    Capture,
    Containing,
    DaemonDecides,
    FromClient,
    FromServer,
    Recorded,
    ToClient,
    ToServer,
    build_call,
    build_result,
)


def expect_refusal(request_id, text):
    return ToClient(id=request_id, result={"isError": True, "content": Containing(text)})


def list_tools(playbook):
    return playbook >> FromClient(build_request("list", "tools/list")) << ToClient(id="list")


def start_read(playbook, request_id=1):
    call = build_call(request_id, "get_note")
    return playbook >> FromClient(call) << Recorded(outcome="running") << ToServer(**call)


def start_write(playbook, request_id=1, **params):
    return (
        playbook
        >> FromClient(build_call(request_id, "write_note", {"text": "a"}, **params))
        << Recorded(tool="write_note", outcome="waiting")
        << ApprovalRequested(tool={"name": "write_note"}, arguments={"text": "a"})
    )


def approve_write(playbook, request_id=1):
    return (
        playbook
        >> DaemonDecides("allowed")
        << Recorded(outcome="running", decided_by="You", is_durable=True)
        << ToServer(id=request_id, params={"name": "write_note", "arguments": {"text": "a"}})
    )


def pause_write(playbook):
    """Return the token that the client receives in place of the server's `requestState`."""
    token = Capture()
    (
        approve_write(start_write(playbook))
        >> FromServer(build_result(1, {"resultType": "input_required", "requestState": "server state"}))
        << Recorded(outcome="unknown")
        << ToClient(id=1, result={"requestState": token})
    )
    assert token.value != "server state"
    return token.value
