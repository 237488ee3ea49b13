"""Resources, prompts, sampling, elicitation and tasks are recorded, and are subject to the server's policy."""

import json

import pytest

from doorlatch_core.secrets.marker import REDACTION_MARKER
from tests.support.gateway import MODERN_META, get_result_text, is_error
from tests.support.waiting import wait_until

MESSAGE = {"role": "user", "content": {"type": "text", "text": "Summarize the notes."}}
SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [MESSAGE], "maxTokens": 9}}
ELICITATION = {"method": "elicitation/create", "params": {"message": "Which note?", "requestedSchema": {}}}
ALLOWED_TOOLS = 'tools.get_roots = "allow"\ntools.write_with_input = "allow"'


def list_outcomes(gateway, count):
    gateway.wait_for_history(count)
    return [(call.tool, call.outcome) for call in gateway.read_history()]


def answer_server_request(client, request, result):
    client.send({"jsonrpc": "2.0", "id": client.wait_for_message(request["method"])["id"], "result": result})


@pytest.mark.parametrize("server", ["notes", None])
@pytest.mark.parametrize("request_", [SAMPLING, ELICITATION])
def test_a_servers_request_passes_by_default_and_is_recorded(gateway, server, request_):
    client = gateway.start(gateway.build_scripted_settings(ALLOWED_TOOLS)).connect(server).initialize()
    call = client.begin_call("get_roots", {"request": request_})
    answer_server_request(client, request_, {"action": "accept"})
    assert json.loads(get_result_text(client.wait_for_response(call))) == {"action": "accept"}
    assert list_outcomes(gateway, 2) == [("get_roots", "ran"), (request_["method"], "ran")]
    assert gateway.read_history()[1].arguments == request_["params"]


def test_a_blocked_server_cannot_sample(gateway):
    client = gateway.start(gateway.build_scripted_settings(f'policy = "block"\n{ALLOWED_TOOLS}')).connect().initialize()
    assert (
        "switched off" in get_result_text(client.call("get_roots", {"request": SAMPLING}))
        and client.server_messages == []
    )
    assert list_outcomes(gateway, 2)[1] == ("sampling/createMessage", "blocked")


def test_sampling_asks_under_approve(gateway):
    client = (
        gateway.start(gateway.build_scripted_settings(f'policy = "approve"\n{ALLOWED_TOOLS}')).connect().initialize()
    )
    call = client.begin_call("get_roots", {"request": SAMPLING})
    card = gateway.answer_card("y")
    assert "its own question to the AI in Claude" in card and "Summarize the notes." in card
    answer_server_request(client, SAMPLING, {"content": "Done."})
    assert "Done." in get_result_text(client.wait_for_response(call))
    call = client.begin_call("get_roots", {"request": ELICITATION})
    assert "Which note?" in gateway.answer_card("n")
    assert "denied" in get_result_text(client.wait_for_response(call)) and client.server_messages == []
    assert list_outcomes(gateway, 4)[1::2] == [("sampling/createMessage", "ran"), ("elicitation/create", "denied")]


def test_an_answer_that_carries_the_marker_does_not_reach_the_server(gateway):
    client = gateway.start(gateway.build_scripted_settings(ALLOWED_TOOLS)).connect().initialize()
    call = client.begin_call("get_roots", {"request": SAMPLING})
    answer_server_request(client, SAMPLING, {"content": f"KEY={REDACTION_MARKER}"})
    assert "would destroy the secret" in get_result_text(client.wait_for_response(call))


@pytest.mark.parametrize(
    ("policy", "answer", "outcome"),
    [("allow", None, "ran"), ("block", None, "blocked"), ("approve", "y", "ran"), ("approve", "n", "denied")],
)
def test_a_request_inside_a_modern_result_is_subject_to_the_policy(gateway, policy, answer, outcome):
    client = gateway.start(gateway.build_scripted_settings(f'policy = "{policy}"\n{ALLOWED_TOOLS}')).connect()
    client.meta = MODERN_META
    call = client.begin_call("write_with_input")
    if answer:
        assert "Sure?" in gateway.answer_card(answer)
    assert ("inputRequests" in client.wait_for_response(call)["result"]) == (outcome == "ran")
    assert list_outcomes(gateway, 2)[1] == ("elicitation/create", outcome)


