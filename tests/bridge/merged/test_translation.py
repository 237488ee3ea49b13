"""Handshakes, results, sampling and elicitation within and between the protocol generations."""

import pytest

from doorlatch_bridge.merged.backend import PROBE_TIMEOUT_SECONDS
from doorlatch_bridge.merged.server import HANDSHAKE_TIMEOUT_SECONDS
from doorlatch_bridge.merged.translation import INPUT_TIMEOUT_SECONDS, MAX_ROUNDS
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import CANCELLED, MODERN_VERSION, UNSUPPORTED_VERSION, VERSION_KEY
from doorlatch_bridge.protocol.versions import build_input_required
from tests.bridge.merged.conversations import MODERN_META, MergedPlaybook, build_tool
from tests.support.playbook import (
    ApprovalRequested,
    Capture,
    Containing,
    DaemonDecides,
    FromClient,
    FromServer,
    TimePasses,
    ToClient,
    ToServer,
    build_cancellation,
    build_result,
)

ELICITATION = {"method": "elicitation/create", "params": {"message": "Which note?", "requestedSchema": {}}}
SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}}
CLIENT_INPUT = {"action": "accept", "content": {"note": "a"}}


@pytest.fixture
def legacy():
    """A legacy client, with the legacy server `notes` and the modern server `files`."""
    with MergedPlaybook(modern_servers=["files"]) as playbook:
        yield playbook
        playbook.verify()


@pytest.fixture
def modern():
    """A modern client, with the same servers."""
    with MergedPlaybook(is_modern_client=True, modern_servers=["files"]) as playbook:
        yield playbook
        playbook.verify()


@pytest.fixture(params=[ELICITATION, SAMPLING], ids=["elicitation", "sampling"])
def input_request(request):
    return request.param


def ServerRequests(request_id, input_request):
    return FromServer(frames.build_request(request_id, **input_request))


def test_the_handshake_result_is_in_the_clients_generation(legacy):
    assert legacy.perform_handshake()["protocolVersion"] == "2025-11-25"


def test_a_modern_client_discovers_servers_of_both_generations(modern):
    assert modern.perform_handshake()["supportedVersions"] == [MODERN_VERSION]
    result = modern.get_result("tools/list")
    assert (len(result["tools"]), result["resultType"], result["ttlMs"]) == (5, "complete", 0)


def test_a_request_without_a_handshake_or_with_an_unsupported_version_is_rejected(legacy):
    (
        legacy
        >> legacy.Request(1, "tools/list")
        << ToClient(id=1, error={"code": frames.INVALID_PARAMS})
        >> legacy.Request(2, "tools/list", _meta=MODERN_META | {VERSION_KEY: "2099-01-01"})
        << ToClient(id=2, error={"code": UNSUPPORTED_VERSION, "data": {"supported": [MODERN_VERSION]}})
    )


def test_a_legacy_server_that_ignores_the_probe_is_initialized_after_the_timeout(modern):
    modern.servers["notes"].rejects_other_handshake = False
    (
        modern
        >> modern.Request(1, "server/discover")
        << ToServer(server="notes", method="server/discover", id=(probe_id := Capture()))
        >> TimePasses(HANDSHAKE_TIMEOUT_SECONDS)
        << ToClient(id=1)
        >> TimePasses(PROBE_TIMEOUT_SECONDS - HANDSHAKE_TIMEOUT_SECONDS)
        << ToServer(server="notes", method=CANCELLED, params={"requestId": probe_id.value})
    )
    assert "get_note" in modern.list_tool_names()


def test_a_remote_server_that_is_slow_to_answer_the_probe_is_not_initialized():
    settings = '[servers.files]\nurl = "http://127.0.0.1/mcp"'
    with MergedPlaybook(settings, is_modern_client=True, modern_servers=["files"]) as playbook:
        playbook.servers["files"].rejects_other_handshake = False
        description = playbook.servers["files"].automatic_results.pop("server/discover")
        (
            playbook
            >> playbook.Request(1, "tools/list")
            << ToServer(method="server/discover", id=(probe_id := Capture()))
            >> TimePasses(2 * PROBE_TIMEOUT_SECONDS)
            >> FromServer(build_result(probe_id.value, description), "files")
            << ToClient(id=1, result={"tools": Containing("get_file")})
        ).verify()


def test_a_legacy_call_gains_meta_and_loses_structured_content_that_is_not_an_object(legacy):
    result = {"resultType": "complete", "content": [], "structuredContent": [1, 2]}
    (
        legacy.start()
        >> legacy.Call(1, "get_file")
        << ToServer(server="files", id=(upstream_id := Capture()), params={"_meta": MODERN_META})
        >> FromServer(build_result(upstream_id.value, result), "files")
        << ToClient(id=1, result={"content": [], "structuredContent": None})
    )


def test_a_modern_call_loses_its_meta_and_its_result_gains_a_type(modern):
    (
        modern.start()
        >> modern.Call(1, "get_note")
        << ToServer(server="notes", id=(upstream_id := Capture()), params={"_meta": dict.fromkeys(MODERN_META)})
        >> FromServer(build_result(upstream_id.value))
        << ToClient(id=1, result={"resultType": "complete"})
    )


def test_a_legacy_client_gets_only_object_schemas(legacy):
    tool = {"name": "get_file", "outputSchema": {"type": "array"}}
    legacy.servers["files"].automatic_results["tools/list"] = {"tools": [tool]}
    assert legacy.start().get_result("tools/list")["tools"][-1] == build_tool("get_file")


