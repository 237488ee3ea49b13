"""`doorlatch-shim` with no name, in front of servers of both protocol generations."""

import json
import sys
from pathlib import Path

import psutil
import pytest
from mcp import Client, types

from doorlatch_bridge.protocol import frames
from tests.support.gateway import MODERN_META, RawClient, build_server_settings, get_result_text, is_error
from tests.support.remote_server import run_remote_server
from tests.support.waiting import wait_until
from tests.support.web import HttpClient, build_remote_settings

VERSIONED_SERVER = str(Path(__file__).parents[1] / "support" / "versioned_server.py")
TAG = "io.modelcontextprotocol/subscriptionId"
CAN_ANSWER = {"elicitation": {}}
CHANGED = "notifications/tools/list_changed"
both_generations = pytest.mark.parametrize("generation", ["legacy", "modern"])


def build_versioned_settings(gateway, name, generation, *tools, extra=""):
    return build_server_settings(
        name, [sys.executable, "-I", "-S", VERSIONED_SERVER, name, generation, str(gateway.directory), *tools], extra
    )


def pair(gateway):
    return gateway.start(
        build_versioned_settings(gateway, "old", "legacy") + build_versioned_settings(gateway, "young", "modern")
    )


def connect_client(gateway, generation):
    client = gateway.connect(None)
    if generation == "legacy":
        return client.initialize(capabilities=CAN_ANSWER)
    client.meta = MODERN_META | {"io.modelcontextprotocol/clientCapabilities": CAN_ANSWER}
    client.initialized = client.request("server/discover")
    return client


def read_received_frames(gateway, name, method):
    frames = map(json.loads, (gateway.directory / f"{name}.received").read_text().splitlines())
    return [frame for frame in frames if frame.get("method") == method]


@both_generations
def test_everything_is_offered_and_only_what_collides_is_renamed(gateway, generation):
    client = connect_client(pair(gateway), generation)
    tools = {tool["name"]: tool for tool in client.request("tools/list")["result"]["tools"]}
    assert {"get_old", "get_young", "old__get_name", "young__get_name"} <= tools.keys() and "get_name" not in tools
    assert tools["get_old"]["unknown"] == 1
    prompts = [prompt["name"] for prompt in client.request("prompts/list")["result"]["prompts"]]
    assert prompts == ["old__greet", "greet_old", "young__greet", "greet_young"]
    uris = [resource["uri"] for resource in client.request("resources/list")["result"]["resources"]]

    def read(uri):
        return client.request("resources/read", uri=uri)["result"]["contents"]

    for name, shared in (("old", uris[0]), ("young", uris[2])):
        result = client.call(f"{name}__get_name")["result"]
        assert result["content"][0]["text"] == f"{name} get_name" and result["unknown"] == {"kept": 1}
        assert generation == "legacy" or result["resultType"] == "complete"
        assert client.request("prompts/get", name=f"{name}__greet")["result"]["description"] == f"{name} greet"
        completed = client.request("completion/complete", ref={"type": "ref/prompt", "name": f"{name}__greet"})
        assert completed["result"]["completion"]["values"] == [name, "greet"]
        assert read(shared) == [{"uri": shared, "text": f"{name} note://shared"}]
        for uri in (f"note://{name}", f"row://{name}/7", f"unlisted://{name}", "note://shared"):
            assert read(uri) == [{"uri": uri, "text": f"{name} {uri}"}]
    assert "error" in client.request("resources/read", uri="note://nobody")
    assert "does not list a tool" in get_result_text(client.call("get_name"))
    wait_until(lambda: gateway.read_history()[-1].server == "")
    tool_calls = [(call.server, call.tool) for call in gateway.read_history() if "/" not in call.tool]
    assert tool_calls == [(server_name, "get_name") for server_name in ("old", "young", "")]


