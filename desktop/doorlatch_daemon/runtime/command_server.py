"""The socket on which the daemon receives requests from commands."""

import asyncio
import os
from collections.abc import Callable
from typing import cast

from doorlatch_bridge.ipc.rpc import RpcEndpoint, RpcHandlers
from doorlatch_bridge.protocol.frames import FrameSplitter
from doorlatch_bridge.system.addresses import DAEMON_SOCKET
from doorlatch_bridge.system.local_server import listen


def listen_for_commands(handlers: RpcHandlers) -> Callable[[], object]:
    """Dispatch each request to `handlers`. Return a function that stops listening."""
    return listen(DAEMON_SOCKET, lambda descriptors: _CommandConnection(handlers, descriptors)).cancel


class _CommandConnection(asyncio.Protocol):
    def __init__(self, handlers: RpcHandlers, descriptors: list[int]) -> None:
        for descriptor in descriptors:
            os.close(descriptor)
        self._handlers = handlers
        self._framer = FrameSplitter()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._rpc = RpcEndpoint(self._transport.write, self._handlers)

    def data_received(self, data: bytes) -> None:
        try:
            for line in self._framer.feed(data):
                self._rpc.receive(cast(bytes, line))
        except ValueError, TypeError, KeyError, RecursionError:
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._rpc.close("")
