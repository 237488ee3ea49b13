"""The bridge process. It receives settings, secrets and approval decisions only through its inherited pipe."""

import asyncio
import gc
import os
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import (
    BridgeConfig,
    InspectServer,
    ReadForPreview,
    ReadLog,
    RunReplay,
    ServerListing,
    StartListening,
)
from doorlatch_bridge.ipc.pipe import PipeRpc
from doorlatch_bridge.listeners.shim import ShimConnection
from doorlatch_bridge.relay.internal_client import inspect_server, replay_call
from doorlatch_bridge.system.addresses import BRIDGE_SOCKET
from doorlatch_bridge.system.local_server import listen
from doorlatch_core.approvals.queue import ApprovalDecision
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.tool import Json

SHIM_RELEASE_TIMEOUT_SECONDS = 0.3


class Bridge:
    """Handles the daemon's messages and accepts shim connections until the daemon's pipe closes."""

    def __init__(self) -> None:
        self._daemon_disconnected = asyncio.Event()
        self._listener_task: asyncio.Task[None] | None = None
        self._shims: WeakSet[ShimConnection] = WeakSet()
        self._is_serving_http = False
        handlers: dict[type[Any], Any] = {
            BridgeConfig: self._on_config,
            StartListening: self._on_listen,
            ApprovalDecision: self._on_decision,
            ReadForPreview: self._on_read_for_preview,
            InspectServer: self._on_inspect,
            RunReplay: self._on_replay,
            ReadLog: self._on_read_log,
        }
        source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # redirect stdout to stderr, so that library output cannot corrupt the pipe
        self._context = BridgeContext(
            PipeRpc(source, sink, handlers, self._daemon_disconnected.set, close_on_error=True)
        )

    async def run(self) -> None:
        await self._daemon_disconnected.wait()
        if self._listener_task:
            self._listener_task.cancel()
        closing = asyncio.gather(*(subscriber.close() for subscriber in list(self._context.subscribers)))
        # A server that ignores EOF takes seconds to exit; release the shims to the next bridge before that.
        await asyncio.wait([closing], timeout=SHIM_RELEASE_TIMEOUT_SECONDS)
        for shim in self._shims:
            shim.transport.abort()
        await closing
        self._context.recorder.flush()

    def _on_config(self, config: BridgeConfig) -> None:
        self._context.apply_config(config)
        if config.http and not self._is_serving_http:
            from doorlatch_bridge.listeners.http.listener import HttpListener

            self._is_serving_http = True
            HttpListener(self._context)

    def _on_listen(self, _: StartListening) -> None:
        with suppress(DoorlatchError):  # each call tries again, and is refused with the reason
            self._context.recorder.open()
        self._listener_task = listen(BRIDGE_SOCKET, self._create_shim_connection)
        gc.freeze()

    def _create_shim_connection(self, descriptors: list[int]) -> ShimConnection:
        self._shims.add(shim := ShimConnection(self._context, descriptors))
        return shim

    def _on_decision(self, decision: ApprovalDecision) -> None:
        self._context.resolve_approval(decision)

    async def _on_read_for_preview(self, message: ReadForPreview) -> Json:
        if pending := self._context.pending_approvals.get(message.call):
            return await pending.read_for_preview(message.tool, message.arguments)
        raise DoorlatchError("The request is no longer waiting.")

    async def _on_inspect(self, message: InspectServer) -> ServerListing:
        return await inspect_server(self._context, message)

    async def _on_replay(self, message: RunReplay) -> Json:
        return await replay_call(self._context, message.request)

    def _on_read_log(self, message: ReadLog) -> str:
        return self._context.server_logs[message.server].get_text(self._context.get_redactor(message.server))


def main() -> int:
    async def run_bridge() -> None:
        await Bridge().run()

    if sys.platform == "win32":
        asyncio.run(run_bridge())
    else:
        import uvloop

        from doorlatch_bridge.system.processes import raise_descriptor_limit

        raise_descriptor_limit()
        uvloop.run(run_bridge())
    return 0