@both_generations
def test_progress_cancellation_and_changes_reach_the_right_party(gateway, generation):
    client = connect_client(pair(gateway), generation)
    client.list_tool_names()
    calls = {
        name: client.begin_call(f"{name}__get_progress", _meta={"progressToken": name}) for name in ("old", "young")
    }
    progress_params = [client.wait_for_message("notifications/progress")["params"] for _ in calls]
    assert sorted((message["progressToken"], message["message"]) for message in progress_params) == [
        ("old", "old"),
        ("young", "young"),
    ]
    client.notify("notifications/cancelled", requestId=calls["old"])
    (notice,) = wait_until(lambda: read_received_frames(gateway, "old", "notifications/cancelled"))
    assert notice["params"]["requestId"] == read_received_frames(gateway, "old", "tools/call")[0]["id"]
    assert not read_received_frames(gateway, "young", "notifications/cancelled")

    uris = {name: f"doorlatch://server/{name}/note://shared" for name in calls}
    listen = None
    if generation == "modern":
        expected = {"toolsListChanged": True, "resourceSubscriptions": list(uris.values())}
        listen = client.begin_request("subscriptions/listen", notifications=expected)
        assert (
            client.wait_for_message("notifications/subscriptions/acknowledged")["params"]["notifications"] == expected
        )
    else:
        assert all(client.request("resources/subscribe", uri=uri)["result"] == {} for uri in uris.values())
    for name, uri in uris.items():
        client.call(f"{name}__get_events")
        updated = client.wait_for_message("notifications/resources/updated")["params"]
        assert updated["uri"] == uri and updated.get("_meta", {}).get(TAG) == listen
        assert client.wait_for_message(CHANGED).get("params", {}).get("_meta", {}).get(TAG) == listen
    assert "get_more_old" not in client.list_tool_names()  # a new tool waits for the user here too
    gateway.answer_card("y")
    client.wait_for_message(CHANGED)
    assert {"get_more_old", "get_more_young"} & set(client.list_tool_names())
    assert not any(map(client.has_response, calls.values()))


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_servers_question_reaches_the_sdks_client_across_generations(gateway, mode):
    async def elicit(context, params):
        return types.ElicitResult(action="decline" if params.message == "old asks" else "cancel")

    async with Client(pair(gateway).build_sdk_parameters(None), mode=mode, elicitation_callback=elicit) as client:
        assert client.protocol_version == ("2025-11-25" if mode == "legacy" else "2026-07-28")
        assert (await client.call_tool("old__get_answer")).content[0].text == "old decline"
        assert (await client.call_tool("young__get_answer")).content[0].text == "young cancel"
        assert (await client.read_resource("note://old")).contents[0].text == "old note://old"
        assert len((await client.list_prompts()).prompts) == 4


def test_a_change_that_asks_a_question_is_approved_once_and_cannot_be_altered(gateway):
    client = connect_client(pair(gateway), "legacy")
    call = client.begin_call("young__write_answer", {"path": "a"})
    assert "Claude" in gateway.answer_card("y")
    client.send(
        {"jsonrpc": "2.0", "id": client.wait_for_message("elicitation/create")["id"], "result": {"action": "accept"}}
    )
    assert get_result_text(client.wait_for_response(call)) == "young accept"

    client = connect_client(gateway, "modern")
    call = client.begin_call("old__write_answer", {"path": "a"})
    gateway.answer_card("y")
    paused = client.wait_for_response(call)["result"]
    retry = {
        "requestState": paused["requestState"],
        "inputResponses": {key: {"action": "accept"} for key in paused["inputRequests"]},
    }
    assert is_error(client.call("old__write_answer", {"path": "b"}, **retry))
    assert get_result_text(client.call("old__write_answer", {"path": "a"}, **retry)) == "old accept"
    assert is_error(client.call("old__write_answer", {"path": "a"}, **retry))
    assert len(read_received_frames(gateway, "old", "tools/call")) == 1


def test_a_dead_or_slow_server_holds_up_no_other_and_names_stay_the_same(gateway):
    gateway.start("".join(build_versioned_settings(gateway, name, "legacy") for name in ("up", "dead", "slow")))
    client = connect_client(gateway, "legacy")
    wait_until(lambda: "get_slow" in (names := client.list_tool_names()) and "get_dead" in names)
    original = client.list_tool_names()
    # The first greeting waits only two seconds for the servers.
    assert "Use up wisely." in client.initialize(capabilities=CAN_ANSWER).initialized["result"]["instructions"]

    (gateway.directory / "dead.dead").touch()
    (gateway.directory / "slow.slow").touch()
    client = connect_client(gateway, "legacy")
    waiting = client.begin_call("get_slow")
    assert get_result_text(client.call("get_up")) == "up get_up"
    assert client.list_tool_names() == [name for name in original if name.startswith("up__") or name == "get_up"]
    assert "The server dead stopped" in get_result_text(client.call("get_dead"))

    (gateway.directory / "slow.slow").unlink()
    assert get_result_text(client.wait_for_response(waiting)) == "slow get_slow"
    client.wait_for_message(CHANGED)
    assert "slow__get_name" in client.list_tool_names()
    (gateway.directory / "dead.dead").unlink()
    wait_until(lambda: client.list_tool_names() == original)


