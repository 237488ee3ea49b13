"""Scripted conversations about a server's requests to the client."""

import pytest

from doorlatch_bridge.protocol.frames import build_request
from tests.support.playbook import (
    DEFAULT_SETTINGS,
    ApprovalRequested,
    ApprovalWithdrawn,
    Containing,
    DaemonConfigures,
    DaemonDecides,
    FromClient,
    FromServer,
    Recorded,
    ToClient,
    ToServer,
    build_call,
    build_cancellation,
    build_result,
)

SAMPLING = build_request("s", "sampling/createMessage", {"maxTokens": 1})
INPUT_REQUIRED = {"resultType": "input_required", "inputRequests": {"a": {"method": "elicitation/create"}}}


@pytest.fixture(autouse=True)
def open_call(playbook):
    playbook >> FromClient(build_call(1, "get_note")) << Recorded() << ToServer(id=1)


def set_policy(policy):
    return DaemonConfigures(f'{DEFAULT_SETTINGS}policy = "{policy}"')


def test_a_request_is_recorded_and_its_response_is_forwarded_once(playbook):
    (
        playbook
        >> FromServer(SAMPLING)
        << Recorded(history_id=2, tool="sampling/createMessage", outcome="running")
        << ToClient(**SAMPLING)
        >> FromClient(build_result("s"))
        << ToServer(**build_result("s"))
        << Recorded(history_id=2, outcome="ran")
        >> FromClient(build_result("s"))
    ).verify()


def test_a_ping_is_not_recorded(playbook):
    (playbook >> FromServer(build_request("p", "ping")) << ToClient(id="p", method="ping")).verify()


def test_a_blocked_server_gets_an_error(playbook):
    (
        playbook
        >> set_policy("block")
        >> FromServer(SAMPLING)
        << ToServer(id="s", error={"message": Containing("switched off")})
        << Recorded(outcome="blocked")
    ).verify()


def test_a_response_is_withheld_from_a_server_that_was_blocked_meanwhile(playbook):
    playbook >> FromServer(SAMPLING) << Recorded() << ToClient(id="s")
    (
        playbook
        >> set_policy("block")
        >> FromClient(build_result("s"))
        << ToServer(id="s", result=None, error={"message": Containing("switched off")})
        << Recorded(outcome="blocked")
    ).verify()


@pytest.mark.parametrize(
    ("event", "outputs"),
    [
        (DaemonDecides("allowed"), [Recorded(outcome="running", is_durable=True), ToClient(**SAMPLING)]),
        (DaemonDecides("denied"), [ToServer(id="s", error=Containing("denied")), Recorded(outcome="denied")]),
        (FromServer(build_cancellation("s")), [ApprovalWithdrawn(call=2), Recorded(outcome="withdrawn")]),
    ],
)
def test_a_request_awaits_approval_under_the_approve_policy(playbook, event, outputs):
    playbook >> set_policy("approve") >> FromServer(SAMPLING) << Recorded(outcome="waiting") << ApprovalRequested()
    playbook >> event
    for output in outputs:
        playbook << output
    playbook.verify()


def test_a_result_is_withheld_if_its_embedded_request_is_denied(playbook):
    (
        playbook
        >> set_policy("approve")
        >> FromServer(build_result(1, INPUT_REQUIRED))
        << Recorded(tool="elicitation/create", outcome="waiting")
        << ApprovalRequested()
        >> DaemonDecides("denied")
        << Recorded(history_id=2, outcome="denied")
        << Recorded(history_id=1, outcome="unknown")
        << ToClient(id=1, result={"isError": True, "inputRequests": None})
    ).verify()
