"""Multiplex requests onto one connection, rewriting each request's id and progress token."""

import asyncio
from collections.abc import Callable

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    CANCELLED,
    LISTEN,
    LOG,
    LOG_LEVEL_KEY,
    LOG_LEVELS,
    PROGRESS,
    SUBSCRIPTION_ID_KEY,
    get_meta,
)
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.pending_requests import PendingRequests
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.protocol.versions import COMPLETE
from doorlatch_bridge.relay.call import CallState
from doorlatch_bridge.relay.downstream import ClientTransport, DownstreamConnection
from doorlatch_bridge.relay.relay import Relay
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.tool import Json, as_object

MAX_BACKLOG_BYTES = 128 << 20
ResponseFuture = asyncio.Future[bytes]  # the response frame, with the internal id


class RequestContext:
    """The original request and its sender, which receives notifications under its original id and progress token."""

    def __init__(self, message: Message, send: Callable[[bytes], None]) -> None:
        self.message = message
        self.send = send

    @property
    def progress_token(self) -> object:
        return get_meta(self.message).get("progressToken")

    @property
    def log_level(self) -> object:
        return get_meta(self.message).get(LOG_LEVEL_KEY)


class RequestMultiplexer:
    """A `ClientTransport` that lets many requesters share one connection."""

    def __init__(
        self,
        connection_factory: Callable[[LegacySessionState, ClientTransport], DownstreamConnection],
        on_message: Callable[[Message], None],
        on_stderr: Callable[[str, str], None] | None = None,
    ) -> None:
        """`on_message` receives each message that belongs to no pending request."""
        self._on_message = on_message
        self._on_stderr = on_stderr
        self._loop = asyncio.get_running_loop()
        self._requests = PendingRequests[bytes, RequestContext | None]()
        self._batch: list[bytes] = []
        self._backlog_bytes: int | None = None  # bytes sent since the server stopped reading
        self._connection = connection_factory(LegacySessionState(), self)
        self.handler = self._connection.handler

    def send_request(
        self, frame: bytes, request_context: RequestContext | None = None, new_params: Json | None = None
    ) -> ResponseFuture:
        """Cancelling the returned future cancels the request.

        Requests of one event loop iteration are recorded in one batch.
        """
        if self._backlog_bytes is not None:
            if self._backlog_bytes > MAX_BACKLOG_BYTES:
                raise DoorlatchError("Not done: the server has stopped taking requests. Try again later.")
            self._backlog_bytes += len(frame)
        internal_id, response = self._requests.add(request_context)
        params = NestedPatch(new_params or {})
        if request_context and request_context.progress_token is not None:
            params["_meta"] = NestedPatch(params.get("_meta", {}), progressToken=internal_id)
        if not self._batch:
            self._loop.call_soon(self.flush)
        self._batch.append(
            patch_frame(frame, id=internal_id, params=params) if params else patch_frame(frame, id=internal_id)
        )
        response.add_done_callback(lambda _: self._cancel_if_pending(internal_id))
        return response

    def is_awaiting_approval(self, request_context: RequestContext) -> bool:
        """Whether the call of `request_context` awaits approval, and so has not been sent to the server."""
        calls = self.handler.calls.by_id.items() if isinstance(self.handler, Relay) else ()
        return any(
            call.state is CallState.AWAITING_APPROVAL and self._get_request_context(internal_id) is request_context
            for internal_id, call in calls
        )

    def send_upstream(self, frame: bytes) -> None:
        self._batch.append(frame)
        self.flush()

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            self._connection.feed(batch)

    async def close(self, is_graceful: bool = False) -> None:
        self.flush()
        await (self.handler.finish() if is_graceful else self.handler.close())

    # ClientTransport

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        if frame:
            self._requests.resolve(request_id, frame)
            self._requests.remove(request_id)

    def send(self, frame: bytes) -> None:
        body = frames.decode_frame(frame)
        message = Message(frame, body | {"params": as_object(body.get("params"))})
        if message.method is None:  # an error response to an invalid frame
            self.send_response(message.id, frame)
        elif message.method == PROGRESS:
            if (
                request_context := self._get_request_context(message.params.get("progressToken"))
            ) and request_context.progress_token is not None:
                request_context.send(
                    patch_frame(frame, params=NestedPatch(progressToken=request_context.progress_token))
                )
        elif request_context := self._get_subscriber(get_meta(message).get(SUBSCRIPTION_ID_KEY)):
            request_context.send(
                patch_frame(
                    frame, params=NestedPatch(_meta=NestedPatch({SUBSCRIPTION_ID_KEY: request_context.message.id}))
                )
            )
        elif message.method == LOG and (request_contexts := self._list_log_subscribers()):
            _forward_log_message(message, request_contexts)
        elif message.method == CANCELLED and self._get_subscriber(ended_id := message.params.get("requestId", "")):
            self.send_upstream(frame)
            self.send_response(
                ended_id,
                frames.build_result_frame(ended_id, COMPLETE | {"_meta": {SUBSCRIPTION_ID_KEY: ended_id}}),
            )
        else:
            self._on_message(message)

    def forward_stderr(self, server: str, text: str) -> None:
        if self._on_stderr:
            self._on_stderr(server, text)

    def on_backpressure(self, is_congested: bool) -> None:
        """Pausing one requester would pause all, so the backlog is limited to `MAX_BACKLOG_BYTES` instead."""
        self._backlog_bytes = (self._backlog_bytes or 0) if is_congested else None

    def register_request(self, request_id: RequestId) -> None:
        pass

    def save_handshake(self, handshake: LegacySessionState) -> None:
        pass

    def _cancel_if_pending(self, internal_id: RequestId) -> None:
        if self._requests.remove(internal_id):
            self.send_upstream(frames.encode_frame(frames.build_notification(CANCELLED, {"requestId": internal_id})))

    def _get_request_context(self, internal_id: object) -> RequestContext | None:
        request = self._requests.get(internal_id)
        return request.context if request else None

    def _get_subscriber(self, internal_id: object) -> RequestContext | None:
        request_context = self._get_request_context(internal_id)
        return request_context if request_context and request_context.message.method == LISTEN else None

    def _list_log_subscribers(self) -> list[RequestContext]:
        return [
            request_context
            for _, request_context in self._requests.by_id.values()
            if request_context and request_context.log_level in LOG_LEVELS
        ]


def _forward_log_message(message: Message, request_contexts: list[RequestContext]) -> None:
    """A log message names no request, so it is forwarded only if all `request_contexts` have the same sender."""
    requested_levels = LOG_LEVELS[
        min(LOG_LEVELS.index(request_context.log_level) for request_context in request_contexts) :
    ]
    if (
        message.params.get("level") in requested_levels
        and len({request_context.send for request_context in request_contexts}) == 1
    ):
        request_contexts[0].send(message.frame)
