"""One connection's upstream server, started on first use and restarted with back-off after it dies."""

import asyncio
from contextlib import suppress
from typing import Protocol

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import ServerState, UnlockKeys
from doorlatch_bridge.protocol import frames, stray_output
from doorlatch_bridge.protocol.constants import INITIALIZED
from doorlatch_bridge.protocol.frames import Envelope, Message, OversizedFrame
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.nesting import check_server_depth
from doorlatch_bridge.protocol.pending_requests import InternalRequests, Precondition, ServerError
from doorlatch_bridge.protocol.request_ids import RequestId, identify_frame
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.backoff import RestartBackOff
from doorlatch_bridge.upstream.blocked_stub import BlockedServerStub
from doorlatch_bridge.upstream.frame_queue import FrameQueue
from doorlatch_bridge.upstream.launch import build_launch_spec, expand_settings
from doorlatch_bridge.upstream.launch_authorization import authorize_launch
from doorlatch_bridge.upstream.process import ProcessTransport
from doorlatch_bridge.upstream.stderr import StderrForwarder
from doorlatch_bridge.upstream.transport import UpstreamTransport
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import ServerHandle
from doorlatch_core.settings.placeholders import get_launch_identity, list_placeholder_names
from doorlatch_core.tool import Json

INTERNAL_REQUEST_TIMEOUT_SECONDS = 120  # a first start may download the server


class UpstreamListener(Protocol):
    """The callbacks through which an `UpstreamServer` reports to its relay."""

    def on_server_message(self, frame: bytes, envelope: Envelope) -> None: ...

    def on_response_lost(self, request_id: RequestId | None, reason: str, was_delivered: bool = True) -> None:
        """The response to `request_id` cannot be relayed. If that is None, it may have been any pending request's."""

    def on_disconnect(self, reason: str, was_delivered: bool) -> None:
        """No pending request will get a response. If `was_delivered` is False, none of them was sent."""

    def on_backpressure(self, is_congested: bool) -> None: ...

    def on_stderr(self, text: str) -> None:
        """`text` is already redacted."""

    async def recheck_call(self, call: Message, is_internal: bool) -> None: ...

    def is_sendable(self, request_id: RequestId) -> bool:
        """Apply the current policy. If False, the request has been answered and recorded."""