def test_old_servers_that_ignore_the_probe_or_die_of_it_still_serve_a_modern_client(gateway):
    client = connect_client(
        gateway.start(
            build_versioned_settings(gateway, "mute", "silent") + build_versioned_settings(gateway, "frail", "dying")
        ),
        "modern",
    )
    wait_until(lambda: {"get_mute", "get_frail"} <= set(client.list_tool_names()))
    assert (
        get_result_text(client.call("get_mute")) == "mute get_mute"
        and get_result_text(client.call("get_frail")) == "frail get_frail"
    )
    assert "get_mute" in connect_client(gateway, "modern").list_tool_names()
    assert len(read_received_frames(gateway, "mute", "server/discover")) == 1


def test_it_follows_the_settings_and_outlives_the_bridge(gateway):
    old, young = (
        build_versioned_settings(gateway, "old", "legacy", extra='tools.get_old = "hidden"'),
        build_versioned_settings(gateway, "young", "modern"),
    )
    gateway.write_default_settings(old)
    client = connect_client(gateway.start(), "legacy")
    assert "get_name" in client.list_tool_names() and "get_old" not in client.list_tool_names()
    assert is_error(client.call("get_old"))
    client.request("resources/subscribe", uri="note://old")

    gateway.write_default_settings(old + young)
    gateway.answer_card("y")
    wait_until(lambda: "young__get_name" in client.list_tool_names())
    assert get_result_text(client.call("get_name")) == "old get_name"  # for an app that keeps its first list

    psutil.Process(gateway.get_daemon_status().bridge_pid).kill()
    wait_until(lambda: len(read_received_frames(gateway, "old", "resources/subscribe")) == 2)
    assert get_result_text(client.call("young__get_name")) == "young get_name"

    gateway.write_default_settings(young)
    gateway.answer_card("y")
    wait_until(lambda: "old__get_name" not in client.list_tool_names())
    assert is_error(client.call("old__get_name"))


def test_a_remote_server_joins_in_and_what_is_not_json_spoils_no_list(gateway):
    with run_remote_server() as remote:
        remote.more_tools = [{"name": "get_endless", "inputSchema": {"type": "object", "maximum": float("inf")}}]
        gateway.start(build_versioned_settings(gateway, "young", "modern") + build_remote_settings(remote.url))
        client = connect_client(gateway, "modern")
        wait_until(lambda: {"get_echo", "get_young"} <= set(client.list_tool_names()))
        assert "get_endless" not in client.list_tool_names()
        for name in ("get_echo", "remote__get_echo"):
            assert get_result_text(client.call(name, {"a": 1})) == '{"a": 1}'


def test_closing_answers_what_was_sent_withdraws_what_waits_and_ends_the_servers(gateway):
    client = connect_client(pair(gateway), "legacy")
    client.begin_call("old__write_name")
    gateway.wait_for_card()
    client.close()
    assert [call.outcome for call in gateway.read_history()] == ["withdrawn"]

    early_client = RawClient(gateway.build_shim_command(None))
    early_client.meta = MODERN_META
    call = early_client.begin_call("get_old")
    assert early_client.close() == 0 and get_result_text(early_client.wait_for_response(call)) == "old get_old"
    bridge = psutil.Process(gateway.get_daemon_status().bridge_pid)
    consoles = 1 if sys.platform == "win32" else 0  # Windows gives the bridge a hidden one
    wait_until(lambda: len(bridge.children()) <= consoles)


