"""A legacy client's session: one connection whose frames are spread over many HTTP requests."""

import asyncio
import itertools
import os
from typing import Any

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.listeners.connections import open_connection
from doorlatch_bridge.listeners.http.exchange import HttpError, HttpExchange, OutputQueue, format_event
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    CANCELLED,
    LIST_CHANGE_KEYS,
    PROGRESS,
    RESOURCE_UPDATED,
    get_meta,
    is_request,
)
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.request_ids import MAX_OPEN_REQUESTS, RequestId
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.remote.routing_headers import SESSION_HEADER
from doorlatch_core.origin import ClientContext
from doorlatch_core.tool import as_object

JSON_RESPONSE_TIMEOUT_SECONDS = 1  # a single response within this time is sent as JSON
RESUME_TIMEOUT_SECONDS = 5
MIN_RESUMABLE_VERSION = "2025-11-25"  # older clients treat an event without data as an invalid message
MAX_REPLAY_EVENTS, MAX_REPLAY_BYTES = 100, 16 << 20
MAX_BUFFERED_MESSAGES = 1000
IDLE_TIMEOUT_SECONDS, DISCONNECTED_TIMEOUT_SECONDS = 3600, 120
NO_SESSION_MESSAGE = "Session not found. Send initialize again."


class _PostResponse(OutputQueue):
    """The output for one POST. Its last events are retained so that a dropped stream can be resumed."""

    def __init__(self, stream_id: int, requests: list[Message], can_stream: bool) -> None:
        super().__init__()
        self.stream_id = stream_id
        self.can_stream = can_stream
        self.pending_ids: set[RequestId] = set()
        self.progress_tokens = [get_meta(request).get("progressToken") for request in requests]
        self.sent_frames: dict[int, bytes] = {}
        self.reader: HttpExchange | None = None
        self.resume_timer: asyncio.TimerHandle | None = None  # while it has no reader
        self._counter = itertools.count(1)

    def assign_event_id(self, frame: bytes) -> bytes:
        self.sent_frames[position := next(self._counter)] = frame
        while (
            len(self.sent_frames) > MAX_REPLAY_EVENTS
            or sum(map(len, self.sent_frames.values())) - len(frame) > MAX_REPLAY_BYTES
        ):
            del self.sent_frames[next(iter(self.sent_frames))]
        return self.format_id_line(position)

    def format_id_line(self, position: int) -> bytes:
        return b"id: %d-%d\n" % (self.stream_id, position)


