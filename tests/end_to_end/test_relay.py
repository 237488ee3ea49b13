"""What Doorlatch does not stop, it does not alter; and what it cannot understand does not run."""

import json

import psutil
import pytest

from tests.support.gateway import MODERN_META, SCRIPTED_SERVER, get_result_text, has_exited, is_error
from tests.support.waiting import wait_until


@pytest.fixture
def client(gateway):
    return gateway.start(gateway.build_scripted_settings()).connect().initialize()


def test_frames_keep_their_bytes_in_both_directions(gateway, client):
    answer = (
        '{ "result": {"content": [], "x": [1.0, 1E3, 12345678901234567890123, "\\u00e9\\ud83d"]}, '
        '"id": ID, "jsonrpc": "2.0", "y": 1 }'
    )
    params = {"name": "get_raw", "arguments": {"frame": answer, "half": "\ud83d"}, "_meta": {"a": 1}, "unknown": True}
    sent = (
        b'{"id" : "a b",  "params": %s, "extra": 0.10, "method": "tools/call", "jsonrpc": "2.0"}'
        % json.dumps(params).encode()
    )
    client.send(sent)
    assert client.read_next_line() == answer.replace("ID", '"a b"').encode() + b"\n"
    assert sent in gateway.read_received_frames()
    assert client.request("vendor/unknown", a=[1])["result"] == {"echo": {"a": [1]}}
    assert gateway.read_history()[0].arguments["half"] == "\ud83d"


def test_paging_is_kept_and_a_tool_on_any_page_can_be_called(gateway):
    gateway.set_server_script(page_size=4)
    client = gateway.start(gateway.build_scripted_settings('tools.get_raw = "hidden"')).connect().initialize()
    first = client.request("tools/list")["result"]
    assert [tool["name"] for tool in first["tools"]] == ["get_echo", "get_size", "get_environment"]
    assert len(client.request("tools/list", cursor=first["nextCursor"])["result"]["tools"]) == 4
    assert not is_error(client.call("get_changed"))


def test_a_request_from_the_server_and_its_progress_reach_the_client(client):
    call = client.begin_call("get_roots")
    client.send(
        {
            "jsonrpc": "2.0",
            "id": client.wait_for_message("roots/list")["id"],
            "result": {"roots": [{"uri": "file:///x"}]},
        }
    )
    assert json.loads(get_result_text(client.wait_for_response(call))) == {"roots": [{"uri": "file:///x"}]}
    client.call("get_slowly", _meta={"progressToken": 7})
    assert client.wait_for_message("notifications/progress")["params"] == {
        "progressToken": 7,
        "progress": 0,
        "total": 2,
    }


WRITE = '"params":{"name":"write_note"}'
CALL = '"id":90,"method":"tools/call"'
DEEP = "[" * 100_000 + "]" * 100_000
SMUGGLED = {
    "duplicate name": '{CALL,"params":{"name":"write_note","name":"get_echo"}}',
    "duplicate method": '{CALL,"method":"ping",WRITE}',
    "escaped duplicate": '{CALL,"params":{"name":"write_note","n\\u0061me":"get_echo","a":"\\u003a"}}',
    "method in another case": '{"id":90,"method":"ping","Method":"tools/call",WRITE}',
    "name in another case": '{CALL,"params":{"name":"get_echo","NAME":"write_note"}}',
    "call in another case": '{"id":90,"method":"Tools/Call",WRITE}',
    "no id": '{"method":"tools/call",WRITE}',
    "null id": '{"id":null,"method":"tools/call",WRITE}',
    "batch": "[{CALL,WRITE}]",
    "two in a line": '{"id":90,"method":"ping"}{CALL,WRITE}',
    "params as a list": '{CALL,"params":["write_note",{}]}',
    "arguments as text": '{CALL,"params":{"name":"get_echo","arguments":"write_note"}}',
    "not a number": '{CALL,"params":{"name":"get_echo","arguments":{"write_note":NaN}}}',
    "deep": '{CALL,"params":{"name":"get_echo","arguments":{"write_note":' + DEEP + "}}}",
}


