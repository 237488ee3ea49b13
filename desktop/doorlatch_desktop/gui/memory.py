"""Reduces the resident memory of the long-running tray process."""

import ctypes
import gc
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from doorlatch_core.base import codec
from doorlatch_core.secrets.vault import UnlockedVault, unlock_vault

Unlocker = Callable[..., UnlockedVault]


def create_unlocker() -> Unlocker:
    """Return a function that unlocks the vault.

    Call this before Qt starts, because a multithreaded process cannot fork safely.
    """
    return _ForkedUnlocker() if sys.platform == "linux" and threading.active_count() == 1 else unlock_vault


def release_free_memory() -> None:
    """Collect garbage, and make glibc return freed heap memory to the system."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)


class _ForkedUnlocker:
    """Performs the first unlock in a short-lived child process, because Linux's keyring and cipher libraries take 14
    MB.

    The child is forked rather than started as a command, so that no command exists that outputs the key.
    """

    def __init__(self) -> None:
        self._channel, child_socket = socket.socketpair()
        self._child_pid: int = os.fork()  # type: ignore[attr-defined, unused-ignore]
        if self._child_pid == 0:
            try:
                _unlock_for_parent(child_socket)
            finally:
                os._exit(0)
        child_socket.close()

    def __call__(self, **options: bool) -> UnlockedVault:
        if self._child_pid:
            with suppress(OSError, ValueError):  # the in-process attempt below reports the same error
                return codec.decode(self._request_from_child(codec.encode(options)), UnlockedVault)
        return unlock_vault(**options)

    def _request_from_child(self, request: bytes) -> bytes:
        child_pid, self._child_pid = self._child_pid, 0
        try:
            with self._channel, self._channel.makefile("rb") as replies:
                self._channel.sendall(request + b"\n")
                return replies.read()
        finally:
            os.waitpid(child_pid, 0)


def _unlock_for_parent(channel: socket.socket) -> None:
    def exit_with_parent() -> None:  # a locked keyring's prompt may never be answered
        channel.recv(1)
        os._exit(0)

    os.closerange(3, channel.fileno())  # including the daemon lock
    options = codec.decode(channel.makefile("rb").readline(), dict[str, bool])
    threading.Thread(target=exit_with_parent, daemon=True).start()
    channel.sendall(codec.encode(unlock_vault(**options)))
