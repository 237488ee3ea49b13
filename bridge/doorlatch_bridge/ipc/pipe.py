"""The private pipe between the daemon and its bridge. It uses threads: Windows cannot poll an inherited pipe."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

from doorlatch_bridge.ipc.rpc import RpcEndpoint, RpcHandlers

PIPE_CLOSED_MESSAGE = "Doorlatch was restarting, so this was not finished. Try again."


class PipeRpc(RpcEndpoint):
    """An RPC endpoint over a pair of blocking byte streams."""

    def __init__(
        self,
        source: IO[bytes],
        sink: IO[bytes],
        handlers: RpcHandlers,
        on_closed: Callable[[], object],
        close_on_error: bool = False,
    ) -> None:
        """With `close_on_error`, a message that cannot be handled closes the pipe, so that no stale state is used."""
        self._close_on_error = close_on_error
        self._outgoing: SimpleQueue[bytes] = SimpleQueue()
        super().__init__(self._outgoing.put, handlers)
        self._loop = asyncio.get_running_loop()
        self._on_closed = on_closed
        threading.Thread(target=self._run_thread, args=(self._read_lines, source), daemon=True).start()
        threading.Thread(target=self._run_thread, args=(self._write_lines, sink), daemon=True).start()

    def close(self, reason: str = PIPE_CLOSED_MESSAGE) -> None:
        super().close(reason)
        self._outgoing.put(b"")

    def _dispatch(self, line: bytes) -> None:
        try:
            self.receive(line)
        except Exception:
            if self._close_on_error:
                self._on_connection_lost()
            raise

    def _run_thread(self, transfer: Callable[[IO[bytes]], None], stream: IO[bytes]) -> None:
        """Run `transfer`, and close the pipe if it raises, so that callers do not hang and the daemon restarts the
        bridge.
        """
        try:
            transfer(stream)
        except Exception:
            with suppress(RuntimeError):  # the event loop is closed
                self._loop.call_soon_threadsafe(self._on_connection_lost)
            raise

    def _read_lines(self, source: IO[bytes]) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            with suppress(OSError), source:
                for line in source:
                    if line.strip() and line.endswith(b"\n"):
                        self._loop.call_soon_threadsafe(self._dispatch, line)
                    else:
                        break
            self._loop.call_soon_threadsafe(self._on_connection_lost)

    def _write_lines(self, sink: IO[bytes]) -> None:
        with suppress(OSError), sink:
            for line in iter(self._outgoing.get, b""):
                sink.write(line)
                sink.flush()
            sink.write(b"\n")  # end marker: closing a socket's write file does not signal EOF to the peer

    def _on_connection_lost(self) -> None:
        self.close()
        self._on_closed()
