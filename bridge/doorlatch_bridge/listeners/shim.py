"""A shim's connection. Frames travel over its socket, or over the app's pipes if the shim passed their descriptors."""

import asyncio
import json
import os
import sys
from typing import cast

import msgspec
from msgspec import Struct

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.listeners.connections import open_connection
from doorlatch_bridge.listeners.stderr_labels import StderrLabeler
from doorlatch_bridge.protocol.frames import FrameSplitter, OversizedFrame
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.request_ids import RequestId, encode_id
from doorlatch_bridge.relay.downstream import DownstreamConnection
from doorlatch_bridge.shim.copying import END_OF_INPUT
from doorlatch_bridge.shim.request_table import SharedRequestTable
from doorlatch_bridge.shim.session import NOTICE_PREFIX, SHIM_PROTOCOL_VERSION
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base import codec
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext

DRAIN_TIMEOUT_SECONDS = 5
MAX_BUFFERED_STDERR_CHARACTERS = 2 << 20
MAX_UNREAD_BYTES = 192 << 20  # an app with more unread output is disconnected
VERSION_MISMATCH_MESSAGE = "Doorlatch has been updated. Restart this app to use its servers again."


class ShimHello(Struct):
    """The first line that a shim sends. Its keys must not change, because the shim may be of an older release."""

    server: str | None
    cwd: str
    env: dict[str, str]
    handshake: LegacySessionState | None


class ShimConnection(asyncio.Protocol):
    """The bridge's end of one shim's socket."""

    transport: asyncio.Transport

    def __init__(self, context: BridgeContext, descriptors: list[int]) -> None:
        self._context = context
        self._client_transport = AppPipeTransport(self, *descriptors) if descriptors else ShimSocketTransport(self)
        self._framer = FrameSplitter()
        self._client: DownstreamConnection | None = None
        self._buffered_frames: list[bytes | OversizedFrame] = []  # frames that came before the connection was open
        self._stderr_labeler: StderrLabeler | None = None
        self._buffered_stderr_count = 0  # an upper bound on the stderr in the transport's write buffer
        self._has_hello = False
        self._is_closing = False
        if not descriptors:
            self.pause_writing = self._client_transport.pause_writing  # type: ignore[method-assign]
            self.resume_writing = self._client_transport.resume_writing  # type: ignore[method-assign]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffered_frames += self._framer.feed(data)
        if self._buffered_frames and not self._has_hello:
            self._has_hello = True
            create_background_task(self._open(self._buffered_frames.pop(0)))
        self._feed_buffered_frames()

    def connection_lost(self, exc: Exception | None) -> None:
        self._client_transport.close()
        self._is_closing = True
        if self._client:
            create_background_task(self._client.handler.close())

    def feed_frames(self, frames: list[bytes | OversizedFrame]) -> None:
        if self._client and not self._is_closing:
            self._client.feed(frames)

    def set_reading_paused(self, is_paused: bool) -> None:
        if self._client:
            self._client.handler.set_reading_paused(is_paused)

    def send_notice(self, **notice: object) -> None:
        if not self.transport.is_closing():
            self.transport.write(NOTICE_PREFIX + codec.encode(notice) + b"\n")

    def forward_stderr(self, server: str, text: str) -> None:
        if self.transport.is_closing():
            return
        self._buffered_stderr_count = min(self._buffered_stderr_count, self.transport.get_write_buffer_size())
        if self._buffered_stderr_count < MAX_BUFFERED_STDERR_CHARACTERS:  # else the shim has stopped reading
            text = self._stderr_labeler.label_lines(server, text) if self._stderr_labeler else text
            self._buffered_stderr_count += len(text)
            self.send_notice(stderr=text)

    def begin_close(self, is_graceful: bool) -> None:
        if not self._is_closing:
            self._is_closing = True
            create_background_task(self._close(is_graceful))

    async def _open(self, line: bytes | OversizedFrame) -> None:
        try:
            hello = self._parse_hello(line)
        except DoorlatchError as error:
            self.send_notice(exit=2, message=str(error))
            self.transport.close()
            return
        if hello.server is None:
            self._stderr_labeler = StderrLabeler()
        client_context, handshake = ClientContext(hello.cwd, hello.env), hello.handshake or LegacySessionState()
        if not self._is_closing:
            self._client = open_connection(
                self._context, hello.server, client_context, handshake, self._client_transport
            )
            await self._client_transport.open()
            self._feed_buffered_frames()

    def _parse_hello(self, line: bytes | OversizedFrame) -> ShimHello:
        try:
            fields = json.loads(line) if isinstance(line, bytes) else {}
            if fields["protocol"] != SHIM_PROTOCOL_VERSION:
                raise DoorlatchError(VERSION_MISMATCH_MESSAGE)
            hello = msgspec.convert(fields, ShimHello)
        except ValueError, KeyError, TypeError, RecursionError:
            raise DoorlatchError(VERSION_MISMATCH_MESSAGE) from None
        # An app that is already connected keeps its connection, and gets the reason with each request.
        if hello.server is not None and hello.handshake is None:
            self._context.get_server_settings(hello.server)
        return hello

    def _feed_buffered_frames(self) -> None:
        if self._client and self._buffered_frames:
            frames, self._buffered_frames = self._buffered_frames, []
            has_ended = frames[-1] == END_OF_INPUT
            self.feed_frames(frames[:-1] if has_ended else frames)
            if has_ended:
                self.begin_close(is_graceful=True)

    async def _close(self, is_graceful: bool) -> None:
        if self._client:
            await (self._client.handler.finish() if is_graceful else self._client.handler.close())
        await asyncio.wait(
            [create_background_task(self._client_transport.drained.wait())], timeout=DRAIN_TIMEOUT_SECONDS
        )
        self.send_notice(exit=0)
        self.transport.close()


