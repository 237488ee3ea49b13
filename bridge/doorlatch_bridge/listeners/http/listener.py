"""Listen on loopback while the daemon's configuration enables HTTP access."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import HttpListenerConfig, HttpState
from doorlatch_bridge.listeners.http.app import McpHttpApp
from doorlatch_bridge.system.retry import FailureTracker, describe_failure
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.i18n import _

RETRY_SECONDS = 3
KEEP_ALIVE_SECONDS = 120  # longer than clients' timeouts, so the listener never closes one that is in use


class _Server(uvicorn.Server):
    """A uvicorn server without signal handlers or the 100 ms polling loop."""

    stopping: asyncio.Event
    on_started: Callable[[], None]

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        self.on_started()
        await self.stopping.wait()


class HttpListener:
    """Starts, restarts and stops the HTTP server to match the bridge's configuration."""

    def __init__(self, context: BridgeContext) -> None:
        self._context = context
        self._changed = asyncio.Event()
        self._app: McpHttpApp | None = None
        self._is_closed = False
        self._failures = FailureTracker(_("Apps cannot connect over HTTP."))
        self._run_task = create_background_task(self._run())
        context.subscribers.add(self)

    def reconfigure(self) -> None:
        """Reject a replaced or disabled token immediately, and close every connection that it opened."""
        token = desired.token if (desired := self._desired_config) else None
        if self._app and self._app.token != token:
            self._app.token = token
            self._app.clients.remove_all()
        self._changed.set()

    async def close(self) -> None:
        self._is_closed = True
        self.reconfigure()
        await self._run_task

    @property
    def _desired_config(self) -> HttpListenerConfig | None:
        return None if self._is_closed else self._context.config.http

    async def _run(self) -> None:
        while not self._is_closed:
            self._changed.clear()
            if (desired := self._desired_config) is None:
                self._failures.record_success()
                self._context.daemon.send_notification(HttpState())
                await self._changed.wait()
                continue
            try:
                server_socket = socket.create_server(("127.0.0.1", desired.port))
            except OSError:
                template = _(
                    "Port {port} is taken or not allowed, so apps cannot connect over HTTP. Choose another port."
                )
                self._context.daemon.send_notification(
                    HttpState(desired.port, error_message=template.format(port=desired.port))
                )
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self._changed.set)
                await self._changed.wait()
            else:
                try:
                    await self._serve(server_socket, desired)
                except Exception as error:
                    server_socket.close()
                    await self._back_off(desired, error)

    async def _back_off(self, failed_config: HttpListenerConfig, error: Exception) -> None:
        self._context.daemon.send_notification(HttpState(failed_config.port, error_message=describe_failure(error)))
        asyncio.get_running_loop().call_later(self._failures.record_failure(error), self._changed.set)
        if self._desired_config == failed_config:
            self._changed.clear()
            await self._changed.wait()

    async def _serve(self, server_socket: socket.socket, requested: HttpListenerConfig) -> None:
        port = server_socket.getsockname()[1]
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = self._app = McpHttpApp(self._context, port, requested.token)
        config = uvicorn.Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",  # or any stray request would print in the terminal
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        server = _Server(config)
        server.stopping = asyncio.Event()
        server.on_started = self._failures.record_success
        serve_task = create_background_task(server.serve([server_socket]))
        serve_task.add_done_callback(lambda _task: self._changed.set())
        self._context.daemon.send_notification(HttpState(requested.port, port))
        while not serve_task.done() and (desired := self._desired_config) and desired.port in (requested.port, port):
            self._changed.clear()
            await self._changed.wait()
        app.token = self._app = None
        server.stopping.set()
        await app.clients.close()
        await serve_task
