"""One HTTP request and its response, over ASGI."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.request_ids import RequestId

AsgiEvent = Mapping[str, Any]
KEEP_ALIVE_SECONDS = 15
# A client with this many unread bytes is treated as disconnected.
MAX_UNREAD_BYTES = 192 << 20


class HttpError(Exception):
    """An HTTP error response whose body is a JSON-RPC error."""

    def __init__(
        self, status: int, reason: str, code: int = frames.INVALID_REQUEST, request_id: RequestId | None = None
    ) -> None:
        self.status = status
        self.body = frames.build_error_frame(request_id, code, reason)


class OutputQueue:
    """The frames that wait to be written to one HTTP response."""

    def __init__(self) -> None:
        self.pending_frames: deque[bytes] = deque()
        self.changed = asyncio.Event()
        self.has_ended = False
        self._byte_count = 0

    def add_frame(self, frame: bytes) -> None:
        if self._byte_count > MAX_UNREAD_BYTES:
            self.end()
        elif not self.has_ended:
            self._byte_count += len(frame)
            self.pending_frames.append(frame)
            self.changed.set()

    def pop_frame(self) -> bytes:
        self._byte_count -= len(frame := self.pending_frames.popleft())
        return frame

    def end(self) -> None:
        self.has_ended = True
        self.changed.set()


class HttpExchange:
    """Reads one ASGI request and writes its response, as one body or as an event stream."""

    def __init__(
        self,
        scope: AsgiEvent,
        receive: Callable[[], Awaitable[AsgiEvent]],
        send: Callable[[AsgiEvent], Awaitable[None]],
    ) -> None:
        self._receive = receive
        self._send = send
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.is_disconnected = False
        self.response_headers = {"cache-control": "no-store"}
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:  # a repeated header is joined, so it matches nothing
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value

    def can_accept_events(self) -> bool:
        return any(
            media_type in self.headers.get("accept", "*/*").lower()
            for media_type in ("text/event-stream", "*/*", "text/*")
        )

    async def read_frame(self) -> bytes:
        if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "The Content-Type must be application/json.")
        too_large = HttpError(413, "The message is larger than 64 MiB.")
        if int(self.headers.get("content-length", 0)) > frames.MAX_FRAME_BYTES:
            raise too_large
        body, has_more = bytearray(), True
        while has_more:
            event = await self._receive()
            if event["type"] != "http.request":
                raise HttpError(400, "The request was cut short.")
            body += event.get("body", b"")
            has_more = event.get("more_body", False)
            if len(body) > frames.MAX_FRAME_BYTES:
                raise too_large
        if not body.strip():
            raise HttpError(400, "The body is empty.", frames.PARSE_ERROR)
        # Like a line break, a tab is valid between JSON tokens and invalid inside a string.
        return bytes(body).replace(b"\n", b"\t").replace(b"\r", b"\t") + b"\n"

    async def send_response(self, status: int, body: bytes = b"") -> None:
        await self._start_response(
            status, {"content-length": str(len(body)), **({"content-type": "application/json"} if body else {})}
        )
        await self._send({"type": "http.response.body", "body": body})

    async def wait_for_disconnect(self, on_disconnect: Callable[[], object]) -> None:
        """Call `on_disconnect` when the client disconnects or the response is complete."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.is_disconnected = True
        on_disconnect()

    async def wait_for_output(self, output: OutputQueue, timeout_seconds: float | None) -> None:
        if not (output.pending_frames or output.has_ended or self.is_disconnected):
            output.changed.clear()
            timer = (
                None
                if timeout_seconds is None
                else asyncio.get_running_loop().call_later(timeout_seconds, output.changed.set)
            )
            await output.changed.wait()
            if timer:
                timer.cancel()

    async def stream_events(
        self, output: OutputQueue, preamble: bytes = b"", assign_id: Callable[[bytes], bytes] | None = None
    ) -> None:
        """Send the frames of `output` as events until it ends or the client disconnects.

        `assign_id` returns a frame's id line.
        """
        await self._start_response(200, {"content-type": "text/event-stream", "x-accel-buffering": "no"})
        await self._write_body(preamble or b":\n\n")
        while not self.is_disconnected and (output.pending_frames or not output.has_ended):
            await self.wait_for_output(output, KEEP_ALIVE_SECONDS)
            if output.pending_frames and not self.is_disconnected:
                frame = output.pop_frame()
                await self._write_body((assign_id(frame) if assign_id else b"") + format_event(frame))
            elif not output.has_ended:
                await self._write_body(b":\n\n")
        await self._send({"type": "http.response.body"})

    async def _start_response(self, status: int, headers: dict[str, str]) -> None:
        pairs = [(name.encode(), value.encode()) for name, value in (self.response_headers | headers).items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def _write_body(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})


def format_event(frame: bytes) -> bytes:
    return b"event: message\ndata: %s\n\n" % frame.rstrip().replace(b"\r", b" ")
