"""Write frames to a server's stdin. A frame that the pipe has no room for stays queued, where it can be revoked."""

import asyncio
import os
import sys
from collections.abc import Callable
from typing import IO, Protocol

from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.upstream.frame_queue import FrameQueue, QueuedFrame
from doorlatch_bridge.upstream.transport import TransportEvents

HIGH_WATER_BYTES, LOW_WATER_BYTES = 1 << 16, 1 << 14


class _Pipe(Protocol):
    def write(self, data: bytes | memoryview) -> int:
        """Return the number of bytes handed to the operating system. Raises OSError if the pipe is broken."""

    def notify_writable(self, callback: Callable[[], None]) -> None:
        """Call `callback` once, when `write` may accept more."""

    def close(self) -> None: ...


class _NonBlockingPipe:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._descriptor = file.fileno()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._descriptor, False)

    def write(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0

    def notify_writable(self, callback: Callable[[], None]) -> None:
        def on_writable() -> None:
            self._loop.remove_writer(self._descriptor)
            callback()

        self._loop.add_writer(self._descriptor, on_writable)

    def close(self) -> None:
        self._loop.remove_writer(self._descriptor)
        self._file.close()


class _TransportPipe(asyncio.Protocol):
    """For Windows, which has no readiness events on pipes: at most one write of `CHUNK_BYTES` is in progress."""

    CHUNK_BYTES = 1 << 16
    transport: asyncio.WriteTransport

    def __init__(self) -> None:
        self._is_paused = False
        self._callback: Callable[[], None] | None = None

    def write(self, data: bytes | memoryview) -> int:
        if self.transport.is_closing():
            raise BrokenPipeError
        if self._is_paused:
            return 0
        self.transport.write(chunk := bytes(data[: self.CHUNK_BYTES]))
        return len(chunk)

    def notify_writable(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        if not self._is_paused:
            self.resume_writing()

    def close(self) -> None:
        self.transport.close()

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        callback, self._callback = self._callback, None
        if callback:
            asyncio.get_running_loop().call_soon(callback)

    def connection_lost(self, exc: Exception | None) -> None:
        self.resume_writing()


async def connect_transport_pipe(file: IO[bytes]) -> _Pipe:
    transport, pipe = await asyncio.get_running_loop().connect_write_pipe(_TransportPipe, file)
    transport.set_write_buffer_limits(0)
    pipe.transport = transport
    return pipe


async def connect_pipe(file: IO[bytes]) -> _Pipe:
    return await connect_transport_pipe(file) if sys.platform == "win32" else _NonBlockingPipe(file)


class StdinWriter:
    """Writes frames to a pipe without blocking, and reports backpressure."""

    def __init__(self, pipe: _Pipe, events: TransportEvents) -> None:
        self._pipe = pipe
        self._events = events
        self._queue = FrameQueue(events.is_sendable)
        self._offset = 0  # bytes of the first queued frame that are already written
        self._is_congested = False
        self._is_closing = False
        self._is_closed = False

    def send(self, frame: bytes) -> None:
        if self._is_closing:
            return
        if self._queue.frames:
            self._queue.append(frame)
        else:
            try:
                written_count = self._pipe.write(frame)
            except OSError:
                written_count = 0  # `_flush` gets the same error
            if written_count == len(frame):
                return
            self._offset = written_count
            self._queue.append(frame)
            self._mark_if_sent()
            self._pipe.notify_writable(self._flush)
        self._update_congestion()

    def drop_requests(self) -> list[RequestId]:
        return self._queue.drop_requests()

    def close(self) -> None:
        """Close the pipe once the queue is empty."""
        self._is_closing = True
        if not self._queue.frames:
            self.abort()

    def abort(self) -> None:
        if not self._is_closed:
            self._is_closing = self._is_closed = True
            self._pipe.close()

    def _flush(self) -> None:
        if self._is_closed:
            return
        try:
            while self._queue.frames and self._write_frame(self._queue.frames[0]):
                self._queue.pop_first()
                self._offset = 0
        except OSError:  # the queue is kept, so that `drop_requests` can report what the server never received
            self.abort()
            return
        if self._queue.frames:
            self._pipe.notify_writable(self._flush)
        elif self._is_closing:
            self.abort()
        self._update_congestion()

    def _write_frame(self, frame: QueuedFrame) -> bool:
        """Return whether `frame` is finished. It is checked before its first byte and before its closing brace."""
        view, brace_offset = memoryview(frame.data), frame.data.rfind(b"}")
        if 0 < self._offset < brace_offset and not frame.is_dropped:
            self._offset += self._pipe.write(view[self._offset : brace_offset])
            if self._offset < brace_offset:
                return False
        if not self._queue.can_send(frame):
            # A truncated line is invalid JSON, so the server cannot run it.
            return self._offset == 0 or self._pipe.write(b"\n") > 0
        self._offset += self._pipe.write(view[self._offset :])
        self._mark_if_sent()
        return self._offset == len(view)

    def _mark_if_sent(self) -> None:
        """Only white space follows the closing brace, so a server may run the request as soon as it has that."""
        if self._offset > (frame := self._queue.frames[0]).data.rfind(b"}"):
            self._queue.mark_sent(frame)

    def _update_congestion(self) -> None:
        limit = LOW_WATER_BYTES if self._is_congested else HIGH_WATER_BYTES
        is_congested = self._queue.byte_count - self._offset > limit
        if is_congested != self._is_congested:
            self._is_congested = is_congested
            self._events.on_backpressure(is_congested)