def test_a_call_that_reaches_no_server_is_recorded_too(gateway):
    gateway.start("".join(build_versioned_settings(gateway, name, "legacy") for name in ("up", "dead", "slow")))
    client = connect_client(gateway, "legacy")
    wait_until(lambda: {"get_dead", "get_slow"} <= set(client.list_tool_names()))
    (gateway.directory / "dead.dead").touch()
    (gateway.directory / "slow.slow").touch()

    client = connect_client(gateway, "legacy")
    waiting = client.begin_call("slow__write_name")
    assert is_error(client.call("dead__write_name"))
    assert is_error(client.request("tools/call", name="get_up", arguments=[1]))
    client.notify("notifications/cancelled", requestId=waiting)
    gateway.wait_for_history(3)
    assert [(call.server, call.tool, call.outcome) for call in gateway.read_history()] == [
        ("dead", "write_name", "withdrawn"),
        ("all servers", "unreadable_call", "blocked"),
        ("slow", "write_name", "withdrawn"),
    ]


@pytest.mark.anyio
async def test_a_tool_with_no_schema_does_not_make_a_client_refuse_the_whole_list(gateway):
    with run_remote_server() as remote:
        remote.more_tools = [{"name": "get_bare"}, {"name": "get_untyped", "inputSchema": {}}]
        gateway.start(build_remote_settings(remote.url))
        async with Client(gateway.build_sdk_parameters(None), mode="legacy") as client:
            assert {"get_echo", "get_bare", "get_untyped"} <= {tool.name for tool in (await client.list_tools()).tools}


def test_a_link_in_a_result_is_read_from_the_server_that_gave_it_and_shown_to_no_other(gateway):
    gateway.start(
        build_versioned_settings(gateway, "old", "legacy", "get_link")
        + build_versioned_settings(gateway, "young", "modern")
    )
    client = connect_client(gateway, "legacy")
    uri = client.call("get_link")["result"]["content"][0]["uri"]
    client.call("get_young")
    assert client.request("resources/read", uri=uri)["result"]["contents"][0]["text"] == f"old {uri}"
    assert not read_received_frames(gateway, "young", "resources/read")


def test_a_subscription_that_replaces_another_keeps_its_resources(gateway):
    client = connect_client(gateway.start(build_versioned_settings(gateway, "old", "legacy")), "modern")
    expected = {"resourceSubscriptions": ["note://shared"]}
    first = client.begin_request("subscriptions/listen", notifications=expected)
    client.wait_for_message("notifications/subscriptions/acknowledged")
    second = frames.build_request("second", "subscriptions/listen", {"notifications": expected, "_meta": client.meta})
    cancel = frames.build_notification("notifications/cancelled", {"requestId": first})
    client.send(frames.encode_frame(second) + frames.encode_frame(cancel).strip())
    client.wait_for_message("notifications/subscriptions/acknowledged")
    client.call("get_events")
    assert client.wait_for_message("notifications/resources/updated")["params"]["_meta"][TAG] == "second"
    assert not read_received_frames(gateway, "old", "resources/unsubscribe")

    too_many = {"resourceSubscriptions": [f"note://{number}" for number in range(1001)]}
    assert "at most 1000" in client.request("subscriptions/listen", notifications=too_many)["error"]["message"]


def test_a_slow_server_does_not_hold_up_anothers_subscription(gateway):
    (gateway.directory / "old.slow").touch()
    client = connect_client(pair(gateway), "modern")
    uris = [f"doorlatch://server/{name}/note://shared" for name in ("old", "young")]
    client.begin_request("subscriptions/listen", notifications={"resourceSubscriptions": uris})
    client.wait_for_message("notifications/subscriptions/acknowledged")
    wait_until(lambda: "note://shared" in str(read_received_frames(gateway, "young", "subscriptions/listen")))
    client.call("young__get_events")
    assert client.wait_for_message("notifications/resources/updated")["params"]["uri"] == uris[1]

    (gateway.directory / "old.slow").unlink()
    wait_until(
        lambda: (
            (gateway.directory / "old.received").exists()
            and read_received_frames(gateway, "old", "resources/subscribe")
        )
    )


def test_the_answer_to_a_dead_servers_question_does_not_go_to_its_next(gateway):
    client = connect_client(gateway.start(build_versioned_settings(gateway, "old", "legacy")), "legacy")
    lost = client.begin_call("get_answer")
    stale = client.wait_for_message("elicitation/create")
    for child in psutil.Process(gateway.get_daemon_status().bridge_pid).children():
        if VERSIONED_SERVER in child.cmdline():
            child.kill()
    assert is_error(client.wait_for_response(lost))

    call = client.begin_call("get_answer")
    for question, action in ((stale, "accept"), (client.wait_for_message("elicitation/create"), "decline")):
        client.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": action}})
    assert get_result_text(client.wait_for_response(call)) == "old decline"