def test_a_legacy_servers_request_reaches_a_legacy_client_under_a_new_id(legacy, input_request):
    (
        legacy.start()
        >> ServerRequests("request", input_request)
        << ToClient(id=(client_id := Capture()), **input_request)
        >> FromClient(build_result(client_id.value, CLIENT_INPUT))
        << ToServer(server="notes", id="request", result=CLIENT_INPUT)
    )
    assert client_id.value != "request"


def test_a_servers_cancellation_of_its_request_reaches_the_client(legacy):
    (
        legacy.start()
        >> ServerRequests("request", ELICITATION)
        << ToClient(id=(client_id := Capture()))
        >> FromServer(build_cancellation("request"))
        << ToClient(method=CANCELLED, params={"requestId": client_id.value})
        >> FromClient(build_result(client_id.value, CLIENT_INPUT))
    )


def test_input_required_becomes_a_request_to_a_legacy_client_and_a_retry(legacy, input_request):
    (
        legacy.start()
        >> legacy.Call("call", "get_file")
        << ToServer(id=(upstream_id := Capture()))
        >> FromServer(build_result(upstream_id.value, build_input_required({"key": input_request}, "state")), "files")
        << ToClient(id=(client_id := Capture()), **input_request)
        >> FromClient(build_result(client_id.value, CLIENT_INPUT))
        << ToServer(id=upstream_id, params={"requestState": "state", "inputResponses": {"key": CLIENT_INPUT}})
        >> FromServer(build_result(upstream_id.value), "files")
        << ToClient(id="call", result={"content": []})
    )


def test_cancelling_a_call_cancels_its_request_to_a_legacy_client(legacy):
    (
        legacy.start()
        >> legacy.Call("call", "get_file")
        << ToServer(id=(upstream_id := Capture()))
        >> FromServer(build_result(upstream_id.value, build_input_required({"key": ELICITATION}, "state")), "files")
        << ToClient(id=(client_id := Capture()))
        >> FromClient(build_cancellation("call"))
        << ToClient(method=CANCELLED, params={"requestId": client_id.value})
    )


def test_a_server_that_always_requires_input_fails_after_the_round_limit(legacy):
    input_required = build_input_required({"key": ELICITATION}, "state")
    legacy.start() >> legacy.Call("call", "get_file")
    for _ in range(MAX_ROUNDS):
        (
            legacy
            << ToServer(id=(upstream_id := Capture()))
            >> FromServer(build_result(upstream_id.value, input_required), "files")
            << ToClient(id=(client_id := Capture()), **ELICITATION)
            >> FromClient(build_result(client_id.value, CLIENT_INPUT))
        )
    legacy << ToClient(id="call", result={"isError": True, "content": Containing(f"{MAX_ROUNDS} rounds")})


def pause_call(playbook, input_request):
    """Return the upstream id and the `requestState` of a call whose legacy server has sent `input_request`."""
    expected = {"resultType": "input_required", "inputRequests": {"question-0": input_request}}
    (
        playbook.start()
        >> playbook.Call(1, "get_note")
        << ToServer(server="notes", id=(upstream_id := Capture()))
        >> ServerRequests("request", input_request)
        << ToClient(id=1, result=expected | {"requestState": (request_state := Capture())})
    )
    return upstream_id.value, request_state.value


def test_a_legacy_servers_request_becomes_input_required_and_the_call_runs_once(modern, input_request):
    upstream_id, request_state = pause_call(modern, input_request)
    (
        modern
        >> modern.Call(2, "get_note", requestState=request_state, inputResponses={"question-0": CLIENT_INPUT})
        << ToServer(server="notes", id="request", result=CLIENT_INPUT)
        >> FromServer(build_result(upstream_id))
        << ToClient(id=2, result={"resultType": "complete"})
    )


def test_a_request_state_cannot_continue_another_call(modern):
    _, request_state = pause_call(modern, ELICITATION)
    (
        modern
        >> modern.Call(2, "write_note", requestState=request_state, inputResponses={"question-0": CLIENT_INPUT})
        << ToClient(id=2, result={"isError": True, "content": Containing("does not continue")})
    )


def test_a_paused_call_is_cancelled_when_the_input_times_out(modern):
    upstream_id, request_state = pause_call(modern, ELICITATION)
    (
        modern
        >> TimePasses(INPUT_TIMEOUT_SECONDS)
        << ToServer(id="request", error={"message": Containing("did not answer")})
        << ToServer(method=CANCELLED, params={"requestId": upstream_id})
        >> modern.Call(2, "get_note", requestState=request_state)
        << ToClient(id=2, result={"isError": True})
    )


def test_a_request_for_a_capability_that_the_modern_client_lacks_is_rejected(modern):
    (
        modern.start()
        >> modern.Call(1, "get_note")
        << ToServer(method="tools/call")
        >> ServerRequests("request", {"method": "roots/list", "params": {}})
        << ToServer(id="request", error={"code": frames.METHOD_NOT_FOUND})
    )


def test_a_call_that_awaits_approval_takes_no_server_request(modern):
    (
        modern.start()
        >> modern.Call(1, "write_note")
        << ApprovalRequested()
        >> ServerRequests("request", ELICITATION)
        >> TimePasses(1)
        >> DaemonDecides("allowed")
        << ToServer(method="tools/call")
        >> TimePasses(1)
        << ToClient(id=1, result={"resultType": "input_required"})
    )
