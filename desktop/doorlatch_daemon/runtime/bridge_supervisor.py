"""Start the bridge process, restart it when it exits, and terminate the servers that it leaves running."""

import asyncio
import logging
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

from doorlatch_bridge.ipc.messages import ProcessState, StartListening
from doorlatch_bridge.ipc.pipe import PipeRpc
from doorlatch_bridge.system.environment import get_process_environment
from doorlatch_bridge.system.processes import kill_orphaned_tree
from doorlatch_bridge.system.retry import FailureTracker, describe_failure
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.install.locations import build_command
from doorlatch_core.log.capture import forward_child_logs
from doorlatch_daemon.runtime.events import Signal

EXIT_TIMEOUT_SECONDS = 5
MAX_RESTART_DELAY_SECONDS = 4
STDERR_DRAIN_SECONDS = 0.5
MAX_IMMEDIATE_RESTARTS = 3
# Otherwise glibc gives a large argument's buffers back after each call, and getting them again doubles its cost.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20), "MALLOC_TRIM_THRESHOLD_": str(4 << 20)}


class BridgeSupervisor:
    """Owns the bridge process and the RPC connection to it.

    If `is_on_demand`, the first `call` starts the bridge, and it accepts no clients.
    """

    def __init__(self, quitting: asyncio.Event, is_on_demand: bool) -> None:
        self._quitting = quitting
        self._is_on_demand = is_on_demand
        self.launched = Signal[()]()  # a listener must send the BridgeConfig
        self.lost = Signal[()]()
        self._pipe: PipeRpc | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._supervision_task: asyncio.Task[None] | None = None
        self._stderr_reader: threading.Thread | None = None
        self._stop_requested = asyncio.Event()
        self._stop_requested.set()
        self._exit_count = 0  # since the bridge last became ready
        self._launch_error: Exception | None = None
        self._failures = FailureTracker(_("No call can run."), MAX_RESTART_DELAY_SECONDS)
        self._server_pids: set[int] = set()
        self.handlers: dict[type[Any], Any] = {ProcessState: self._track_process}
        self.ready = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        self._stop_requested.clear()
        if self._supervision_task is None:
            self._supervision_task = create_background_task(self._supervise(self._launch()))

    def send_notification(self, message: object) -> None:
        if self._pipe:
            self._pipe.send_notification(message)

    async def call[T](self, message: object, result_type: type[T]) -> T:
        if self._is_on_demand:
            self.start()
        if self._launch_error:
            cause = describe_failure(self._launch_error)
            raise DoorlatchError(_("A part of Doorlatch cannot start. {cause} Try again.").format(cause=cause))
        if self._pipe is None:
            raise DoorlatchError(_("Doorlatch is restarting. Try again in a moment."))
        return await self._pipe.call(message, result_type)

    def restart(self) -> None:
        if self._pipe:
            self._pipe.close()

    async def stop(self) -> None:
        self._stop_requested.set()
        self.restart()
        if (
            self._supervision_task
            and not (await asyncio.wait([self._supervision_task], timeout=EXIT_TIMEOUT_SECONDS))[0]
            and self._process
        ):
            self._process.kill()
            await self._supervision_task

    @asynccontextmanager
    async def suspend(self) -> AsyncIterator[None]:
        was_running = not self._stop_requested.is_set()
        await self.stop()
        try:
            yield
        finally:
            if was_running and not self._quitting.is_set():
                self.start()

    def _launch(self) -> asyncio.Event:
        """Returns an event that is set when the pipe closes. A failure sets it, and is kept in `_launch_error`."""
        closed = asyncio.Event()
        self._launch_error = None
        try:
            self._process, source, sink = _spawn_bridge()
            self._pipe = pipe = PipeRpc(source, sink, self.handlers, closed.set)
            assert self._process.stderr
            self._stderr_reader = forward_child_logs(self._process.stderr, "bridge")
            self.launched.emit()
            if not self._is_on_demand:
                create_background_task(self._listen(pipe))
        except Exception as error:
            self._launch_error = error
            self.restart()
            closed.set()
        return closed

    async def _listen(self, pipe: PipeRpc) -> None:
        try:
            await pipe.call(StartListening(), type(None))
        except DoorlatchError:
            pipe.close()
        else:
            self._exit_count = 0
            self._failures.record_success()
            self.ready.set()

    async def _supervise(self, closed: asyncio.Event) -> None:
        while True:
            await closed.wait()
            error = self._launch_error
            try:
                await self._clean_up()
            except Exception as cleanup_error:
                error = cleanup_error
            self._exit_count += 1
            if error is None and self._exit_count > MAX_IMMEDIATE_RESTARTS:
                error = DoorlatchError(_("A part of Doorlatch keeps stopping. If that goes on, install it again."))
            if error:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop_requested.wait(), self._failures.record_failure(error))
            if self._stop_requested.is_set():
                break
            closed = self._launch()
        self._supervision_task = None

    async def _clean_up(self) -> None:
        self._pipe = None
        self.ready.clear()
        try:
            self.lost.emit()
        finally:
            await self._reap_process()

    async def _reap_process(self) -> None:
        if (process := self._process) is None:
            return
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        while process.poll() is None:
            if time.monotonic() > deadline:
                process.kill()
            await asyncio.sleep(0.01)
        self._process = None
        server_pids, self._server_pids = self._server_pids, set()
        if process.returncode != 0:
            logging.getLogger(__name__).info(f"The bridge exited with status {process.returncode}")
            for pid in server_pids:
                kill_orphaned_tree(pid)
        if self._stderr_reader:  # its last lines explain a crash, and the daemon may be about to exit
            await asyncio.to_thread(self._stderr_reader.join, STDERR_DRAIN_SECONDS)

    def _track_process(self, message: ProcessState) -> None:
        (self._server_pids.add if message.is_running else self._server_pids.discard)(message.pid)


def _spawn_bridge() -> tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]:
    command, environment = build_command("bridge"), get_process_environment() | MALLOC_ENVIRONMENT
    if sys.platform == "win32":
        pipe, flags = subprocess.PIPE, subprocess.CREATE_NO_WINDOW
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, creationflags=flags)
        assert process.stdin and process.stdout
        return process, process.stdout, process.stdin
    # A socket, because on Linux any program of the user's can write into a pipe through /proc.
    daemon_socket, bridge_socket = socket.socketpair()
    with daemon_socket, bridge_socket:
        descriptor = bridge_socket.fileno()
        process = subprocess.Popen(
            command,
            stdin=descriptor,
            stdout=descriptor,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        return process, daemon_socket.makefile("rb"), daemon_socket.makefile("wb")