class ShimSocketTransport(asyncio.Protocol):
    """Writes frames to the shim's socket. The shim tracks the pending requests."""

    output: asyncio.WriteTransport

    def __init__(self, shim: ShimConnection) -> None:
        self.shim = shim
        self.is_write_paused = False  # the app has not read all that it was sent
        self.drained = asyncio.Event()
        self.drained.set()

    def send(self, frame: bytes) -> None:
        if self.output.is_closing():
            return
        self.output.write(frame)
        if self.is_write_paused and self.output.get_write_buffer_size() > MAX_UNREAD_BYTES:
            self.shim.transport.abort()

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        if frame:
            self.send(frame)

    def register_request(self, request_id: RequestId) -> None:
        pass

    def forward_stderr(self, server: str, text: str) -> None:
        self.shim.forward_stderr(server, text)

    def save_handshake(self, handshake: LegacySessionState) -> None:
        self.shim.send_notice(handshake=handshake)

    def on_backpressure(self, is_congested: bool) -> None:
        if not self.shim.transport.is_closing():
            (self.shim.transport.pause_reading if is_congested else self.shim.transport.resume_reading)()

    def pause_writing(self) -> None:
        self.is_write_paused = True
        self.drained.clear()
        self.shim.set_reading_paused(True)

    def resume_writing(self) -> None:
        self.is_write_paused = False
        self.drained.set()
        self.shim.set_reading_paused(False)

    async def open(self) -> None:
        self.output = self.shim.transport

    def close(self) -> None:
        pass


class AppPipeTransport(ShimSocketTransport):
    """Reads and writes the app's pipes directly, and records pending requests in the `SharedRequestTable`."""

    def __init__(
        self, shim: ShimConnection, input_descriptor: int, output_descriptor: int, memory_descriptor: int
    ) -> None:
        super().__init__(shim)
        self._input_descriptor: int | None = input_descriptor
        self._output_file = open(output_descriptor, "wb", buffering=0)  # noqa: SIM115 - its transport closes it
        self._request_table = SharedRequestTable(memory_descriptor)
        os.close(memory_descriptor)
        self._framer = FrameSplitter()
        self._slots: dict[RequestId, int] = {}
        self._unwritten_slots: list[int] = []
        self._loop = asyncio.get_running_loop()
        self._is_connecting = self._is_open = False

    async def open(self) -> None:
        self._is_connecting = True
        self.output, _ = await self._loop.connect_write_pipe(lambda: self, self._output_file)
        self.output.set_write_buffer_limits(0)
        self._is_open = True
        if self._input_descriptor is None:
            self.close()
        elif sys.platform != "win32":
            os.set_blocking(self._input_descriptor, False)
            self.on_backpressure(False)

    def send(self, frame: bytes) -> None:
        if self._is_open:
            self._request_table.set_writing(True)
            super().send(frame)
            self._request_table.set_writing(self.is_write_paused)

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        if frame:
            self.send(frame)
        slot = self._slots.pop(request_id)
        if self._is_open and not self.is_write_paused:
            self._request_table.remove_request(slot)
        else:
            self._unwritten_slots.append(slot)

    def register_request(self, request_id: RequestId) -> None:
        self._slots[request_id] = self._request_table.add_request(encode_id(request_id))

    def on_backpressure(self, is_congested: bool) -> None:
        if self._input_descriptor is None:
            return
        if is_congested:
            self._loop.remove_reader(self._input_descriptor)
        else:
            self._loop.add_reader(self._input_descriptor, self._on_readable, self._input_descriptor)

    def resume_writing(self) -> None:
        self._request_table.set_writing(False)
        while self._unwritten_slots:
            self._request_table.remove_request(self._unwritten_slots.pop())
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()
        self.shim.begin_close(is_graceful=False)

    def close(self) -> None:
        """The shim reads the request table after this, so pending requests must stay recorded in it."""
        self._close_input()
        was_open, self._is_open = self._is_open, False
        if was_open and not self.output.is_closing():
            self.output.abort()
        elif not self._is_connecting:
            self._output_file.close()

    def _on_readable(self, input_descriptor: int) -> None:
        if sys.platform == "win32":
            raise AssertionError("no pipes are passed on Windows")
        try:
            byte_count = os.readv(input_descriptor, (self._request_table.input_buffer,))
        except BlockingIOError:
            return
        except OSError:
            byte_count = 0
        self.shim.feed_frames(self._framer.feed(self._request_table.read_input(byte_count) or b"\n"))
        self._request_table.mark_consumed(byte_count, self._framer.get_partial_edges())
        if not byte_count:
            self._close_input()
            self.shim.begin_close(is_graceful=True)

    def _close_input(self) -> None:
        if self._input_descriptor is not None:
            self._loop.remove_reader(self._input_descriptor)
            os.close(self._input_descriptor)
            self._input_descriptor = None