def test_resources_prompts_and_unknown_methods_are_recorded(gateway):
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    methods = ["resources/read", "prompts/get", "vendor/status"]
    for method in (*methods, "resources/list"):
        assert client.request(method, uri="notes://1")["result"] == {"echo": {"uri": "notes://1"}}
    assert list_outcomes(gateway, 3) == [(method, "ran") for method in methods]
    assert "asked to read notes://1" in gateway.run("history").stdout


def test_a_non_standard_method_that_names_a_change_is_a_change(gateway):
    client = gateway.start(gateway.build_scripted_settings('policy = "read-only"')).connect().initialize()
    assert "changes something" in client.request("resources/write", uri="notes://1")["error"]["message"]
    assert b"resources/write" not in b"".join(gateway.read_received_frames())


def test_a_resource_read_asks_under_approve_and_is_not_kept_when_missed(gateway):
    settings = "[approvals]\ntimeout_seconds = {}\n" + gateway.build_scripted_settings('policy = "approve"')
    client = gateway.start(settings.replace("{}", "50", 1)).connect().initialize()
    request = client.begin_request("resources/read", uri="notes://1")
    assert "wants to read" in gateway.answer_card("y") and "result" in client.wait_for_response(request)
    gateway.close()
    client = gateway.start(settings.replace("{}", "1", 1)).connect().initialize()
    refusal = client.request("resources/read", uri="notes://2")["error"]["message"]
    assert "timed out" in refusal and "inbox" not in refusal
    wait_until(lambda: gateway.read_history()[-1].late == "expired")
    assert b"notes://2" not in b"".join(gateway.read_received_frames())


@pytest.mark.parametrize(
    ("created", "method", "status", "outcome"),
    [
        ({"task": {"taskId": "t1", "status": "working"}}, "tasks/get", {"status": "failed"}, "failed"),
        ({"task": {"taskId": "t1", "status": "working"}}, "tasks/result", {"isError": True}, "failed"),
        ({"task": {"taskId": "t1", "status": "working"}}, "tasks/result", {"content": []}, "ran"),
        ({"resultType": "task", "taskId": "t1"}, "tasks/get", {"status": "completed", "result": {}}, "ran"),
        (
            {"resultType": "task", "taskId": "t1"},
            "tasks/get",
            {"status": "completed", "result": {"isError": True}},
            "failed",
        ),
    ],
)
def test_a_call_that_becomes_a_task_is_recorded_with_the_tasks_outcome(gateway, created, method, status, outcome):
    gateway.set_server_script(results={method: {"taskId": "t1", **status}})
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    frame = f'{{"jsonrpc":"2.0","id":ID,"result":{json.dumps(created)}}}'
    assert client.call("get_raw", {"frame": frame}, task={})["result"] == created
    assert list_outcomes(gateway, 1) == [("get_raw", "unknown")]
    client.request(method, taskId="t1")
    wait_until(lambda: gateway.read_history()[0].outcome == outcome)
    assert gateway.read_history()[0].reason is None


def test_a_tasks_input_request_is_recorded_once_however_often_it_is_polled(gateway):
    gateway.set_server_script(results={"tasks/get": {"taskId": "t1", "inputRequests": {"which": ELICITATION}}})
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    assert all("inputRequests" in client.request("tasks/get", taskId="t1")["result"] for _ in range(3))
    client.call("get_echo")
    assert list_outcomes(gateway, 2) == [("elicitation/create", "ran"), ("get_echo", "ran")]


def test_a_refused_call_that_asked_for_a_task_gets_a_json_rpc_error(gateway):
    client = gateway.start(gateway.build_scripted_settings('policy = "read-only"')).connect().initialize()
    assert "only reading" in client.call("write_note", task={"ttl": 1000})["error"]["message"]


def test_a_subscription_is_acknowledged_once_across_a_restart_of_the_server(gateway):
    client = gateway.start(gateway.build_scripted_settings()).connect()
    client.meta = MODERN_META
    client.begin_request("subscriptions/listen", notifications={"toolsListChanged": True})
    client.wait_for_message("notifications/subscriptions/acknowledged")
    assert is_error(client.call("get_crash"))
    wait_until(lambda: not is_error(client.call("get_echo")))
    assert sum(b"subscriptions/listen" in frame for frame in gateway.read_received_frames()) == 2
    assert client.server_messages == []
