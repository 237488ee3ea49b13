"""The client side of a connection: validates every frame, and sends exactly one response for each request."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import FrameError, Message, OversizedFrame
from doorlatch_bridge.protocol.handshake import REPLAYED_METHODS, LegacySessionState
from doorlatch_bridge.protocol.request_ids import MAX_OPEN_REQUESTS, RequestId, encode_id, identify_frame
from doorlatch_core.tool import as_object

BATCH_VERSION = "2025-03-26"  # the only revision that has batches
MAX_ID_LENGTH = 200


class Downstream(Protocol):
    """The destination of a relay's frames: a client, or the merged server."""

    def send(self, frame: bytes) -> None:
        """Send a notification or a request to the client."""

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        """Send the only response to `request_id`. `frame` is None if the request was cancelled."""

    def on_backpressure(self, is_congested: bool) -> None:
        """Stop or resume reading from the client."""

    def forward_stderr(self, server: str, text: str) -> None:
        """Pass redacted `text` from the stderr of `server` to the app's log."""


class ClientTransport(Downstream, Protocol):
    """A listener's connection to the client, which also tracks open requests and the handshake."""

    def register_request(self, request_id: RequestId) -> None:
        """Register `request_id` as awaiting a response."""

    def save_handshake(self, handshake: LegacySessionState) -> None:
        """Store `handshake` so that a restarted bridge can replay it."""


class MessageHandler(Protocol):
    """Consumes a client's validated messages: a relay, or the merged server."""

    def receive(self, messages: list[Message]) -> None: ...

    def set_reading_paused(self, is_paused: bool) -> None:
        """Pause or resume reading from the server, according to the client's backpressure."""

    async def finish(self) -> None:
        """Deliver the messages already received, then close. The client has sent EOF."""

    async def close(self) -> None: ...


class _Batch:
    def __init__(self) -> None:
        self.ids: list[RequestId] = []
        self.responses: list[bytes] = []
        self.pending_count = 0


class DownstreamConnection:
    """Validates a client's frames, unpacks batches and tracks the requests that await a response."""

    handler: MessageHandler

    def __init__(
        self, transport: ClientTransport, handshake: LegacySessionState, on_invalid_call: Callable[[str], None]
    ) -> None:
        self._transport = transport
        self._on_invalid_call = on_invalid_call
        self._handshake = handshake
        self._pending_requests: dict[RequestId, Message | None] = {}  # the message, if the handshake must remember it
        self._batches: dict[RequestId, _Batch] = {}
        self.send = transport.send
        self.on_backpressure = transport.on_backpressure

    def feed(self, received: Iterable[bytes | OversizedFrame]) -> None:
        messages: list[Message] = []
        for frame in received:
            if isinstance(frame, OversizedFrame):
                self._reject_frame(frame.edges, "it is larger than 64 MiB", messages)
            elif frame.startswith(b"{"):
                self._parse_frame(frame, messages)
            elif frame.lstrip().startswith(b"["):
                self._parse_batch(frame, messages)
            elif not frame.isspace():
                self._parse_frame(frame, messages)
        self.handler.receive(messages)

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        if request_id not in self._pending_requests:
            return
        request = self._pending_requests.pop(request_id)
        if request and frame and "result" in (body := frames.decode_frame(frame)):
            self._handshake.record_request(request.method or "", request.params, as_object(body["result"]))
            self._transport.save_handshake(self._handshake)
        if self._batches and request_id in self._batches:
            self._add_batch_response(self._batches.pop(request_id), frame)
        else:
            self._transport.send_response(request_id, frame)

    def forward_stderr(self, server: str, text: str) -> None:
        self._transport.forward_stderr(server, text)

    def _parse_frame(self, frame: bytes, messages: list[Message]) -> None:
        try:
            message = frames.parse_message(frame)
            if message.method is not None:
                self._register_request(message, message.method)
        except FrameError as error:
            self._reject_frame(frame, str(error), messages)
        else:
            messages.append(message)

    def _register_request(self, message: Message, method: str) -> None:
        request_id = message.id
        if method != "tools/call":
            if method.partition("\0")[0].strip().casefold() == "tools/call":
                raise FrameError("its method could be mistaken for tools/call")
            if "id" not in message.body and method.startswith("notifications/"):
                return
        is_small_integer = type(request_id) is int and 0 <= request_id < 1 << 63  # the common case needs no encoding
        if not is_small_integer and not _is_valid_id(request_id):
            raise FrameError(f"a request needs an id: a whole number, or text of up to {MAX_ID_LENGTH} characters")
        if request_id in self._pending_requests:
            raise FrameError("its id is that of a request that is still open")
        if len(self._pending_requests) >= MAX_OPEN_REQUESTS:
            raise FrameError(f"{MAX_OPEN_REQUESTS:,} requests are already open")
        self._pending_requests[request_id] = message if method in REPLAYED_METHODS else None
        self._transport.register_request(request_id)

    def _reject_frame(self, frame: bytes, reason: str, messages: list[Message]) -> None:
        request_id, is_request = identify_frame(frame)
        text = f"Doorlatch did not pass this message on: {reason}. Nothing was done."
        if request_id is not None and not is_request:  # a response, which the server is waiting for
            messages.append(frames.parse_message(frames.build_error_frame(request_id, frames.INVALID_REQUEST, text)))
            return
        if b"tools/call" in frame:
            self._on_invalid_call(reason)
        code = frames.INVALID_REQUEST if is_request else frames.PARSE_ERROR
        self._transport.send(
            frames.build_error_frame(None if request_id in self._pending_requests else request_id, code, text)
        )

    def _parse_batch(self, frame: bytes, messages: list[Message]) -> None:
        try:
            elements = frames.split_batch(frame)
        except ValueError, RecursionError:
            elements = []
        if not 0 < len(elements) <= MAX_OPEN_REQUESTS:
            self._reject_frame(b"", "it is not a batch that can be understood", messages)
            return
        batch, first_index = _Batch(), len(messages)
        for element in elements:
            if self._handshake.version == BATCH_VERSION:
                self._parse_frame(element, messages)
            else:
                self._reject_frame(element, "this protocol version has no batches", messages)
        for message in messages[first_index:]:
            if message.method is not None and message.id is not None:
                self._batches[message.id] = batch
                batch.ids.append(message.id)
                batch.pending_count += 1

    def _add_batch_response(self, batch: _Batch, frame: bytes | None) -> None:
        batch.pending_count -= 1
        if frame:
            batch.responses.append(frame.rstrip())
        if not batch.pending_count:
            self._transport.send_response(
                batch.ids[0], b"[%s]\n" % b",".join(batch.responses) if batch.responses else None
            )
            for request_id in batch.ids[1:]:
                self._transport.send_response(request_id, None)


def _is_valid_id(request_id: Any) -> bool:
    return type(request_id) in (int, str) and len(encode_id(request_id)) <= MAX_ID_LENGTH + len('""')
