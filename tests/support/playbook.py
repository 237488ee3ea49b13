"""Scripted conversations with the bridge, in memory and on a virtual clock.

    (
        playbook
        >> FromClient(build_call(1, "get_note"))
        << Recorded(outcome="running")
        << ToServer(id=1)
        >> FromServer(build_result(1))
        << ToClient(id=1)
        << Recorded(outcome="ran")
    ).verify()

`>>` delivers an event and runs the event loop until it is idle. `<<` consumes the next output, which must match. An
output that is not consumed before the next event, or before `verify`, fails the test. A dictionary in an expectation
matches if its keys do; other keys are ignored.

The relay, the upstream layer and the recorder are real. The client, the servers' transports, the daemon and the
history database are fakes. With `server=None` the client is connected to the merged server.
"""

import asyncio
import selectors
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass
from unittest import mock

import msgspec
from msgspec import structs

from doorlatch_bridge.context.recorder import HistoryRecorder
from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import (
    BridgeConfig,
    GetPinnedNames,
    RequestApproval,
    ReviewDefinitions,
    WithdrawApproval,
)
from doorlatch_bridge.listeners.connections import open_connection
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.upstream.frame_queue import FrameQueue
from doorlatch_bridge.upstream.server import UpstreamServer
from doorlatch_core.approvals.queue import ApprovalDecision
from doorlatch_core.history.database import HistoryError
from doorlatch_core.origin import ClientContext
from doorlatch_core.settings.parse import parse_settings

DEFAULT_SETTINGS = '[servers.notes]\ncommand = "notes"\n'
DEFAULT_TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("get_note", "write_note")]


def build_call(request_id, name, arguments=None, **params):
    return frames.build_request(request_id, "tools/call", {"name": name, "arguments": arguments or {}, **params})


def build_result(request_id, result=None):
    return {"jsonrpc": "2.0", "id": request_id, "result": {"content": []} if result is None else result}


def build_cancellation(request_id):
    return frames.build_notification("notifications/cancelled", {"requestId": request_id})


# Matchers.


class Capture:
    """Matches any value, and stores it in `value`."""

    value = None

    def __eq__(self, other):
        self.value = other
        return True


class Containing:
    """Matches a value whose string form contains `text`."""

    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text in str(other)

    def __repr__(self):
        return f"Containing({self.text!r})"


def is_match(expected, actual):
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(is_match(value, actual.get(key)) for key, value in expected.items())
    return expected == actual


# Outputs.


class Output:
    """Something that the bridge emits, or the expectation of it."""

    def __init__(self, **fields):
        self.fields = fields

    def __repr__(self):
        return f"{type(self).__name__}({self.fields})"


class ToClient(Output):
    """The fields of a frame for the client."""


class ToServer(Output):
    """The fields of a frame for a server, and that server's name as `server`."""


class Recorded(Output):
    """The fields of a history entry, with its call's id as `history_id`, and `is_durable`."""


class ApprovalRequested(Output):
    """The serialized fields of an approval request for the daemon."""


class ApprovalWithdrawn(Output):
    """The fields of a WithdrawApproval message."""


# Events. Any callable that takes the playbook is one.


class FromClient:
    """The client sends `bodies` in one write."""

    def __init__(self, *bodies):
        self.bodies = bodies

    def __call__(self, playbook):
        playbook.connection.feed([frames.encode_frame(body) for body in self.bodies])


@dataclass
class FromServer:
    """`server` sends `body`."""

    body: dict
    server: str = "notes"

    def __call__(self, playbook):
        playbook.servers[self.server].emit(self.body)


@dataclass
class ServerExits:
    """The transport of `server` closes."""

    server: str = "notes"

    def __call__(self, playbook):
        playbook.servers[self.server].exit()


@dataclass
class ServerReads:
    """While `is_reading` is False, frames wait in the transport's queue."""

    is_reading: bool
    server: str = "notes"

    def __call__(self, playbook):
        playbook.servers[self.server].set_reading(self.is_reading)


