"""Calls that pass reach the server in the order in which the app sent them, also while its tools are being listed."""

import json
import time

import pytest

from tests.support.gateway import is_error
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("server", "is_pinned"), [("notes", False), (None, False), (None, True)])
def test_no_call_overtakes_one_that_waits_for_the_list(gateway, server, is_pinned):
    gateway.start(gateway.build_scripted_settings())
    if is_pinned:
        gateway.connect().initialize().list_tool_names()
    client, calls = gateway.connect(server).initialize(), []
    for number in range(1500):
        calls.append(client.begin_call("get_changed" if number % 300 == 299 else "get_echo", {"text": number}))
        time.sleep(0.0001)  # so that calls keep coming as each list does
    for call in calls:
        client.wait_for_response(call)
    assert [call["arguments"]["text"] for call in gateway.read_received_calls()] == list(range(1500))


def test_both_names_of_a_pinned_tool_keep_their_order(gateway):
    gateway.start(gateway.build_scripted_settings()).connect().initialize().list_tool_names()
    client = gateway.connect(None).initialize()
    for call in [client.begin_call(name, {"text": name}) for name in ("notes__get_echo", "get_echo")]:
        client.wait_for_response(call)
    assert [call["arguments"]["text"] for call in gateway.read_received_calls()] == ["notes__get_echo", "get_echo"]


def test_changes_under_a_grant_keep_their_order(gateway):
    client, path = (
        gateway.start(gateway.build_scripted_settings()).connect().initialize(),
        str(gateway.directory / "notes" / "a.txt"),
    )
    calls = [client.begin_call("write_note", {"path": path, "text": 0})]
    gateway.answer_card("t")
    wait_until(gateway.read_received_calls)
    for number in range(1, 900):
        if number % 20 == 0:
            calls.append(client.begin_call("get_changed"))
        calls.append(client.begin_call("write_note", {"path": path, "text": number}))
        time.sleep(0.0001)
    assert not any(is_error(client.wait_for_response(call)) for call in calls)
    assert [call["arguments"]["text"] for call in gateway.read_received_calls("write_note")] == list(range(900))


@pytest.mark.parametrize("server", ["notes", None])
def test_a_name_that_is_looked_for_in_vain_holds_up_no_known_one(gateway, server):
    (gateway.directory / "other").mkdir()
    other = gateway.build_scripted_settings(name="other").replace(
        json.dumps(str(gateway.directory / "server")), '"other"'
    )
    gateway.start(gateway.build_scripted_settings() + other)
    for name in ("notes", "other"):
        gateway.connect(name).initialize().list_tool_names()
    client, known = gateway.connect(server).initialize(), "get_echo" if server else "notes__get_echo"
    assert not is_error(client.call(known))
    slow = gateway.directory / ("server" if server else "other") / "script.json"
    slow.write_text(json.dumps({"list_seconds": 300, "lists_aside": True}))
    unknown = client.begin_call("get_nothing")
    assert not is_error(client.call(known)) and not client.has_response(unknown)
    client.process.kill()  # a normal close would wait for the open call


@pytest.mark.parametrize("server", ["notes", None])
def test_a_call_that_comes_with_its_cancellation_is_still_recorded(gateway, server):
    client = gateway.start(gateway.build_scripted_settings()).connect(server).initialize()
    client.list_tool_names()
    call = {"jsonrpc": "2.0", "id": "brief", "method": "tools/call", "params": {"name": "write_note"}}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "brief"}}
    client.send(f"{json.dumps(call)}\n{json.dumps(cancel)}".encode())
    wait_until(lambda: [history_call.outcome for history_call in gateway.read_history()] == ["withdrawn"])
    assert not gateway.read_received_calls()
