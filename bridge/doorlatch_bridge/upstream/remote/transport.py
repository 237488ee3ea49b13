"""The `UpstreamTransport` for a remote server: message ordering, cancellation and failure reporting."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import CANCELLED, INITIALIZED, LISTEN, is_modern, is_request
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.remote.endpoint import (
    CONTROL_TIMEOUT_SECONDS,
    NoResponseError,
    RemoteEndpoint,
    RemoteTransportEvents,
)
from doorlatch_bridge.upstream.remote.negotiation import TransportNegotiator
from doorlatch_bridge.upstream.remote.streamable import SessionRenewedError, StreamableHttpClient
from doorlatch_bridge.upstream.transport import UpstreamTransport
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.settings.model import ServerSettings

MAX_PARALLEL_REQUESTS = 100
MAX_PENDING_BYTES = 256 << 20
# A legacy server may still say how a cancelled call ended.
LATE_RESPONSE_TIMEOUT_SECONDS = 30


async def open_remote_transport(
    context: BridgeContext, name: str, expanded: ServerSettings, events: RemoteTransportEvents
) -> UpstreamTransport:
    return RemoteTransport(RemoteEndpoint(context, name, expanded, events), expanded.transport, events)


class _RevokedError(Exception):
    """The request was cancelled or is no longer permitted, and needs no response from the transport."""


class _OutgoingMessage:
    task: asyncio.Task[None]

    def __init__(self, message: Message, renewal_count: int) -> None:
        self.message = message
        self.renewal_count = renewal_count
        self.has_started = False  # the server may have received it
        self.is_revoked = False  # no further attempt may be sent


class RemoteTransport:
    """Sends each frame to a remote server in a task of its own."""

    def __init__(self, endpoint: RemoteEndpoint, transport_name: str | None, events: RemoteTransportEvents) -> None:
        self._endpoint = endpoint
        self._events = events
        self._streamable = StreamableHttpClient(endpoint)
        self._negotiator = TransportNegotiator(
            endpoint,
            self._streamable,
            transport_name == "sse",
            on_sse_end=lambda reason: events.on_transport_closed(self, reason),
        )
        self._outgoing_messages: set[_OutgoingMessage] = set()
        self._requests: dict[object, _OutgoingMessage] = {}
        self._handshake_task: asyncio.Task[None] | None = None
        self._request_semaphore = asyncio.Semaphore(MAX_PARALLEL_REQUESTS)
        self._pending_bytes = 0
        self._is_closed = False

    def send(self, frame: bytes) -> None:
        outgoing = _OutgoingMessage(
            message := Message(frame, frames.decode_frame(frame)), self._streamable.renewal_count
        )
        if self._is_closed or (message.method == CANCELLED and not self._cancel_request(message)):
            return
        # Separate POSTs may overtake each other, and nothing but a response may overtake the handshake.
        outgoing.task = create_background_task(
            self._send_message(outgoing, self._handshake_task if message.method else None)
        )
        outgoing.task.add_done_callback(lambda _: self._on_send_done(outgoing))
        if message.method in ("initialize", INITIALIZED):
            self._handshake_task = outgoing.task
        if is_request(message):
            self._requests[message.id] = outgoing
        self._outgoing_messages.add(outgoing)
        self._add_pending_bytes(len(frame))

    def drop_requests(self) -> list[RequestId]:
        unsent_ids = []
        for outgoing in self._requests.values():
            if not (outgoing.has_started or outgoing.is_revoked or outgoing.message.method == LISTEN):
                unsent_ids.append(outgoing.message.id)
            outgoing.is_revoked = True
        return unsent_ids

    def set_reading_paused(self, is_paused: bool) -> None:
        (self._endpoint.reading_allowed.clear if is_paused else self._endpoint.reading_allowed.set)()

    async def close(self, grace_period_seconds: float) -> None:
        self._is_closed = True
        if active_tasks := [outgoing.task for outgoing in self._outgoing_messages if outgoing.message.method != LISTEN]:
            await asyncio.wait(active_tasks, timeout=grace_period_seconds)
        if cancelled_tasks := [outgoing.task for outgoing in self._outgoing_messages if outgoing.task.cancel()]:
            await asyncio.wait(cancelled_tasks)
        await self._negotiator.close()
        await self._endpoint.close()

    def _cancel_request(self, notification: Message) -> bool:
        """Return whether `notification` must be sent. For a modern server, closing the stream is the cancellation."""
        request_id = notification.params.get("requestId")
        outgoing = self._requests.get(request_id) if isinstance(request_id, int | str) else None
        if outgoing is None:
            return self._negotiator.uses_sse
        outgoing.is_revoked = True
        if not outgoing.has_started or (is_modern(outgoing.message) and not self._negotiator.uses_sse):
            outgoing.task.cancel()
            return False
        asyncio.get_running_loop().call_later(LATE_RESPONSE_TIMEOUT_SECONDS, outgoing.task.cancel)
        return True

    async def _send_message(self, outgoing: _OutgoingMessage, preceding_task: asyncio.Task[None] | None) -> None:
        message = outgoing.message
        try:
            if preceding_task and not preceding_task.done():
                await asyncio.wait([preceding_task])
            try:
                await self._post_with_limit(outgoing)
            except SessionRenewedError:
                await self._recheck_call(outgoing)
                await self._post_with_limit(outgoing)
            return
        except _RevokedError:
            return
        except NoResponseError as error:
            failure = error
        except TimeoutError:
            failure = self._endpoint.build_error("It did not take a message in time.", was_delivered=True)
        except Exception as error:
            logging.getLogger(__name__).error("A message to a remote server failed: %s", type(error).__name__)
            failure = self._endpoint.build_error("Doorlatch could not understand what it sent.", was_delivered=True)
        self._endpoint.log_error(failure, is_fatal=message.method in ("initialize", "tools/list"))
        if self._is_pending(outgoing):
            self._events.on_request_failed(message.id, str(failure), failure.was_delivered)

    async def _post_with_limit(self, outgoing: _OutgoingMessage) -> None:
        async with self._get_limit(outgoing.message):
            await self._negotiator.post(
                outgoing.message, outgoing.renewal_count, partial(self._on_before_send, outgoing)
            )

    def _on_before_send(self, outgoing: _OutgoingMessage) -> None:
        message = outgoing.message
        if outgoing.is_revoked or (is_request(message) and not self._events.is_sendable(message.id)):
            outgoing.is_revoked = True
            raise _RevokedError
        outgoing.has_started = True

    async def _recheck_call(self, outgoing: _OutgoingMessage) -> None:
        """Called without the semaphore, because the `tools/list` that it triggers needs it too."""
        outgoing.has_started, outgoing.renewal_count = False, self._streamable.renewal_count
        try:
            await self._events.recheck_call(outgoing.message)
        except DoorlatchError as error:
            raise NoResponseError(str(error), was_delivered=False) from error

    def _get_limit(self, message: Message) -> AbstractAsyncContextManager[object]:
        if not is_request(message):
            return asyncio.timeout(CONTROL_TIMEOUT_SECONDS)
        return nullcontext() if message.method == LISTEN else self._request_semaphore

    def _is_pending(self, outgoing: _OutgoingMessage) -> bool:
        """Once a request is answered or cancelled, the client may give its id to another."""
        return is_request(outgoing.message) and self._requests.get(outgoing.message.id) is outgoing

    def _on_send_done(self, outgoing: _OutgoingMessage) -> None:
        self._outgoing_messages.discard(outgoing)
        if self._is_pending(outgoing):
            del self._requests[outgoing.message.id]
        self._add_pending_bytes(-len(outgoing.message.frame))

    def _add_pending_bytes(self, byte_count: int) -> None:
        was_congested = self._pending_bytes > MAX_PENDING_BYTES
        self._pending_bytes += byte_count
        if was_congested != (self._pending_bytes > MAX_PENDING_BYTES):
            self._events.on_backpressure(not was_congested)