@dataclass
class DaemonDecides:
    """The daemon decides the approval request at `index` among all that it has received."""

    outcome: str
    by: str = "You"
    note: str = ""
    index: int = -1

    def __call__(self, playbook):
        call_id = playbook.daemon.approval_requests[self.index].id
        playbook.context.resolve_approval(ApprovalDecision(call_id, self.outcome, self.by, self.note))


class DaemonConfigures:
    """The daemon sends a BridgeConfig with new `settings` (TOML) or other fields."""

    def __init__(self, settings=None, **changes):
        self.changes = changes if settings is None else changes | {"settings": parse_settings(settings)}

    def __call__(self, playbook):
        playbook.context.apply_config(structs.replace(playbook.context.config, **self.changes))


@dataclass
class TimePasses:
    """The event loop's clock advances by `seconds`, and the timers that become due run."""

    seconds: float

    def __call__(self, playbook):
        playbook.loop.allow_advance(self.seconds)


class InOneIteration:
    """`events` occur without any task running between them."""

    def __init__(self, *events):
        self.events = events

    def __call__(self, playbook):
        for event in self.events:
            event(playbook)


# Fakes.


class _CallbackSelector(selectors.SelectSelector):
    def __init__(self, on_select):
        super().__init__()
        self.select = on_select


class VirtualClockLoop(asyncio.SelectorEventLoop):
    """An event loop that stops when it is idle, and whose clock advances only as far as `allow_advance` permits."""

    def __init__(self):
        self._now = self._time_limit = 0.0
        super().__init__(_CallbackSelector(self._on_select))

    def time(self):
        return self._now

    def allow_advance(self, seconds):
        self._time_limit = self._now + seconds

    def _on_select(self, timeout):
        if timeout is not None and self._now + timeout <= self._time_limit:
            self._now += timeout
        elif timeout != 0:
            self._now = max(self._now, self._time_limit)
            self.stop()
        return []


class FakeServer:
    """An upstream transport. It responds by itself, with no output, to the methods in `automatic_results`."""

    def __init__(self, name, outputs):
        self._name, self._outputs = name, outputs
        self._queue = None
        self.events = None  # the UpstreamServer, once it has started this server
        self.automatic_results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": DEFAULT_TOOLS},
        }

    def emit(self, body):
        self.events.on_frame(frames.encode_frame(body))

    def exit(self):
        self.events.on_transport_closed(self, "it exited")

    def set_reading(self, is_reading):
        queue, self._queue = self._queue, None if is_reading else self._queue or FrameQueue(self.events.is_sendable)
        self.events.on_backpressure(not is_reading)
        while is_reading and queue and queue.frames:
            if queue.can_send(queue.frames[0]):
                self._receive(queue.frames[0].data)
            queue.pop_first()

    def send(self, frame):
        (self._queue.append if self._queue else self._receive)(frame)

    def drop_requests(self):
        queue, self._queue = self._queue, None
        return queue.drop_requests() if queue else []

    def set_reading_paused(self, is_paused):
        pass

    async def close(self, grace_period_seconds):
        pass

    def _receive(self, frame):
        body = frames.decode_frame(frame)
        if (result := self.automatic_results.get(body.get("method"))) is not None:
            asyncio.get_running_loop().call_soon(self.emit, build_result(body["id"], result))
        elif body.get("method") != "notifications/initialized":
            self._outputs.append(ToServer(server=self._name, **body))


class FakeClient:
    """A ClientTransport that turns each frame into a ToClient output."""

    def __init__(self, outputs):
        self._outputs = outputs
        self.completed_ids = []  # one element for each response, or cancellation without a response

    def send(self, frame):
        self._outputs.append(ToClient(**frames.decode_frame(frame)))

    def send_response(self, request_id, frame):
        self.completed_ids.append(request_id)
        if frame:
            self.send(frame)

    def _ignore(self, *arguments):
        pass

    on_backpressure = forward_stderr = register_request = save_handshake = _ignore