def test_a_legacy_server_is_told_what_each_http_client_of_one_name_can_answer(gateway):
    gateway.start(build_versioned_settings(gateway, "old", "legacy"), "--port", "0")
    for capabilities in ({}, CAN_ANSWER, {}, CAN_ANSWER):
        client = HttpClient.from_gateway(gateway)
        client.meta |= {"io.modelcontextprotocol/clientCapabilities": capabilities}
        assert get_result_text(client.call("get_old")) == "old get_old"
    declared_capabilities = [
        frame["params"]["capabilities"] for frame in read_received_frames(gateway, "old", "initialize")
    ]
    assert declared_capabilities[0] == {} and CAN_ANSWER in declared_capabilities


def test_a_question_does_not_ride_on_a_call_that_waits_for_the_user(gateway):
    client = connect_client(gateway.start(build_versioned_settings(gateway, "old", "legacy")), "modern")
    held = client.begin_call("write_answer")
    gateway.wait_for_card()
    paused = client.call("get_answer")["result"]
    answers = {key: {"action": "accept"} for key in paused["inputRequests"]}
    assert (
        get_result_text(client.call("get_answer", requestState=paused["requestState"], inputResponses=answers))
        == "old accept"
    )
    assert not client.has_response(held)

    gateway.submit_choice("y")
    assert client.wait_for_response(held)["result"]["resultType"] == "input_required"


@both_generations
def test_a_server_that_is_replaced_by_one_of_the_other_generation_is_greeted_anew(gateway, generation):
    gateway.write_default_settings(build_versioned_settings(gateway, "one", generation))
    client = connect_client(gateway.start(), "legacy")
    client.request("resources/subscribe", uri="note://shared")
    gateway.write_default_settings(
        build_versioned_settings(gateway, "one", "modern" if generation == "legacy" else "legacy")
    )
    gateway.answer_card("y")
    client.wait_for_message(CHANGED)
    assert get_result_text(client.call("get_name")) == "one get_name"
    if generation == "modern":
        wait_until(lambda: read_received_frames(gateway, "one", "resources/subscribe"))
    else:
        wait_until(lambda: "note://shared" in str(read_received_frames(gateway, "one", "subscriptions/listen")))


def test_a_task_is_followed_at_the_server_that_began_it(gateway):
    settings = (
        build_versioned_settings(gateway, name, "legacy", "get_task", extra='policy = "allow"')
        for name in ("one", "two")
    )
    client = connect_client(gateway.start("".join(settings)), "legacy")
    for name, task in (("one", "a"), ("two", "b")):
        assert client.call(f"{name}__get_task", {"id": task}, task={})["result"]["task"]["taskId"] == task
    assert [get_result_text(client.request("tasks/result", taskId=task)) for task in "ab"] == ["one a", "two b"]
    assert "has the task c" in client.request("tasks/result", taskId="c")["error"]["message"]
    assert "the id of another's" in client.call("two__get_task", {"id": "a"}, task={})["error"]["message"]


def test_a_modern_client_gets_only_the_log_lines_that_it_asked_for(gateway):
    client = connect_client(gateway.start(build_versioned_settings(gateway, "old", "legacy", "get_logs")), "modern")
    client.call("get_logs")
    client.call("get_logs", _meta={"io.modelcontextprotocol/logLevel": "warning"})
    assert [message["params"]["level"] for message in client.server_messages] == ["error"]


def test_a_server_cannot_ask_without_end(gateway):
    old = build_versioned_settings(gateway, "old", "legacy", "get_questions", extra='policy = "allow"')
    young = build_versioned_settings(gateway, "young", "modern", "get_for_ever", extra='policy = "allow"')
    client = connect_client(gateway.start(old + young), "legacy")
    call = client.begin_call("get_for_ever")
    for _ in range(20):
        client.send(
            {
                "jsonrpc": "2.0",
                "id": client.wait_for_message("elicitation/create")["id"],
                "result": {"action": "accept"},
            }
        )
    assert "after 20 rounds" in get_result_text(client.wait_for_response(call))

    client.call("get_questions", {"count": 101})
    (refused,) = wait_until(lambda: read_received_frames(gateway, "old", None))
    assert refused["id"] == 100 and "100 requests" in refused["error"]["message"]
