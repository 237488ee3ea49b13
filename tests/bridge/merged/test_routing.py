"""The merged server's exposed names, and the backend that each request reaches."""

import pytest

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import CANCELLED, PROGRESS, TOOLS_CHANGED
from tests.bridge.merged.conversations import SETTINGS, MergedPlaybook, build_error, build_tool
from tests.support.playbook import (
    ApprovalRequested,
    ApprovalWithdrawn,
    Capture,
    Containing,
    DaemonDecides,
    FromClient,
    FromServer,
    ToClient,
    ToServer,
    build_cancellation,
    build_result,
)


@pytest.fixture(params=["legacy", "modern"])
def playbook(request):
    is_modern = request.param == "modern"
    with MergedPlaybook(is_modern_client=is_modern, modern_servers=("notes", "files") if is_modern else ()) as playbook:
        yield playbook.start()
        playbook.verify()


def test_only_colliding_names_are_qualified(playbook):
    assert playbook.list_tool_names() == ["get_note", "write_note", "notes__search", "get_file", "files__search"]
    prompts, resources = playbook.get_result("prompts/list"), playbook.get_result("resources/list")
    assert [prompt["name"] for prompt in prompts["prompts"]] == ["notes__summarize", "files__summarize"]
    assert [resource["uri"] for resource in resources["resources"]] == [
        "notes://index",
        "doorlatch://server/notes/shared://readme",
        "files://index",
        "doorlatch://server/files/shared://readme",
    ]


@pytest.mark.parametrize(
    ("exposed_name", "server", "upstream_name"),
    [
        ("get_note", "notes", "get_note"),
        ("files__search", "files", "search"),
        ("notes__search", "notes", "search"),
        ("files__get_file", "files", "get_file"),
    ],
)
def test_a_call_is_forwarded_and_recorded_under_its_upstream_name(playbook, exposed_name, server, upstream_name):
    (
        playbook
        >> playbook.Call("call", exposed_name)
        << ToServer(server=server, id=(upstream_id := Capture()), params={"name": upstream_name})
        >> FromServer(build_result(upstream_id.value), server)
        << ToClient(id="call", result={"content": []})
    )
    assert (playbook.records[0].fields["server"], playbook.records[0].fields["tool"]) == (server, upstream_name)


@pytest.mark.parametrize("name", ["search", "get_nothing"])
def test_a_call_of_an_ambiguous_or_unknown_name_is_blocked_and_recorded(playbook, name):
    playbook >> playbook.Call(1, name) << ToClient(id=1, result={"isError": True})
    assert playbook.list_outcomes() == ["blocked"]


def test_a_hidden_tool_causes_no_collision():
    with MergedPlaybook(SETTINGS + 'tools = { search = "hidden" }') as playbook:
        assert playbook.start().list_tool_names() == ["get_note", "write_note", "search", "get_file"]


def test_removing_a_tool_does_not_rename_the_one_that_it_collided_with():
    with MergedPlaybook() as playbook:
        playbook.start().servers["files"].automatic_results["tools/list"] = {"tools": [build_tool("get_file")]}
        playbook >> FromServer(frames.build_notification(TOOLS_CHANGED), "files") << ToClient(method=TOOLS_CHANGED)
        assert playbook.list_tool_names() == ["get_note", "write_note", "notes__search", "get_file"]


def test_responses_and_progress_keep_the_clients_ids_and_tokens(playbook):
    (
        playbook
        >> playbook.Call("first", "get_note", _meta={"progressToken": "token"})
        << ToServer(
            server="notes", id=(first_id := Capture()), params={"_meta": {"progressToken": (token := Capture())}}
        )
        >> playbook.Call("second", "get_file")
        << ToServer(server="files", id=(second_id := Capture()))
        >> FromServer(frames.build_notification(PROGRESS, {"progressToken": token.value, "progress": 1}))
        << ToClient(method=PROGRESS, params={"progressToken": "token", "progress": 1})
        >> FromServer(build_result(second_id.value), "files")
        << ToClient(id="second")
        >> FromServer(build_result(first_id.value))
        << ToClient(id="first")
    )


def test_a_change_reaches_its_server_only_after_approval(playbook):
    (
        playbook
        >> playbook.Call(1, "notes__write_note")
        << ApprovalRequested(server="notes")
        >> DaemonDecides("allowed")
        << ToServer(server="notes", params={"name": "write_note"})
    )


def test_a_prompt_and_its_completion_use_the_upstream_name(playbook):
    (
        playbook
        >> playbook.Request(1, "prompts/get", name="files__summarize")
        << ToServer(server="files", params={"name": "summarize"})
        >> playbook.Request(2, "completion/complete", ref={"type": "ref/prompt", "name": "notes__summarize"})
        << ToServer(server="notes", params={"ref": {"type": "ref/prompt", "name": "summarize"}})
        >> playbook.Request(3, "prompts/get", name="unknown")
        << ToClient(id=3, error={"code": frames.INVALID_PARAMS})
    )