class FakeDaemon:
    """Pins the first definitions that it sees of each server, and accepts no change to them."""

    def __init__(self, outputs):
        self._outputs = outputs
        self._snapshots = {}
        self.approval_requests = []
        self.context = None

    def send_notification(self, message):
        if isinstance(message, RequestApproval):
            self.approval_requests.append(message.request)
            self._outputs.append(ApprovalRequested(**msgspec.to_builtins(message.request)))
        elif isinstance(message, WithdrawApproval):
            self._outputs.append(ApprovalWithdrawn(**structs.asdict(message)))

    async def call(self, message, result_type):
        if isinstance(message, GetPinnedNames):
            return {server: sorted(item.names) for (server, part), item in self._snapshots.items() if part == "tools"}
        if isinstance(message, ReviewDefinitions):
            snapshot, config = message.snapshot, self.context.config
            if self._snapshots.setdefault((snapshot.server, snapshot.part), snapshot) is snapshot:
                digests = frozenset((*config.pins.get(snapshot.server, ()), snapshot.client_key, *snapshot.digests))
                self.context.apply_config(structs.replace(config, pins=config.pins | {snapshot.server: digests}))
        return None


class FakeHistory:
    """A history writer that turns each entry into a Recorded output. While `is_full` is set, writes fail."""

    def __init__(self, outputs):
        self._outputs = outputs
        self._next_id = 1
        self.batch_sizes = []  # the entry count of each write
        self.is_full = False

    def append(self, entries, is_durable=False):
        if self.is_full:
            raise HistoryError("The disk is full.")
        first_id = self._next_id
        self.batch_sizes.append(len(entries))
        for history_id, fields in entries:
            self._outputs.append(Recorded(history_id=history_id or self._next_id, is_durable=is_durable, **fields))
            self._next_id += 1
        return first_id

    def append_durably(self, entries):
        return self.append(entries, is_durable=True)


class Playbook:
    """One client connection to `server`. Use it as a context manager."""

    def __init__(self, settings=DEFAULT_SETTINGS, server="notes", **config_fields):
        self._config = BridgeConfig(parse_settings(settings), **config_fields)
        self._server = server
        self._errors = []
        self._exit_stack = ExitStack()
        self.outputs = deque()
        self.loop = VirtualClockLoop()
        self.loop.set_exception_handler(lambda _, details: self._errors.append(details))
        self.client = FakeClient(self.outputs)
        self.daemon = FakeDaemon(self.outputs)
        self.history = FakeHistory(self.outputs)
        self.servers = {name: FakeServer(name, self.outputs) for name in self._config.settings.servers}

    def __enter__(self):
        async def open_transport(upstream):
            server = self.servers[upstream._name]
            server.events = upstream
            return server

        self._exit_stack.callback(self.loop.close)
        self._exit_stack.enter_context(mock.patch.object(UpstreamServer, "_open_transport", open_transport))
        self._exit_stack.enter_context(mock.patch.object(HistoryRecorder, "open", lambda _: self.history))
        self._run(Playbook._connect)
        return self

    def __exit__(self, *exception_info):
        with self._exit_stack:
            for task in asyncio.all_tasks(self.loop):
                task.cancel()
            self.loop.run_forever()

    def __rshift__(self, event):
        __tracebackhide__ = True
        self.verify()
        self.deliver(event)
        return self

    def __lshift__(self, expected):
        __tracebackhide__ = True
        assert self.outputs, f"expected {expected}, but there is no output"
        actual = self.outputs.popleft()
        assert type(actual) is type(expected) and is_match(expected.fields, actual.fields), (
            f"expected {expected}, but got {actual}, followed by {list(self.outputs)}"
        )
        return self

    def verify(self):
        __tracebackhide__ = True
        assert not self.outputs, f"unexpected outputs: {list(self.outputs)}"

    def deliver(self, event):
        """Like `>>`, but earlier outputs may remain in `outputs`."""
        self._run(event)
        self._run(lambda _: self.context.recorder.flush())

    def _connect(self):
        self.context = self.daemon.context = BridgeContext(self.daemon)
        self.context.apply_config(self._config)
        client_context = ClientContext("/project", {})
        self.connection = open_connection(self.context, self._server, client_context, LegacySessionState(), self.client)

    def _run(self, event):
        self.loop.call_soon(event, self)
        self.loop.run_forever()
        if self._errors:
            details = self._errors.pop(0)
            raise details.get("exception") or AssertionError(details["message"])
