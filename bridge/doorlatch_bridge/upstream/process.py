"""The stdio transport, for a server that is a child process."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import ProcessState
from doorlatch_bridge.protocol.frames import FrameSplitter
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.system.processes import ProcessTree
from doorlatch_bridge.upstream.launch import LaunchSpec
from doorlatch_bridge.upstream.stderr import StderrForwarder
from doorlatch_bridge.upstream.stdin_writer import StdinWriter, connect_pipe
from doorlatch_bridge.upstream.transport import TransportEvents
from doorlatch_core.base.errors import DoorlatchError

DRAIN_TIMEOUT_SECONDS = 0.25
TERMINATE_TIMEOUT_SECONDS = 1.0
MAX_FRAMES_BEFORE_YIELD = 500


class _PipeReader(asyncio.Protocol):
    def __init__(self, on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self.data_received = on_data  # type: ignore[method-assign, assignment]
        self._on_end = on_end

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()


class ProcessTransport:
    """Runs a server process and exchanges frames over its stdin and stdout."""

    _stdin_writer: StdinWriter
    _stdout_pipe: asyncio.ReadTransport
    _stderr_pipe: asyncio.ReadTransport

    def __init__(
        self, context: BridgeContext, launch: LaunchSpec, events: TransportEvents, stderr: StderrForwarder
    ) -> None:
        try:
            self._tree = ProcessTree(*launch)
        except (OSError, ValueError) as error:
            raise DoorlatchError(f"Its program could not be run ({error}). Check the server's settings.") from error
        self._daemon = context.daemon
        self._daemon.send_notification(ProcessState(self._tree.process.pid, True))
        self._events = events
        self._stderr = stderr
        self._stderr_ended = asyncio.Event()
        self._framer = FrameSplitter()
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()
        self._is_closing = False
        self._is_reading_paused = False

    async def connect(self) -> None:
        process, loop = self._tree.process, self._loop
        assert process.stdin
        self._stdin_writer = StdinWriter(await connect_pipe(process.stdin), self._events)
        self._stderr_pipe, _ = await loop.connect_read_pipe(
            lambda: _PipeReader(self._stderr.feed, self._stderr_ended.set), process.stderr
        )
        self._stdout_pipe, _ = await loop.connect_read_pipe(
            lambda: _PipeReader(self._on_stdout_data, self._on_stdout_closed), process.stdout
        )
        threading.Thread(target=self._wait_for_exit, daemon=True).start()

    def send(self, frame: bytes) -> None:
        self._stdin_writer.send(frame)

    def drop_requests(self) -> list[RequestId]:
        return self._stdin_writer.drop_requests()

    def set_reading_paused(self, is_paused: bool) -> None:
        self._is_reading_paused = is_paused
        if not self._stdout_pipe.is_closing():
            (self._stdout_pipe.pause_reading if is_paused else self._stdout_pipe.resume_reading)()

    async def close(self, grace_period_seconds: float) -> None:
        self._is_closing = True
        self._stdin_writer.close()
        for force, timeout_seconds in ((False, grace_period_seconds), (True, TERMINATE_TIMEOUT_SECONDS)):
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._exited.wait()
                    await self._drained.wait()
            self._tree.terminate(force)
        self._daemon.send_notification(ProcessState(self._tree.process.pid, False))
        self._stdin_writer.abort()
        self._stdout_pipe.close()
        with suppress(TimeoutError):  # a descendant that left the process group may keep the pipe open
            await asyncio.wait_for(self._stderr_ended.wait(), DRAIN_TIMEOUT_SECONDS)
        self._stderr_pipe.close()
        self._stderr.close()

    def _on_stdout_data(self, data: bytes) -> None:
        received = self._framer.feed(data)
        for frame in received:
            self._events.on_frame(frame)
        if len(received) > MAX_FRAMES_BEFORE_YIELD and not self._stdout_pipe.is_closing():  # yield to other connections
            self._stdout_pipe.pause_reading()
            self._loop.call_later(0.001, lambda: self.set_reading_paused(self._is_reading_paused))

    def _wait_for_exit(self) -> None:
        self._tree.process.wait()
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._on_process_exit)

    def _on_process_exit(self) -> None:
        self._exited.set()
        self._schedule_disconnect(self._drained.is_set())

    def _on_stdout_closed(self) -> None:
        self._drained.set()
        self._schedule_disconnect(self._exited.is_set())

    def _schedule_disconnect(self, is_immediate: bool) -> None:
        """Either an exit or a closed stdout suffices, because neither implies the other."""
        self._loop.call_later(0 if is_immediate else DRAIN_TIMEOUT_SECONDS, self._report_disconnect)

    def _report_disconnect(self) -> None:
        if self._is_closing:
            return
        if self._is_reading_paused and not self._drained.is_set():  # responses are still in the pipe
            self._schedule_disconnect(False)
            return
        self._stderr.flush()  # an app may kill the shim as soon as its request fails
        code = self._tree.process.returncode
        self._events.on_transport_closed(
            self, "it closed its output" if code is None else f"it exited with code {code}"
        )
