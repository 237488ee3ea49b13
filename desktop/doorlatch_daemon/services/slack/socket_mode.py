"""A slack-sdk Socket Mode client that detects a closed socket immediately.

The base class spins on a dropped socket until its pings time out, after half a minute. It also waits for a three-second
read before it leaves a connection, and Slack allows only three seconds to acknowledge a click.
"""

import socket
from contextlib import suppress
from typing import Any, cast

from slack_sdk.socket_mode import SocketModeClient


class FailFastSocketModeClient(SocketModeClient):
    """A SocketModeClient that treats end of file as a connection error."""

    _socket: socket.socket | None = None

    def connect(self) -> None:
        self.shut_down_socket()
        super().connect()
        if self.current_session and (opened := self.current_session.sock):
            self._socket = opened
            self.current_session.sock = cast(Any, _RaiseOnEofSocket(opened))

    def shut_down_socket(self) -> None:
        if self._socket:
            with suppress(OSError):  # the base method, since TLS's own is not safe beside a read
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class _RaiseOnEofSocket:
    def __init__(self, inner: socket.socket) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def recv(self, size: int) -> bytes:
        if data := self._inner.recv(size):
            return data
        raise ConnectionResetError
