"""The merged server keeps names, numbers and acknowledgements as they were."""

import json
import sys

import psutil
import pytest

from doorlatch_core.history.reader import open_history
from tests.end_to_end.test_merged import build_versioned_settings, connect_client, pair, read_received_frames
from tests.support import literal_server
from tests.support.gateway import build_server_settings, get_result_text, is_error
from tests.support.waiting import wait_until

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


@pytest.mark.parametrize(
    "hiding_rule",
    ['known_tools = ["get_old"]', 'tools.get_name = "hidden"', 'policy = "hidden"\ntools.get_old = "allow"'],
)
def test_a_hidden_tool_never_renames_its_namesake(gateway, hiding_rule):
    gateway.start(
        build_versioned_settings(gateway, "old", "legacy", extra=hiding_rule)
        + build_versioned_settings(gateway, "young", "modern")
    )
    first_names = connect_client(gateway, "legacy").list_tool_names()
    assert {"get_name", "get_old"} <= set(first_names)
    client = connect_client(gateway, "legacy")
    assert get_result_text(client.call("get_name")) == "young get_name"
    assert client.list_tool_names() == first_names


def test_a_tool_that_is_hidden_later_leaves_its_namesakes_name_valid(gateway):
    young = build_versioned_settings(gateway, "young", "modern")
    gateway.write_default_settings(build_versioned_settings(gateway, "old", "legacy") + young)
    client = connect_client(gateway.start(), "legacy")
    assert "young__get_name" in client.list_tool_names()
    gateway.write_default_settings(
        build_versioned_settings(gateway, "old", "legacy", extra='known_tools = ["get_old"]') + young
    )
    gateway.answer_card("y")
    wait_until(lambda: "old__get_name" not in client.list_tool_names())
    assert "young__get_name" in client.list_tool_names()
    assert get_result_text(connect_client(gateway, "legacy").call("young__get_name")) == "young get_name"


def test_a_refused_call_that_asked_for_a_task_gets_an_error(gateway):
    assert "error" in connect_client(pair(gateway), "legacy").call("get_nothing", task={})


def test_a_subscription_is_acknowledged_once_across_a_server_restart(gateway):
    client = connect_client(gateway.start(build_versioned_settings(gateway, "young", "modern")), "modern")
    client.begin_request("subscriptions/listen", notifications={"resourceSubscriptions": ["note://shared"]})
    client.wait_for_message(ACKNOWLEDGED)
    listen_count = len(read_received_frames(gateway, "young", "subscriptions/listen"))
    (process,) = (
        child
        for child in psutil.Process(gateway.get_daemon_status().bridge_pid).children()
        if "young" in child.cmdline()
    )
    process.kill()
    wait_until(lambda: not is_error(client.call("get_name")))
    wait_until(lambda: len(read_received_frames(gateway, "young", "subscriptions/listen")) > listen_count)
    client.call("get_events")
    client.wait_for_message("notifications/resources/updated")
    assert ACKNOWLEDGED not in [message["method"] for message in client.server_messages]


@pytest.mark.parametrize("generation", ["legacy", "modern"])
def test_no_number_is_altered(gateway, generation):
    command = [sys.executable, "-I", "-S", literal_server.__file__]
    client = connect_client(
        gateway.start(build_server_settings("one", command) + build_server_settings("two", command)), generation
    )

    def request_raw(method, **params):
        params |= {"_meta": client.meta} if client.meta else {}
        frame = json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
        client.send(frame.replace('"NUMBERS"', literal_server.NUMBERS).encode())
        while json.loads(line := client.read_next_line()).get("id") != method:
            pass
        return line.decode()

    assert literal_server.NUMBERS in request_raw("tools/list")
    assert literal_server.NUMBERS in request_raw("resources/list")
    assert literal_server.NUMBERS in request_raw("resources/read", uri="doorlatch://server/two/note://a")
    response = request_raw("tools/call", name="two__get_request", arguments={"numbers": "NUMBERS"})
    assert response.count(literal_server.NUMBERS) == 2  # the echoed arguments and the structured content


@pytest.mark.parametrize("generation", ["legacy", "modern"])
def test_reads_and_elicitations_are_recorded_under_their_server(gateway, generation):
    client = connect_client(pair(gateway), generation)
    for name in ("old", "young"):
        client.request("resources/read", uri=f"note://{name}")
        client.begin_call(f"{name}__get_answer")
    expected = {(name, method) for name in ("old", "young") for method in ("resources/read", "elicitation/create")}

    def list_recorded():
        with open_history() as history:
            return {(call.server, call.tool) for call in history.iter_calls()}

    wait_until(lambda: expected <= list_recorded(), 15)
