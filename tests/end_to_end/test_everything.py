"""The official server-everything answers the same directly and through Doorlatch, by every way in and out."""

import json
import re
import sys
from contextlib import ExitStack

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.support.gateway import (
    MODERN_META,
    RawClient,
    build_server_settings,
    get_node_server_command,
    get_result_text,
    is_error,
)
from tests.support.waiting import wait_until
from tests.support.web import HttpClient, build_remote_settings, find_free_port, run_everything_server

# Runs a command, and copies its stdout to a file.
TEE_STDOUT = """
import subprocess, sys
with open(sys.argv[1], "ab", buffering=0) as log:
    for line in subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE).stdout:
        sys.stdout.buffer.write(line)
        sys.stdout.flush()
        log.write(line)
"""
ALLOW = 'policy = "allow"'
CALLS = {
    "echo": {"message": "héllo\n😀"},
    "get-sum": {"a": 1, "b": 2.5},
    "get-tiny-image": {},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-structured-content": {"location": "Chicago"},
    "get-resource-links": {"count": 2},
}
REQUESTS = [
    *((f"{kind}/list", {}) for kind in ("tools", "prompts", "resources", "resources/templates")),
    *(("tools/call", {"name": name, "arguments": arguments}) for name, arguments in CALLS.items()),
    ("tools/call", {"name": "get-sum", "arguments": {"a": "wrong"}}),
    ("prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
    ("prompts/get", {"name": "args-prompt"}),
    ("resources/read", {"uri": "demo://resource/static/document/features.md"}),
    ("resources/read", {"uri": "demo://resource/dynamic/text/3"}),
    ("resources/read", {"uri": "demo://nothing"}),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "completable-prompt"}, "argument": {"name": "department", "value": "E"}},
    ),
    ("logging/setLevel", {"level": "debug"}),
    ("ping", {}),
]


def collect_responses(client):
    replies = [client.request(method, **params) | {"id": 0} for method, params in REQUESTS]
    return json.loads(re.sub(r"\d+:\d\d:\d\d", "TIME", json.dumps(replies)))


@pytest.fixture(scope="module")
def direct():
    client = RawClient(get_node_server_command("server-everything")).initialize()
    yield client.initialized["result"], collect_responses(client)
    client.close()


@pytest.fixture(params=["stdio", "streamableHttp", "sse"])
def behind(request, gateway):
    with ExitStack() as stack:
        if request.param == "stdio":
            settings = build_server_settings("everything", get_node_server_command("server-everything"), ALLOW)
        else:
            settings = build_remote_settings(
                stack.enter_context(run_everything_server(request.param)), ALLOW, "everything"
            )
        yield gateway.start(settings, "--port", "0")


@pytest.mark.anyio
async def test_the_same_answers_and_questions_by_every_way(direct, behind):
    greeting, expected = direct
    assert sum(map(is_error, expected)) == 3
    for client in (
        behind.connect("everything").initialize(),
        HttpClient.from_gateway(behind, "/everything").initialize(),
    ):
        assert client.initialized["result"] == greeting and collect_responses(client) == expected
    assert collect_responses(behind.connect(None).initialize()) == expected

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Sampled"), model="none")

    async def note(progress, total, message):
        steps.append(progress)

    for path, version in (("/everything", "2025-11-25"), ("", "2026-07-28")):
        raw, steps = HttpClient.from_gateway(behind, path), []
        async with (
            httpx2.AsyncClient(headers=raw.http.headers, timeout=40, trust_env=False) as http,
            Client(streamable_http_client(raw.url, http_client=http), sampling_callback=sample) as client,
        ):
            assert client.protocol_version == version
            assert "Sampled" in (await client.call_tool("trigger-sampling-request", {"prompt": "Hi"})).content[0].text
            await client.call_tool(
                "trigger-long-running-operation", {"duration": 0.3, "steps": 3}, progress_callback=note
            )
            assert steps[:2] == [1, 2]


@pytest.mark.parametrize("transport", ["streamableHttp", "sse"])
def test_a_restarted_remote_server_is_greeted_again(gateway, transport):
    port = find_free_port()
    with run_everything_server(transport, port) as url:
        client = gateway.start(build_remote_settings(url, ALLOW)).connect("remote").initialize()
        assert get_result_text(client.call("echo", {"message": "before"})) == "Echo: before"
    with run_everything_server(transport, port):
        assert get_result_text(client.call("echo", {"message": "after"})) == "Echo: after"


def test_a_client_that_probes_and_then_initializes_is_still_asked_for_its_roots(gateway):
    log_path = gateway.directory / "server-output"
    command = [sys.executable, "-c", TEE_STDOUT, str(log_path), *get_node_server_command("server-everything")]
    client = gateway.start(build_server_settings("everything", command, ALLOW)).connect(None)
    client.meta = MODERN_META | {"io.modelcontextprotocol/clientCapabilities": {"roots": {}}}
    wait_until(lambda: "get-roots-list" in client.list_tool_names())
    wait_until(lambda: b"roots/list" in log_path.read_bytes())
    client.meta = None
    question = client.initialize(capabilities={"roots": {}}).wait_for_message("roots/list")
    client.send({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [{"uri": "file:///project"}]}})
    client.wait_for_message("notifications/message")
    assert "file:///project" in get_result_text(client.call("get-roots-list"))


def test_a_task_is_followed_through_the_merged_server(gateway):
    client = gateway.start(
        build_server_settings("everything", get_node_server_command("server-everything"), ALLOW)
    ).connect(None)
    client.initialize(capabilities={"tasks": {}})
    task = client.call("simulate-research-query", {"topic": "doors"}, task={"ttl": 60_000})["result"]["task"]["taskId"]
    assert client.request("tasks/get", taskId=task)["result"]["status"] == "working"
    assert client.request("tasks/cancel", taskId=task)["result"]["status"] == "cancelled"