def test_a_qualified_uri_is_split_for_the_server_and_restored_in_the_result(playbook):
    exposed_uri = "doorlatch://server/files/shared://readme"
    (
        playbook
        >> playbook.Request(1, "resources/read", uri=exposed_uri)
        << ToServer(server="files", id=(upstream_id := Capture()), params={"uri": "shared://readme"})
        >> FromServer(build_result(upstream_id.value, {"contents": [{"uri": "shared://readme"}]}), "files")
        << ToClient(id=1, result={"contents": [{"uri": exposed_uri}]})
    )


@pytest.mark.parametrize("uri", ["files://index", "files://item/7"])
def test_a_read_goes_to_the_server_that_lists_its_uri_or_template(playbook, uri):
    playbook >> playbook.Request(1, "resources/read", uri=uri) << ToServer(server="files", params={"uri": uri})


def test_a_read_of_an_unlisted_uri_tries_each_server_until_one_succeeds(playbook):
    (
        playbook
        >> playbook.Request(1, "resources/read", uri="other://a")
        << ToServer(server=(first_server := Capture()), id=(upstream_id := Capture()))
        >> FromServer(build_error(upstream_id.value), first_server.value)
        << ToServer(server=(second_server := Capture()), id=upstream_id)
        >> FromServer(build_result(upstream_id.value, {"contents": []}), second_server.value)
        << ToClient(id=1, result={"contents": []})
    )
    assert {first_server.value, second_server.value} == {"notes", "files"}


def test_a_linked_uri_goes_to_the_server_that_returned_the_link(playbook):
    link_result = {"content": [{"type": "resource_link", "uri": "other://a", "name": "a"}]}
    (
        playbook
        >> playbook.Call(1, "get_file")
        << ToServer(id=(upstream_id := Capture()))
        >> FromServer(build_result(upstream_id.value, link_result), "files")
        << ToClient(id=1)
        >> playbook.Call(2, "get_note")
        << ToServer(server="notes")
        >> playbook.Request(3, "resources/read", uri="other://a")
        << ToServer(server="files", method="resources/read")
    )


def test_a_task_is_routed_to_its_server_and_another_server_cannot_reuse_its_id():
    task_result = {"task": {"taskId": "t1", "status": "working"}}
    with MergedPlaybook() as playbook:
        (
            playbook.start()
            >> playbook.Call(1, "get_file", task={})
            << ToServer(id=(upstream_id := Capture()))
            >> FromServer(build_result(upstream_id.value, task_result), "files")
            << ToClient(id=1, result=task_result)
            >> playbook.Call(2, "get_note", task={})
            << ToServer(id=upstream_id)
            >> FromServer(build_result(upstream_id.value, task_result))
            << ToClient(id=2, error={"message": Containing("the id of another's")})
            >> playbook.Request(3, "tasks/get", taskId="t1")
            << ToServer(server="files", method="tasks/get")
        ).verify()


@pytest.mark.parametrize("method", ["tasks/list", "vendor/custom"])
def test_a_method_with_no_route_is_not_found(playbook, method):
    playbook >> playbook.Request(1, method) << ToClient(id=1, error={"code": frames.METHOD_NOT_FOUND})


def test_a_cancellation_reaches_only_the_server_of_the_call(playbook):
    (
        playbook
        >> playbook.Call("first", "get_note")
        << ToServer(server="notes", id=(first_id := Capture()))
        >> playbook.Call("second", "get_file")
        << ToServer(server="files", id=(second_id := Capture()))
        >> FromClient(build_cancellation("first"))
        << ToServer(server="notes", method=CANCELLED, params={"requestId": first_id.value})
        >> FromServer(build_result(first_id.value))
        >> FromServer(build_result(second_id.value), "files")
        << ToClient(id="second")
    )


def test_a_call_cancelled_while_it_awaits_approval_is_never_sent(playbook):
    (
        playbook
        >> playbook.Call(1, "write_note")
        << ApprovalRequested()
        >> FromClient(build_cancellation(1))
        << ApprovalWithdrawn()
        >> DaemonDecides("allowed")
    )
    assert playbook.list_outcomes()[-1] == "withdrawn"


def test_a_call_cancelled_in_the_same_write_is_recorded_and_never_sent(playbook):
    call = playbook.build_request(1, "tools/call", name="write_note", arguments={})
    playbook.deliver(FromClient(call, build_cancellation(1)))
    assert not [output for output in playbook.outputs if isinstance(output, ToServer | ToClient)]
    assert playbook.list_outcomes()[-1] == "withdrawn"
    playbook.outputs.clear()