class UpstreamServer:
    """Owns one server's transport: starts it, queues frames meanwhile, and validates and redacts its output."""

    def __init__(
        self,
        context: BridgeContext,
        name: str,
        client_context: ClientContext,
        handshake: LegacySessionState,
        listener: UpstreamListener,
    ) -> None:
        self._context = context
        self._name = name
        self._client_context = client_context
        self._server_handle = ServerHandle(name, client_context)
        self._handshake = handshake
        self._listener = listener
        self._transport: UpstreamTransport | None = None
        self._start_task: asyncio.Task[None] | None = None
        self._queue = FrameQueue(self.is_sendable)
        self._internal_requests = InternalRequests(name)
        self._back_off = RestartBackOff()
        self._identity: object = None
        self._close_tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False
        self.initialize_result: Json = {}  # of the last replayed `initialize`

    @property
    def is_running(self) -> bool:
        return bool(self._transport or self._start_task)

    def send(self, frame: bytes) -> None:
        if self._transport and not self._start_task:
            self._transport.send(frame)
        elif not self._is_closed:
            self._queue.append(frame)
            self._start_task = self._start_task or create_background_task(self._start())

    def send_now(self, frame: bytes) -> None:
        """Send ahead of the queue, since a server may be waiting for this in order to finish starting."""
        if self._transport:
            self._transport.send(frame)

    async def wait_for_startup(self) -> None:
        if self._start_task:
            await asyncio.wait([self._start_task])

    async def request(
        self,
        method: str,
        params: Json,
        timeout_seconds: float = INTERNAL_REQUEST_TIMEOUT_SECONDS,
        precondition: Precondition | None = None,
    ) -> Json:
        """Send an internal request, which the client does not see.

        `precondition` is called now, and again before sending if the request has waited.
        """
        if self._is_closed:
            raise DoorlatchError(f"The connection to the server {self._name} was closed.")
        send = self.send_now if asyncio.current_task() is self._start_task else self.send
        return await self._internal_requests.send_request(send, method, params, timeout_seconds, precondition)

    def set_reading_paused(self, is_paused: bool) -> None:
        if self._transport:
            self._transport.set_reading_paused(is_paused)

    def reconfigure(self) -> None:
        """Stop the server if its command or secrets no longer match the settings."""
        self._back_off.failure_count = 0
        if self._transport and self._identity != self._get_desired_identity():
            self._stop("it was restarted because its settings changed")

    async def close(self, grace_period_seconds: float) -> None:
        self._is_closed = True
        reason = f"The connection to the server {self._name} was closed."
        if self._transport is None:
            await self.wait_for_startup()
        if transport := self._transport:
            self._context.daemon.send_notification(ServerState(self._name, "stopped"))
            await transport.close(grace_period_seconds)
            self._fail_unsent_requests(reason)
        self._transport = None
        self._fail_pending_requests(reason, was_delivered=True)
        await asyncio.gather(*self._close_tasks)

    # TransportEvents

    def on_frame(self, frame: bytes | OversizedFrame) -> None:
        if isinstance(frame, OversizedFrame):
            self._on_unreadable_frame(frame.edges, "it is larger than 64 MiB")
            return
        try:
            envelope = frames.parse_envelope(frame)
            check_server_depth(frame)
            if self._context.get_redactor(self._name).may_contain_secret(frame):
                frame = self._redact_frame(frame)
        except RecursionError:
            self._on_unreadable_frame(frame, "it is nested too deeply")
            return
        except ValueError:
            self._on_stray_output(frame)
            return
        is_response = envelope.result is not None or envelope.error is not None
        if envelope.jsonrpc is None and envelope.id is not None and envelope.result is not None:
            self._on_unreadable_frame(frame, "it is not a valid message")  # a client would drop it, and wait for ever
        elif envelope.jsonrpc is None or is_response == (envelope.method is not None):
            self._on_stray_output(frame)
        elif is_response and envelope.id in self._internal_requests.pending:
            self._internal_requests.on_response(envelope.id, frame)
        else:
            if is_response:
                self._back_off.failure_count = 0
            self._listener.on_server_message(frame, envelope)

    def is_sendable(self, request_id: RequestId) -> bool:
        if self._internal_requests.is_internal_id(request_id):
            return self._internal_requests.is_sendable(request_id)
        return self._listener.is_sendable(request_id)

    def on_backpressure(self, is_congested: bool) -> None:
        self._listener.on_backpressure(is_congested)

    def on_request_failed(self, request_id: RequestId, reason: str, was_delivered: bool) -> None:
        if request_id in self._internal_requests.pending:
            self._internal_requests.fail(request_id, reason)
        else:
            self._listener.on_response_lost(request_id, reason, was_delivered)

    async def recheck_call(self, call: Message) -> None:
        await self._listener.recheck_call(call, call.id in self._internal_requests.pending)

    def on_transport_closed(self, transport: UpstreamTransport, reason: str) -> None:
        if transport is self._transport:
            self._back_off.record_failure(cause := f"The server {self._name} stopped: {reason}.")
            self._context.daemon.send_notification(ServerState(self._name, "failed", cause))
            self._stop(reason)

    async def _start(self) -> None:
        try:
            await self._back_off.wait()
            if self._context.config.is_unverified and list_placeholder_names(
                self._context.get_server_settings(self._name), "secret"
            ):
                await self._context.daemon.call(UnlockKeys(), type(None))
            await authorize_launch(self._context, self._name, self._client_context)
            self._identity = self._get_desired_identity()
            self._transport = transport = await self._open_transport()
            if self._identity != self._get_desired_identity():
                raise DoorlatchError(f"The settings of the server {self._name} changed as it started. Try again.")
            if self._handshake.initialize is not None:
                self.initialize_result = await self.request("initialize", self._handshake.initialize)
                transport.send(frames.encode_frame(frames.build_notification(INITIALIZED)))
                for method, params in self._handshake.list_replay_requests():
                    with suppress(ServerError):
                        await self.request(method, params)
            if self._transport is not transport:  # it stopped just after its last answer
                raise DoorlatchError(self._back_off.last_cause or f"The server {self._name} stopped as it started.")
        except DoorlatchError as error:
            self._discard_transport()
            self._start_task = None
            self._fail_pending_requests(
                self._context.get_redactor(self._name).redact_text(str(error)), was_delivered=False
            )
            return
        self._start_task = None
        while self._queue.frames:
            if self._queue.can_send(self._queue.frames[0]):
                transport.send(self._queue.frames[0].data)
            self._queue.pop_first()
        self._context.daemon.send_notification(ServerState(self._name, "running"))

    async def _open_transport(self) -> UpstreamTransport:
        context = self._context
        server = context.get_server_settings(self._name)
        if context.engine.is_server_forbidden(self._server_handle):
            return BlockedServerStub(self)
        try:
            expanded = expand_settings(server, self._client_context, context.config)
            if expanded.url:
                from doorlatch_bridge.upstream.remote.transport import open_remote_transport

                return await open_remote_transport(context, self._name, expanded, self)
            stderr = StderrForwarder(context, self._name, self._listener.on_stderr)
            transport = ProcessTransport(
                context, build_launch_spec(server, expanded, self._client_context), self, stderr
            )
            await transport.connect()
        except DoorlatchError as error:
            reason = context.get_redactor(self._name).redact_text(
                f"The server {self._name} could not be started. {error}"
            )
            context.daemon.send_notification(ServerState(self._name, "failed", reason))
            raise DoorlatchError(reason) from error
        return transport

    def _get_desired_identity(self) -> object:
        if self._context.engine.is_server_forbidden(self._server_handle):
            return BlockedServerStub
        with suppress(DoorlatchError):
            return get_launch_identity(
                expand_settings(
                    self._context.get_server_settings(self._name), self._client_context, self._context.config
                )
            )
        return None

    def _stop(self, reason: str) -> None:
        message = f"The server {self._name} stopped: {reason}. Its log is in Doorlatch's window, under Servers."
        self._fail_unsent_requests(message)
        self._discard_transport()
        if self._start_task:
            self._internal_requests.fail_all(message)  # which ends the start
        else:
            self._fail_pending_requests(message, was_delivered=True)

    def _fail_unsent_requests(self, reason: str) -> None:
        """Must precede failing all open requests: the listener applies no policy to a request that it has answered."""
        for request_id in self._transport.drop_requests() if self._transport else ():
            self.on_request_failed(request_id, reason, was_delivered=False)

    def _discard_transport(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.set_reading_paused(True)
            self._close_tasks.add(task := create_background_task(transport.close(0)))
            task.add_done_callback(self._close_tasks.discard)
            self._listener.on_backpressure(False)

    def _fail_pending_requests(self, reason: str, was_delivered: bool) -> None:
        self._queue = FrameQueue(self.is_sendable)
        self._internal_requests.fail_all(reason)
        self._listener.on_disconnect(reason, was_delivered)

    def _redact_frame(self, frame: bytes) -> bytes:
        body = frames.decode_frame(frame)
        redacted = self._context.get_redactor(self._name).redact_message(body)
        return frame if redacted == body else frames.encode_frame(redacted)

    def _on_stray_output(self, frame: bytes) -> None:
        if embedded_frames := stray_output.extract_messages(frame):
            for message in embedded_frames:
                self.on_frame(message)
        elif stray_output.is_broken_message(frame) and identify_frame(frame)[0] is not None:
            self._on_unreadable_frame(frame, "it is not a valid message")
        elif frame.strip() and not self._context.config.redaction_error:
            # Redacted now, since a secret may be replaced or deleted before the log is read.
            text = self._context.get_redactor(self._name).redact_text(frame.decode(errors="replace"))
            self._context.server_logs[self._name].add(text.encode())

    def _on_unreadable_frame(self, frame: bytes, reason: str) -> None:
        request_id, is_request = identify_frame(frame)
        self._context.server_logs[self._name].add(f"Doorlatch dropped a message from this server: {reason}.\n".encode())
        message = (
            f"Doorlatch could not pass on the answer of the server {self._name}: {reason}. Ask for less at a time."
        )
        if is_request:
            if request_id is not None:
                self.send_now(frames.build_error_frame(request_id, frames.INVALID_REQUEST, f"Not delivered: {reason}."))
        elif request_id in self._internal_requests.pending:
            self._internal_requests.fail(request_id, message)
        elif frame.lstrip().startswith(b"{"):
            if request_id is None:
                for queued_id in self._queue.drop_requests():
                    self.on_request_failed(queued_id, message, was_delivered=False)
                self._fail_unsent_requests(message)
            self._listener.on_response_lost(request_id, message)
