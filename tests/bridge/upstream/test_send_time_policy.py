"""The policy at the moment of sending decides. A real relay runs in this process, so each wait is held open exactly."""

import asyncio
import itertools
import json
import sys
import threading

import pytest
from httpcore2._backends.anyio import AnyIOBackend
from msgspec import structs

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import BearerToken, BridgeConfig, RenewSignIn, ReviewDefinitions
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.relay.relay import Relay
from doorlatch_bridge.upstream import process, stdin_writer
from doorlatch_bridge.upstream.remote import transport
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.origin import ClientContext
from doorlatch_core.settings.model import ServerSettings, Settings
from tests.support.gateway import get_result_text, is_error
from tests.support.remote_server import RemoteRequestHandler, run_remote_server
from tests.support.waiting import TIMEOUT_SECONDS, wait_until_async

pytestmark = pytest.mark.anyio

# Appends each line to `received`, and reads nothing further while `paused` exists.
STDIO_SERVER = """
import json, os, sys, time
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("get_echo", "get_crash", "write_note")]
for line in sys.stdin.buffer:
    with open("received", "ab") as log:
        log.write(line)
    while os.path.exists("paused"):
        time.sleep(0.01)
    try:
        message = json.loads(line)
    except ValueError:
        continue
    if message.get("params", {}).get("name") == "get_crash":
        sys.exit(3)
    if "id" in message:
        result = {"tools": tools, "content": []}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


class Connection:
    """The daemon and the client of one relay."""

    def __init__(self, server, directory):
        self.responses, self.renewal_started, self.renewal_released = {}, asyncio.Event(), asyncio.Event()
        self._ids = itertools.count(1)
        self._server = server
        self.context = BridgeContext(self)
        self.context.apply_config(BridgeConfig())
        self.set_policy("allow")
        self.relay = Relay(self.context, "notes", ClientContext(str(directory), {}), LegacySessionState(), self)

    def configure(self, **changes):
        self.context.apply_config(structs.replace(self.context.config, **changes))

    def set_policy(self, policy):
        self.configure(settings=Settings(servers={"notes": structs.replace(self._server, policy=policy)}))

    def send_notification(self, message):
        pass

    async def call(self, message, result_type):
        if isinstance(message, ReviewDefinitions):
            digests = {message.snapshot.client_key, *map(compute_digest, message.snapshot.definitions)}
            self.configure(pins={"notes": self.context.config.pins.get("notes", frozenset()) | digests})
        elif isinstance(message, RenewSignIn):
            self.renewal_started.set()
            await self.renewal_released.wait()
            self.configure(bearer_tokens={"notes": BearerToken(message.url, "renewed", None)})
            return True
        return None

    def send_response(self, request_id, frame):
        self.responses[request_id] = frame and json.loads(frame)

    def send(self, frame):
        pass

    def on_backpressure(self, is_congested):
        pass

    def start_request(self, method, **params):
        self.relay.receive(
            [frames.Message.from_body(frames.build_request(request_id := next(self._ids), method, params))]
        )
        return request_id

    def start_call(self, tool, **arguments):
        return self.start_request("tools/call", name=tool, arguments=arguments)

    def notify(self, method, **params):
        self.relay.receive([frames.Message.from_body(frames.build_notification(method, params))])

    async def get_response(self, request_id):
        await wait_until_async(lambda: request_id in self.responses)
        return self.responses[request_id]

    async def initialize(self):
        await self.get_response(self.start_request("initialize", protocolVersion="2025-11-25"))
        self.notify("notifications/initialized")
        await self.get_response(self.start_request("tools/list"))
        return self

    async def assert_blocked(self, request_id):
        response = await self.get_response(request_id)
        assert is_error(response) and "blocked" in json.dumps(response)


@pytest.fixture
def remote():
    with run_remote_server() as server:
        yield server


@pytest.fixture
async def http(remote, tmp_path):
    yield (connection := await Connection(ServerSettings(url=remote.url), tmp_path).initialize())
    await connection.relay.close()


@pytest.fixture(params=["native pipe", "Windows' pipe writer"])
async def stdio(request, tmp_path, monkeypatch):
    if request.param != "native pipe":
        monkeypatch.setattr(process, "connect_pipe", stdin_writer.connect_transport_pipe)
    server = ServerSettings(command=sys.executable, args=("-I", "-S", "-c", STDIO_SERVER))
    yield (connection := await Connection(server, tmp_path).initialize())
    await connection.relay.close()


def get_called_tools(remote):
    return [request.body["params"]["name"] for request in remote.get_requests_by_method("tools/call")]


def hold_requests(monkeypatch, method):
    """Return two events: the server has a request for `method`, and it may answer."""
    received, released, answer = threading.Event(), threading.Event(), RemoteRequestHandler.handle_message

    def answer_when_released(handler, body):
        if body.get("method") == method:
            received.set()
            released.wait(TIMEOUT_SECONDS)
        answer(handler, body)

    monkeypatch.setattr(RemoteRequestHandler, "handle_message", answer_when_released)
    return received, released


async def test_calls_beyond_the_concurrency_limit_are_checked_again(remote, http, monkeypatch):
    _, released = hold_requests(monkeypatch, "tools/call")
    request_ids = [http.start_call("write_note") for _ in range(transport.MAX_PARALLEL_REQUESTS + 3)]
    request_ids.append(http.start_request("resources/read", uri="note://a"))
    await wait_until_async(lambda: len(remote.get_requests_by_method("tools/call")) == transport.MAX_PARALLEL_REQUESTS)
    http.set_policy("block")
    released.set()
    for request_id in request_ids[-4:]:
        await http.assert_blocked(request_id)
    assert len(
        remote.get_requests_by_method("tools/call")
    ) == transport.MAX_PARALLEL_REQUESTS and not remote.get_requests_by_method("resources/read")


async def test_a_call_that_waits_for_a_connection_is_checked_again(remote, http, monkeypatch):
    await http.get_response(http.start_call("get_resumed"))  # the server closes this connection
    connect_tcp = AnyIOBackend.connect_tcp

    async def connect_after_policy_change(*arguments, **options):
        http.set_policy("read-only")
        return await connect_tcp(*arguments, **options)

    monkeypatch.setattr(AnyIOBackend, "connect_tcp", connect_after_policy_change)
    _, released = hold_requests(monkeypatch, "tools/call")
    reads = [http.start_call("get_echo") for _ in range(5)]  # they occupy any pooled connections
    await http.assert_blocked(http.start_call("write_note"))
    released.set()
    assert not any([is_error(await http.get_response(request_id)) for request_id in reads])
    assert "write_note" not in get_called_tools(remote)


@pytest.mark.parametrize("change", ["read-only", "stop everything", "cancel"])
async def test_a_call_that_waits_for_a_session_renewal_is_checked_again(remote, http, monkeypatch, change):
    received, released = hold_requests(monkeypatch, "initialize")
    remote.sessions.clear()
    request_id = http.start_call("write_note")
    await wait_until_async(received.is_set)
    if change == "cancel":
        http.notify("notifications/cancelled", requestId=request_id)
    elif change == "stop everything":
        http.configure(halt_reason="the user pressed Stop everything")
    else:
        http.set_policy(change)
    released.set()
    response = await http.get_response(request_id)
    assert response is None if change == "cancel" else is_error(response)
    await http.relay.close()
    assert get_called_tools(remote) == ["write_note"]  # the attempt that the expired session refused


@pytest.mark.parametrize("change", ["read-only", "cancel"])
async def test_a_call_that_waits_for_a_token_renewal_is_checked_again(remote, http, change):
    remote.token = "renewed"
    request_id = http.start_call("write_note")
    await http.renewal_started.wait()
    if change == "cancel":
        http.notify("notifications/cancelled", requestId=request_id)
    else:
        http.set_policy(change)
    http.renewal_released.set()
    assert not is_error(await http.get_response(http.start_call("get_echo")))
    await http.relay.close()
    assert get_called_tools(remote).count("write_note") == 1  # the attempt that got the 401


async def test_a_request_that_waits_for_the_handshake_is_checked_again(remote, http, monkeypatch):
    received, released = hold_requests(monkeypatch, "notifications/initialized")
    http.notify("notifications/initialized")
    request_id = http.start_call("write_note")
    await wait_until_async(received.is_set)
    http.set_policy("read-only")
    released.set()
    await http.assert_blocked(request_id)
    assert get_called_tools(remote) == []


async def test_an_upload_that_the_server_has_not_read_is_checked_again(remote, http, monkeypatch):
    remote.redirects = {"/mcp": "/moved"}
    assert not is_error(await http.get_response(http.start_call("get_size", text="x" * 100_000)))
    received, released, do_post = threading.Event(), threading.Event(), RemoteRequestHandler.do_POST
    monkeypatch.setattr(
        RemoteRequestHandler, "do_POST", lambda self: (received.set(), released.wait(TIMEOUT_SECONDS), do_post(self))
    )
    request_id = http.start_call("write_note", text="x" * (24 << 20))
    await wait_until_async(received.is_set)
    http.set_policy("read-only")
    released.set()
    await http.assert_blocked(request_id)
    assert "write_note" not in get_called_tools(remote)


def get_received_tools(directory):
    lines = (directory / "received").read_bytes().splitlines()
    messages = [json.loads(line) for line in lines if line.count(b"{") == line.count(b"}") and line.endswith(b"}")]
    return [message["params"]["name"] for message in messages if message["method"] == "tools/call"]


async def pause_server(connection, directory, tool="get_echo"):
    (directory / "paused").touch()
    request_id = connection.start_call(tool)
    await wait_until_async(lambda: get_received_tools(directory) == [tool])
    return request_id


async def test_frames_that_a_stdio_server_has_not_read_are_checked_again(stdio, tmp_path):
    await pause_server(stdio, tmp_path)
    partly_written, queued = stdio.start_call("write_note", text="x" * 500_000), stdio.start_call("write_note")
    read = stdio.start_call("get_echo", text="x" * 500_000)
    stdio.set_policy("read-only")
    (tmp_path / "paused").unlink()
    await stdio.assert_blocked(partly_written)
    await stdio.assert_blocked(queued)
    assert not is_error(await stdio.get_response(read))
    assert get_received_tools(tmp_path) == ["get_echo", "get_echo"]


async def test_a_queued_call_that_is_cancelled_is_never_sent(stdio, tmp_path):
    await pause_server(stdio, tmp_path)
    for request_id in (stdio.start_call("write_note", text="x" * 500_000), stdio.start_call("write_note")):
        stdio.notify("notifications/cancelled", requestId=request_id)
    (tmp_path / "paused").unlink()
    await stdio.get_response(stdio.start_call("get_echo"))
    assert get_received_tools(tmp_path) == ["get_echo", "get_echo"]


async def test_a_queued_call_is_reported_as_not_done_when_the_server_dies(stdio, tmp_path):
    received = await pause_server(stdio, tmp_path, "get_crash")
    queued = stdio.start_call("write_note", text="x" * 500_000)
    (tmp_path / "paused").unlink()
    assert "outcome is unknown" in get_result_text(await stdio.get_response(received))
    assert get_result_text(await stdio.get_response(queued)).startswith("Not done")


async def test_requests_that_wait_for_a_restart_are_checked_again(stdio, tmp_path):
    await stdio.get_response(stdio.start_call("get_crash"))
    request_id = stdio.start_request("resources/read", uri="note://a")
    stdio.set_policy("block")
    await stdio.assert_blocked(request_id)
    await stdio.get_response(stdio.start_request("ping"))
    assert b"resources/read" not in (tmp_path / "received").read_bytes()


async def test_an_internal_request_is_dropped_when_its_precondition_fails_or_it_times_out(stdio, tmp_path):
    def require_not_halted():
        if stdio.context.config.halt_reason:
            raise DoorlatchError("halted")

    await pause_server(stdio, tmp_path)
    stdio.start_request("ping", padding="x" * 500_000)
    upstream, params = stdio.relay.upstream, {"name": "write_note"}
    guarded = asyncio.create_task(upstream.request("tools/call", params, precondition=require_not_halted))
    with pytest.raises(DoorlatchError, match="in time"):
        await upstream.request("tools/call", params, 0.01)
    stdio.configure(halt_reason="the user pressed Stop everything")
    (tmp_path / "paused").unlink()
    with pytest.raises(DoorlatchError, match="halted"):
        await guarded
    await upstream.request("ping", {})
    assert get_received_tools(tmp_path) == ["get_echo"]
