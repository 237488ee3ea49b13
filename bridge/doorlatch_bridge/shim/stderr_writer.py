"""Write to the app's stderr on a separate thread, since an app may never read it."""

import os
import sys
import threading
from collections import deque

STDOUT, STDERR = 1, 2
MAX_BACKLOG_BYTES = 4 << 20
DRAIN_TIMEOUT_SECONDS = 0.5
OVERFLOW_NOTICE = b"\n[Doorlatch dropped part of this server's stderr, which the app did not read in time.]\n"


def _is_stderr_usable() -> bool:
    if sys.stderr is None:  # closed at start-up, so descriptor 2 may now be the socket to the bridge
        return False
    # On the stream that carries the frames, text would corrupt them. Windows gives all pipes the same identity.
    return sys.platform == "win32" or os.isatty(STDERR) or not os.path.sameopenfile(STDOUT, STDERR)


class StderrWriter:
    """Writes to stderr from a thread, and drops the oldest data beyond `MAX_BACKLOG_BYTES`."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._backlog: deque[bytes] = deque()
        self._byte_count = 0
        self._has_overflowed = False
        self._is_writing = False
        self._is_usable = _is_stderr_usable()
        threading.Thread(target=self._write_backlog, daemon=True).start()

    def write(self, data: bytes) -> None:
        with self._condition:
            if not self._is_usable:
                return
            self._backlog.append(data)
            self._byte_count += len(data)
            while self._byte_count > MAX_BACKLOG_BYTES:
                self._byte_count -= len(self._backlog.popleft())
                self._has_overflowed = True
            self._condition.notify_all()

    def drain(self) -> None:
        """Wait up to `DRAIN_TIMEOUT_SECONDS` for the backlog to be written."""
        with self._condition:
            self._condition.wait_for(lambda: not (self._backlog or self._is_writing), DRAIN_TIMEOUT_SECONDS)

    def _write_backlog(self) -> None:
        while True:
            data = self._take_chunk()
            try:
                while data:
                    data = data[_write_blocking(data) :]
            except OSError:  # the app has closed its end
                self._is_usable = False

    def _take_chunk(self) -> bytes:
        with self._condition:
            self._is_writing = False
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._backlog)
            self._is_writing = True
            if self._has_overflowed:
                self._has_overflowed = False
                return OVERFLOW_NOTICE
            self._byte_count -= len(self._backlog[0])
            return self._backlog.popleft()


def _write_blocking(data: bytes) -> int:
    """Unbuffered, since a daemon thread that blocks inside `sys.stderr` aborts the interpreter at exit."""
    try:
        return os.write(STDERR, data)
    except BlockingIOError:  # the app made the descriptor non-blocking
        import select

        select.select([], [STDERR], [])
        return 0