class HttpSession:
    """The `ClientTransport` of one `Mcp-Session-Id`, which routes outgoing frames to its open HTTP responses."""

    def __init__(self, context: BridgeContext, server: str | None, client_context: ClientContext) -> None:
        self.id = os.urandom(24).hex()
        self.server = server
        self.handshake = LegacySessionState()
        self.idle_timeout_seconds = IDLE_TIMEOUT_SECONDS
        self._stream_ids = itertools.count()
        self._responses: dict[int, _PostResponse] = {}
        self._pending_requests: dict[Any, _PostResponse] = {}
        self._current_response: _PostResponse | None = None
        self._get_stream = OutputQueue()  # for the GET stream
        self._has_get_reader = False
        self._is_closed = False
        self._accepting_requests = asyncio.Event()
        self._accepting_requests.set()
        self._connection = open_connection(context, server, client_context, self.handshake, self)

    async def handle_post(self, exchange: HttpExchange, frame: bytes) -> None:
        messages = _parse_valid_messages(frame)
        if any(message.body.keys().isdisjoint(("method", "result", "error")) for message in messages):
            raise HttpError(400, "The body must be a request, a notification or an answer.")
        requests = list(filter(is_request, messages))
        if requests:
            await self._accepting_requests.wait()
        if self._is_closed:
            raise HttpError(404, NO_SESSION_MESSAGE)
        response = self._current_response = _PostResponse(
            next(self._stream_ids), requests, exchange.can_accept_events()
        )
        try:
            self._connection.feed([frame])
        finally:
            self._current_response = None
        if not response.pending_ids and not response.has_ended:  # no request was accepted
            await (
                exchange.send_response(400, response.pop_frame())
                if response.pending_frames
                else exchange.send_response(202)
            )
            return
        self._responses[response.stream_id] = response
        await self._write_response(exchange, response, None)

    async def handle_get(self, exchange: HttpExchange) -> None:
        if not exchange.can_accept_events():
            raise HttpError(406, "A GET must accept text/event-stream.")
        stream_id, _, position = exchange.headers.get("last-event-id", "")[:40].partition("-")
        if stream_id.isdecimal() and position.isdecimal():
            if (response := self._responses.get(int(stream_id))) is None:
                raise HttpError(400, "That stream has ended, and cannot be resumed.")
            await self._write_response(exchange, response, int(position))
            return
        # The newest stream replaces the previous one, which may have dropped undetected.
        previous, output = self._get_stream, OutputQueue()
        while previous.pending_frames:
            output.add_frame(previous.pop_frame())
        previous.end()
        self._get_stream, self._has_get_reader, self.idle_timeout_seconds = output, True, IDLE_TIMEOUT_SECONDS
        disconnect_task = create_background_task(exchange.wait_for_disconnect(output.changed.set))
        try:
            await exchange.stream_events(output)
        finally:
            disconnect_task.cancel()
            if self._get_stream is output:  # a live client reconnects immediately
                self._has_get_reader, self.idle_timeout_seconds = False, DISCONNECTED_TIMEOUT_SECONDS

    async def close(self) -> None:
        self._is_closed = True
        self._get_stream.end()
        self._accepting_requests.set()
        await self._connection.handler.close()
        for response in self._responses.values():
            response.end()

    async def _write_response(self, exchange: HttpExchange, response: _PostResponse, resume_after: int | None) -> None:
        if response.reader:
            response.reader.is_disconnected = True
        if response.resume_timer:
            response.resume_timer.cancel()
        response.reader = exchange
        disconnect_task = create_background_task(exchange.wait_for_disconnect(response.changed.set))
        try:
            if resume_after is not None:
                missed = (
                    response.format_id_line(index) + format_event(frame)
                    for index, frame in response.sent_frames.items()
                    if index > resume_after
                )
                await exchange.stream_events(response, b"".join(missed), response.assign_event_id)
                return
            await exchange.wait_for_output(response, JSON_RESPONSE_TIMEOUT_SECONDS if response.can_stream else None)
            if response.has_ended and len(response.pending_frames) == 1:
                if self.handshake.initialize is None:  # `initialize` failed, so there is no session id
                    exchange.response_headers.pop(SESSION_HEADER, None)
                await exchange.send_response(200, response.pop_frame())
            elif not response.can_stream:
                await exchange.send_response(202)
            elif (self.handshake.version or "") >= MIN_RESUMABLE_VERSION:
                await exchange.stream_events(
                    response, response.format_id_line(0) + b"retry: 500\ndata:\n\n", response.assign_event_id
                )
            else:
                await exchange.stream_events(response)
        finally:
            disconnect_task.cancel()
            if response.reader is exchange:
                response.reader = None
                if response.has_ended and not response.pending_frames:
                    del self._responses[response.stream_id]
                else:
                    response.resume_timer = asyncio.get_running_loop().call_later(
                        RESUME_TIMEOUT_SECONDS, self._on_resume_timeout, response
                    )

    def _on_resume_timeout(self, response: _PostResponse) -> None:
        """Cancel the requests of `response`, so that no call is approved and run without a client for its result."""
        del self._responses[response.stream_id]
        self._connection.feed(
            [
                frames.encode_frame(frames.build_notification(CANCELLED, {"requestId": request_id}))
                for request_id in response.pending_ids
            ]
        )

    # ClientTransport

    def register_request(self, request_id: RequestId) -> None:
        if self._current_response:
            self._current_response.pending_ids.add(request_id)
            self._pending_requests[request_id] = self._current_response

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        response = self._pending_requests.pop(request_id)
        response.pending_ids.discard(request_id)
        if frame:
            response.add_frame(frame)
        if not response.pending_ids:
            response.end()

    def send(self, frame: bytes) -> None:
        method = frames.parse_envelope(frame).method
        if method is None:  # an error response to the frame of the current POST
            if self._current_response:
                self._current_response.add_frame(frame)
            return
        responses = [response for response in self._pending_requests.values() if response.can_stream]
        if method == PROGRESS:
            token = as_object(frames.decode_frame(frame).get("params")).get("progressToken")
            responses = [response for response in responses if token in response.progress_tokens]
        elif method in (*LIST_CHANGE_KEYS, RESOURCE_UPDATED) and self._has_get_reader:
            responses = []
        # A server request or log message names no client request, so any open stream will do.
        if response := next(
            (candidate for candidate in reversed(responses) if candidate.reader or method == PROGRESS), None
        ):
            response.add_frame(frame)
        elif self._has_get_reader or len(self._get_stream.pending_frames) < MAX_BUFFERED_MESSAGES:
            self._get_stream.add_frame(frame)

    def on_backpressure(self, is_congested: bool) -> None:
        (self._accepting_requests.clear if is_congested else self._accepting_requests.set)()

    def forward_stderr(self, server: str, text: str) -> None:
        """HTTP has no channel for stderr, so `text` goes to the server's log only."""

    def save_handshake(self, handshake: LegacySessionState) -> None:
        pass


def _parse_valid_messages(frame: bytes) -> list[Message]:
    """Return an empty list if `frame` is invalid. The connection then rejects it with the reason."""
    try:
        elements = frames.split_batch(frame) if frame.lstrip()[:1] == b"[" else [frame]
        return [frames.parse_message(element) for element in elements[:MAX_OPEN_REQUESTS]]
    except ValueError, RecursionError:
        return []