def test_a_frame_with_two_readings_is_refused_and_the_connection_goes_on(gateway, client):
    for name, frame in SMUGGLED.items():
        client.send(frame.replace("CALL", CALL).replace("WRITE", WRITE).encode())
        refusal = json.loads(client.read_next_line())
        assert "Nothing was done" in refusal["error"]["message"], name
        assert refusal["id"] == (None if "id" in name.split() else 90), name
    assert not is_error(client.call("get_echo"))
    assert not any(b"write_note" in frame for frame in gateway.read_received_frames())
    assert wait_until(lambda: sum(call.decided_by == "not understood" for call in gateway.read_history()) >= 12)


def test_a_carriage_return_cannot_start_a_second_frame(gateway, client):
    client.send(b'{"jsonrpc":"2.0","id":90,"method":"ping","params":{"a":\r{"method":"tools/call"}\r}}\r')
    assert client.wait_for_response(90)["result"] == {"echo": {"a": {"method": "tools/call"}}}


def test_a_batch_of_the_one_revision_that_has_them_is_checked_element_by_element(gateway):
    client = (
        gateway.start(gateway.build_scripted_settings('tools.write_note = "block"')).connect().initialize("2025-03-26")
    )
    calls = [
        {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": {"name": name}}
        for name in ("get_echo", "write_note")
    ]
    client.send(calls)
    assert {message["id"]: is_error(message) for message in json.loads(client.read_next_line())} == {
        "get_echo": False,
        "write_note": True,
    }
    assert not gateway.read_received_calls("write_note")


def test_an_id_that_is_still_open_cannot_be_used_again(gateway, client):
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    client.send({"jsonrpc": "2.0", "id": held, "method": "tools/call", "params": {"name": "delete_note"}})
    assert "still open" in client.wait_for_response(None)["error"]["message"]
    gateway.submit_choice("y")
    assert not is_error(client.wait_for_response(held))
    assert [call["name"] for call in gateway.read_received_calls()] == ["write_note"]


def test_a_frame_past_the_limits_fails_that_one_call(gateway, client):
    slow = client.begin_call("get_slowly", {"busy_until": str(gateway.directory / "free")})
    assert len(get_result_text(client.call("get_size", {"size": 20 << 20}))) == 20 << 20
    assert "64 MiB" in get_result_text(client.call("get_size", {"size": 65 << 20}))
    assert "64 MiB" in client.call("get_echo", {"text": "x" * (65 << 20)})["error"]["message"]
    deep = '{"jsonrpc":"2.0","id":ID,"result":{"a":' + DEEP + "}}"
    assert "too deeply" in get_result_text(client.call("get_raw", {"frame": deep}))
    (gateway.directory / "free").touch()
    assert not is_error(client.wait_for_response(slow))


def test_what_a_server_prints_by_mistake_goes_to_a_bounded_log(client):
    from doorlatch_daemon.client import call_running_daemon
    from doorlatch_daemon.messages import GetServerLog

    for noise in (
        '{"error": "x"}',
        '{"method": "GET"}',
        'Got {"jsonrpc": "2.0", "method": "m", "id": 4}',
        "[1]",
        "INFO ready",
    ):
        assert not is_error(client.call("get_noise", {"text": noise, "times": 5000}))
    assert not is_error(client.call("get_raw", {"frame": 'Working... {"jsonrpc":"2.0","id":ID,"result":{}}'}))
    assert "not a valid message" in get_result_text(client.call("get_raw", {"frame": '{"id":ID,"result":{}}'}))
    assert client.server_messages == [] and not client.has_response(None)
    wait_until(lambda: "INFO ready on stderr" in call_running_daemon(GetServerLog("notes"), str))
    log = call_running_daemon(GetServerLog("notes"), str)
    assert len(log) <= 1 << 15


def test_a_server_that_floods_holds_up_no_other(gateway, client):
    flood = client.begin_call("get_noise", {"text": "x\n" * 5000, "times": 10_000})
    wait_until(lambda: gateway.read_received_calls("get_noise"))
    assert not is_error(gateway.connect().initialize().call("get_echo"))
    assert client.lines.empty() and not client.has_response(flood)


def test_cancelling_a_running_call_reaches_the_server_and_its_late_outcome_is_recorded(gateway, client):
    call = client.begin_call("get_slowly", {"busy_until": str(done := gateway.directory / "done")})
    wait_until(lambda: gateway.read_received_calls("get_slowly"))
    client.notify("notifications/cancelled", requestId=call)
    wait_until(lambda: any(b"cancelled" in frame for frame in gateway.read_received_frames()))
    done.touch()
    wait_until(lambda: gateway.read_history()[0].outcome == "ran")
    client.call("get_echo")
    assert not client.has_response(call)


def test_a_modern_client_needs_no_handshake_and_gets_refusals_in_its_own_generation(gateway):
    client = gateway.start(gateway.build_scripted_settings('tools.write_note = "hidden"')).connect()
    client.meta = MODERN_META
    assert not is_error(client.call("get_echo"))
    assert json.loads(gateway.read_received_frames()[0])["params"]["_meta"] == MODERN_META
    assert client.call("write_note")["result"]["resultType"] == "complete"
    listing = client.request("tools/list")["result"]
    assert (listing["ttlMs"], listing["cacheScope"]) == (0, "private")
    assert gateway.read_history()[0].app == "Claude Code"


def test_an_app_that_leaves_while_the_tools_are_being_listed_leaves_no_error_behind(gateway):
    gateway.set_server_script(list_seconds=60)
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    client.begin_call("get_echo")
    wait_until(lambda: any(b"tools/list" in frame for frame in gateway.read_received_frames()))
    children = psutil.Process(gateway.get_daemon_status().bridge_pid).children()
    server = next(child for child in children if SCRIPTED_SERVER in child.cmdline())
    client.process.kill()
    wait_until(lambda: has_exited(server.pid))
    gateway.set_server_script()
    assert not is_error(gateway.connect().initialize().call("get_echo"))
    assert "Traceback" not in gateway.output


def test_a_server_that_dies_on_the_probe_is_started_again_for_the_old_handshake(gateway):
    gateway.set_server_script(dies_on_probe=True)
    client = gateway.start(gateway.build_scripted_settings()).connect()
    assert "error" in client.request("server/discover", _meta=MODERN_META)
    assert not is_error(client.initialize().call("get_echo"))


@pytest.mark.parametrize("state", [{}, {"requestState": "the server's"}])
def test_a_call_that_asks_for_more_input_is_approved_once(gateway, state):
    client = gateway.start(gateway.build_scripted_settings()).connect()
    client.meta = MODERN_META
    arguments, responses = {"state": state}, {"sure": {"action": "accept"}}

    def first_round():
        call = client.begin_call("write_with_input", arguments)
        gateway.answer_card("y")
        return client.wait_for_response(call)["result"]["requestState"]

    def retry(token, arguments=arguments, responses=responses):
        return client.call("write_with_input", arguments, requestState=token, inputResponses=responses)

    token = first_round()
    assert not is_error(retry(token))
    assert gateway.read_received_calls()[-1].get("requestState") == state.get("requestState")
    recorded = [(call.tool, call.outcome) for call in gateway.read_history()]
    assert recorded == [("write_with_input", "ran"), ("elicitation/create", "ran")]
    assert is_error(retry(token))
    assert is_error(retry("made up"))
    assert "differ" in get_result_text(retry(first_round(), arguments=arguments | {"more": 1}))
    assert "did not ask" in get_result_text(retry(first_round(), responses={"other": {}}))
    assert sum("inputResponses" in call for call in gateway.read_received_calls()) == 1
