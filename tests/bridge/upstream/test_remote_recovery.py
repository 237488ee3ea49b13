"""The remote transport against a real server, in this process so that its long time limits can be shortened."""

import asyncio
import json
import select
import socket

import pytest

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import BridgeConfig
from doorlatch_bridge.ipc.rpc import RpcEndpoint
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.upstream.remote import streamable, transport
from doorlatch_bridge.upstream.remote.endpoint import RemoteEndpoint
from doorlatch_core.settings.model import ServerSettings, Settings
from tests.support.gateway import MODERN_META, get_result_text
from tests.support.remote_server import RemoteRequestHandler, build_text_result, format_event, run_remote_server
from tests.support.waiting import TIMEOUT_SECONDS, wait_until_async
from tests.support.wine import IS_WINE

pytestmark = pytest.mark.anyio


class Client:
    """Queues the transport's events. A failure becomes a response with `reason` and `was_delivered`."""

    def __init__(self, url):
        server = ServerSettings(url=url)
        context = BridgeContext(RpcEndpoint(lambda line: None, {}))
        context.apply_config(BridgeConfig(Settings(servers={"remote": server})))
        self.received = asyncio.Queue()
        self.endpoint = RemoteEndpoint(context, "remote", server, self)
        self.transport = transport.RemoteTransport(self.endpoint, None, self)

    def on_frame(self, frame):
        self.received.put_nowait(json.loads(frame))

    def on_request_failed(self, request_id, reason, was_delivered):
        self.received.put_nowait({"id": request_id, "reason": reason, "was_delivered": was_delivered})

    def is_sendable(self, request_id):
        return True

    async def recheck_call(self, call):
        pass

    async def receive(self):
        return await asyncio.wait_for(self.received.get(), TIMEOUT_SECONDS)

    async def request(self, method, **params):
        self.transport.send(frames.encode_frame(frames.build_request(1, method, params)))
        while "method" in (message := await self.receive()):
            pass
        return message

    async def initialize(self):
        await self.request("initialize", protocolVersion="2025-11-25")
        self.transport.send(frames.encode_frame(frames.build_notification("notifications/initialized")))

    async def call(self, name, **arguments):
        return await self.request("tools/call", name=name, arguments=arguments)


@pytest.fixture
def remote():
    with run_remote_server() as server:
        yield server


@pytest.fixture
async def client(remote):
    yield (client := Client(remote.url))
    await client.transport.close(0)


def stall(handler):
    select.select([handler.connection], [], [], TIMEOUT_SECONDS)


def override_method(monkeypatch, method, replacement):
    original = RemoteRequestHandler.handle_message
    monkeypatch.setattr(
        RemoteRequestHandler,
        "handle_message",
        lambda self, body: replacement(self, body) if body.get("method") == method else original(self, body),
    )


async def test_a_connection_has_tcp_keepalive(client):
    async with client.endpoint.open_response("GET", {}) as response:
        connection = response.extensions["network_stream"].get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        if IS_WINE:
            pytest.skip("Wine 8 lacks TCP_KEEPINTVL")
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 5


@pytest.mark.parametrize(
    ("replacement", "expected_text"),
    [
        (lambda self, body: stall(self), "did not start another in time"),
        (lambda self, body: self.send_json(200, {"jsonrpc": "2.0", "id": body["id"], "error": {"code": 1}}), "refused"),
    ],
)
async def test_a_renewal_that_fails_is_given_up_and_tried_again(
    remote, client, monkeypatch, replacement, expected_text
):
    await client.initialize()
    await client.call("get_echo")
    remote.sessions.clear()
    with monkeypatch.context() as broken:
        broken.setattr(streamable, "CONTROL_TIMEOUT_SECONDS", 1)
        override_method(broken, "initialize", replacement)
        failure = await client.call("write_note")
    assert expected_text in failure["reason"] and not failure["was_delivered"]
    assert get_result_text(await client.call("get_echo")) == "{}"


async def test_a_notification_that_is_never_acknowledged_times_out(client, monkeypatch):
    monkeypatch.setattr(transport, "CONTROL_TIMEOUT_SECONDS", 0.2)
    override_method(monkeypatch, "notifications/initialized", lambda self, body: stall(self))
    await client.initialize()
    assert get_result_text(await client.call("get_echo")) == "{}"


async def test_a_stream_is_resumed_until_consecutive_attempts_fail(client, monkeypatch):
    monkeypatch.setattr(streamable, "MAX_FAILED_RESUMPTIONS", 2)
    polls = iter(["", "", "", format_event({"id": 1, "result": build_text_result("at last")})])
    await client.initialize()
    await client.call("get_echo")
    monkeypatch.setattr(RemoteRequestHandler, "do_GET", lambda self: self.send_event_stream(next(polls)))
    assert get_result_text(await client.call("get_resumed")) == "at last"

    monkeypatch.setattr(RemoteRequestHandler, "do_GET", lambda self: self.send_json(503))
    assert (await client.call("get_resumed"))["was_delivered"]


async def test_a_response_that_is_too_large_is_reported_and_not_fetched_again(remote, client, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 10_000)
    large = {"jsonrpc": "2.0", "id": 1, "result": build_text_result("x" * 10_000)}
    await client.initialize()
    for replacement in (
        lambda self, _: self.send_event_stream(f"id: 1\n\n{format_event(large)}"),
        lambda self, _: self.send_json(200, large),
    ):
        override_method(monkeypatch, "tools/call", replacement)
        assert "larger than 64 MiB" in (await client.call("get_size"))["reason"]
    assert not any("last-event-id" in entry.headers for entry in remote.seen)


async def test_a_stream_is_not_resumed_in_a_later_session(remote, client, monkeypatch):
    paused, may_continue = asyncio.Event(), asyncio.Event()

    async def pause(stream):
        paused.set()
        await may_continue.wait()

    await client.initialize()
    monkeypatch.setattr(streamable.ResumableStream, "wait_to_reopen", pause)
    client.transport.send(frames.encode_frame(frames.build_request("long", "tools/call", {"name": "get_resumed"})))
    await paused.wait()
    remote.sessions.clear()
    assert get_result_text(await client.call("get_echo")) == "{}"
    may_continue.set()
    assert (await client.receive())["was_delivered"]
    assert not any("last-event-id" in entry.headers for entry in remote.seen)


async def test_subscriptions_outlive_a_session_while_the_client_is_idle(remote, client, monkeypatch):
    def listen(self):
        self.send_event_stream("retry: 50\n\n") if self.headers[
            "Mcp-Session-Id"
        ] in remote.sessions else self.send_json(404)

    monkeypatch.setattr(RemoteRequestHandler, "do_GET", listen)
    await client.initialize()
    await client.request("resources/subscribe", uri="note://a")
    remote.sessions.clear()
    await wait_until_async(lambda: len(remote.get_requests_by_method("resources/subscribe")) == 2)


async def test_a_reopened_subscription_gets_list_change_notifications(client):
    notification_filter = {"notifications": {"toolsListChanged": True}, "_meta": MODERN_META}
    client.transport.send(frames.encode_frame(frames.build_request("s", "subscriptions/listen", notification_filter)))
    while (message := await client.receive())["method"] != "notifications/tools/list_changed":
        pass
    assert message["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": "s"}


async def test_a_redirect_that_never_ends_is_a_refusal(remote, client):
    remote.redirects = {"/mcp": "/mcp"}
    failure = await client.request("initialize")
    assert "HTTP status 307" in failure["reason"] and not failure["was_delivered"] and len(remote.seen) == 4
