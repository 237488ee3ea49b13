"""The merged server with a backend that is slow, down, removed or replaced."""

import pytest

from doorlatch_bridge.merged.backend_pool import GRACE_PERIOD_SECONDS
from doorlatch_bridge.merged.server import HANDSHAKE_TIMEOUT_SECONDS
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import INITIALIZED, LIST_CHANGE_KEYS, TOOLS_CHANGED
from tests.bridge.merged.conversations import INITIALIZE_PARAMS, SETTINGS, MergedPlaybook, build_tool
from tests.support.playbook import (
    Capture,
    Containing,
    DaemonConfigures,
    FromClient,
    FromServer,
    ServerExits,
    TimePasses,
    ToClient,
    ToServer,
    build_cancellation,
    build_result,
)


@pytest.fixture
def playbook():
    with MergedPlaybook() as playbook:
        yield playbook
        playbook.verify()


def expect_list_changes(playbook):
    for method in LIST_CHANGE_KEYS:
        playbook << ToClient(method=method)
    return playbook


def test_the_handshake_joins_the_servers_instructions(playbook):
    for name, server in playbook.servers.items():
        server.description["instructions"] = f"Use {name}."
    assert playbook.perform_handshake()["instructions"] == (
        "## The server notes\n\nUse notes.\n\n## The server files\n\nUse files."
    )


def test_a_server_that_is_down_is_omitted_and_retried_at_the_next_list(playbook):
    playbook.servers["files"].is_down = True
    playbook.perform_handshake()
    playbook.servers["files"].is_down = False
    expect_list_changes(playbook >> playbook.Request(1, "prompts/list"))
    playbook << ToClient(id=1)
    assert "get_file" in playbook.list_tool_names()


def test_a_server_that_is_down_does_not_affect_the_others(playbook):
    playbook.servers["files"].is_down = True
    assert playbook.start().list_tool_names() == ["get_note", "write_note", "search"]
    playbook >> playbook.Call(1, "search") << ToServer(server="notes", params={"name": "search"})


def test_a_slow_server_delays_the_handshake_and_the_first_list_only_until_their_timeouts(playbook):
    description = playbook.servers["files"].automatic_results.pop("initialize")
    (
        playbook
        >> playbook.Request(1, "initialize", **INITIALIZE_PARAMS)
        << ToServer(server="files", method="initialize", id=(upstream_id := Capture()))
        >> TimePasses(HANDSHAKE_TIMEOUT_SECONDS)
        << ToClient(id=1)
        >> FromClient(frames.build_notification(INITIALIZED))
        >> playbook.Request(2, "tools/list")
        >> TimePasses(GRACE_PERIOD_SECONDS - HANDSHAKE_TIMEOUT_SECONDS)
        << ToClient(id=2, result={"tools": list(map(build_tool, ["get_note", "write_note", "search"]))})
    )
    expect_list_changes(playbook >> FromServer(build_result(upstream_id.value, description), "files"))
    assert "notes__search" in playbook.list_tool_names()
    # The app may still use the name from its first list.
    playbook >> playbook.Call(3, "search") << ToServer(server="notes", params={"name": "search"})


def test_a_slow_list_keeps_its_previous_items_and_is_announced_when_it_arrives(playbook):
    previous_result = playbook.start().get_result("prompts/list")
    del playbook.servers["files"].automatic_results["prompts/list"]
    (
        playbook
        >> playbook.Request(1, "prompts/list")
        << ToServer(server="files", id=(upstream_id := Capture()))
        >> playbook.Call(2, "get_note")
        << ToServer(server="notes")
        >> TimePasses(GRACE_PERIOD_SECONDS)
        << ToClient(id=1, result=previous_result)
        >> FromServer(build_result(upstream_id.value, {"prompts": [{"name": "review"}]}), "files")
        << ToClient(method="notifications/prompts/list_changed")
        >> playbook.Request(3, "prompts/get", name="review")
        << ToServer(server="files", params={"name": "review"})
    )


def test_an_exit_fails_only_that_servers_calls_and_the_next_call_restarts_it(playbook):
    (
        playbook.start()
        >> playbook.Call(1, "get_note")
        << ToServer(server="notes", id=(upstream_id := Capture()))
        >> playbook.Call(2, "get_file")
        << ToServer(server="files")
        >> ServerExits("files")
        << ToClient(id=2, result={"isError": True, "content": Containing("outcome is unknown")})
        >> FromServer(build_result(upstream_id.value))
        << ToClient(id=1, result={"isError": None})
        >> playbook.Call(3, "get_file")
        << ToServer(server="files", params={"name": "get_file"})
    )


def test_pinned_names_of_a_server_that_is_down_still_collide_and_route(playbook):
    playbook.start().servers["files"].is_down = True
    playbook >> MergedPlaybook.reconnect
    assert playbook.start().list_tool_names() == ["get_note", "write_note", "notes__search"]
    playbook.deliver(playbook.Call(1, "files__search"))
    playbook.deliver(TimePasses(1))  # the restart back-off
    playbook << ToClient(id=1, result={"isError": True, "content": Containing("Not done")})
    assert playbook.list_outcomes() == ["withdrawn"]


def test_a_call_cancelled_while_its_server_starts_is_never_sent(playbook):
    description = playbook.start().servers["files"].automatic_results.pop("initialize")
    playbook >> MergedPlaybook.reconnect
    (
        playbook
        >> playbook.Request(1, "initialize", **INITIALIZE_PARAMS)
        << ToServer(server="files", id=(upstream_id := Capture()))
        >> TimePasses(HANDSHAKE_TIMEOUT_SECONDS)
        << ToClient(id=1)
        >> playbook.Call(2, "get_file")
        >> FromClient(build_cancellation(2))
        >> FromServer(build_result(upstream_id.value, description), "files")
    )
    assert playbook.list_outcomes() == ["withdrawn"]


def test_a_server_removed_from_the_settings_is_announced_and_no_longer_called(playbook):
    playbook.start() >> DaemonConfigures(SETTINGS.partition("[servers.files]")[0])
    assert {output.fields["method"] for output in playbook.outputs} == set(LIST_CHANGE_KEYS)
    playbook.outputs.clear()
    assert playbook.list_tool_names() == ["get_note", "write_note", "search"]
    playbook >> playbook.Call(1, "get_file") << ToClient(id=1, result={"isError": True})


def test_a_server_whose_command_changes_may_change_its_protocol_generation(playbook):
    playbook.start().replace_server("files", is_modern=True)
    playbook >> DaemonConfigures(SETTINGS.replace('"files"', '"files-2"'))
    assert TOOLS_CHANGED in [output.fields["method"] for output in playbook.outputs]
    playbook.outputs.clear()
    playbook >> playbook.Call(1, "get_file") << ToServer(server="files", params={"_meta": Containing("2026-07-28")})
