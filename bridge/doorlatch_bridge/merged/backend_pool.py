"""The backends of a merged connection, which start concurrently and are awaited with a timeout."""

import asyncio
from collections.abc import Collection

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.merged.backend import Backend
from doorlatch_bridge.merged.client import MergedClient
from doorlatch_bridge.protocol.constants import LIST_CHANGE_KEYS
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.server import INTERNAL_REQUEST_TIMEOUT_SECONDS
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.engine import ServerHandle
from doorlatch_core.settings.placeholders import get_launch_identity
from doorlatch_core.tool import Json

# Some apps list only once, so each success extends the wait for the other servers by this long.
GRACE_PERIOD_SECONDS = 3
FIRST_RESULT_TIMEOUT_SECONDS = 20


async def wait_with_grace_period(tasks: Collection[asyncio.Task[str | None]]) -> None:
    """Wait for `tasks`, each of which returns an error message or None.

    The timeout is `FIRST_RESULT_TIMEOUT_SECONDS` until the first success, and `GRACE_PERIOD_SECONDS` after each.
    """
    loop, pending = asyncio.get_running_loop(), set(tasks)
    deadline = loop.time() + FIRST_RESULT_TIMEOUT_SECONDS
    while pending and (remaining_seconds := deadline - loop.time()) > 0:
        done, pending = await asyncio.wait(pending, timeout=remaining_seconds, return_when=asyncio.FIRST_COMPLETED)
        if any(not task.cancelled() and task.result() is None for task in done):
            deadline = loop.time() + GRACE_PERIOD_SECONDS


class BackendPool:
    """Starts, replaces and closes one `Backend` for each configured server."""

    def __init__(self, context: BridgeContext, client_context: ClientContext, client: MergedClient) -> None:
        self._context = context
        self._client_context = client_context
        self._client = client
        self._connect_tasks: dict[str, asyncio.Task[str | None]] = {}
        self._close_tasks: set[asyncio.Task[None]] = set()
        self._settings: dict[str, object] = {}
        self._launch_identities: dict[str, object] = {}
        self._has_started = False
        self.configured: dict[str, Backend] = {}
        self.ready: dict[str, Backend] = {}
        self.log_level: Json | None = None
        self.reconfigure()
        self._startup_task = create_background_task(self._run_startup())

    async def wait_for_startup(self, timeout_seconds: float | None = None) -> None:
        if not self._has_started:
            await asyncio.wait([self._startup_task], timeout=timeout_seconds)

    async def get_backend(self, name: str) -> Backend:
        """Return the backend `name`, starting it if necessary. Raises DoorlatchError if it cannot be started."""
        if name in self.configured and name not in self.ready:
            await asyncio.wait(
                [connect_task := self._ensure_connect_task(name)], timeout=INTERNAL_REQUEST_TIMEOUT_SECONDS
            )
            if not connect_task.done():
                raise DoorlatchError(f"Not done: the server {name} has not finished starting. Try again later.")
            if not connect_task.cancelled() and (error_message := connect_task.result()):
                raise DoorlatchError(f"Not done. {error_message}")
        if name not in self.ready:
            raise DoorlatchError(f"Not done: the server {name} is no longer offered by Doorlatch.")
        return self.ready[name]

    def retry_failed(self) -> None:
        for name in self.configured.keys() - self.ready.keys():
            self._ensure_connect_task(name)

    def reconfigure(self) -> None:
        config, engine = self._context.config, self._context.engine
        servers = config.settings.servers
        desired_names = [name for name in servers if not engine.is_server_hidden(ServerHandle(name))]
        for name in self.configured.keys() - desired_names:
            if name in self.ready:
                self._notify_lists_changed()
            self._remove_backend(self.configured.pop(name))
        for name in desired_names:
            is_forbidden = engine.is_server_forbidden(ServerHandle(name, self._client_context))
            # A different program or URL may have a different protocol generation and capabilities.
            launch = (get_launch_identity(servers[name]), is_forbidden)
            if (previous := self.configured.get(name)) is None or self._launch_identities[name] != launch:
                if previous:
                    self._remove_backend(previous)
                self.configured[name] = Backend(self._context, name, self._client_context, self._client, previous)
            self._launch_identities[name] = launch
            # A change to any of these may fix a failed start.
            current_settings = (servers[name], config.secrets, config.secrets_error, config.bearer_tokens.get(name))
            if name not in self._connect_tasks or (name not in self.ready and self._settings[name] != current_settings):
                self._ensure_connect_task(name)
            self._settings[name] = current_settings

    def set_reading_paused(self, is_paused: bool) -> None:
        for backend in self.configured.values():
            backend.multiplexer.handler.set_reading_paused(is_paused)

    async def close(self, is_graceful: bool) -> None:
        for task in self._connect_tasks.values():
            task.cancel()
        backends, self.configured, self.ready = self.configured, {}, {}
        started = {name for name, task in self._connect_tasks.items() if task.done()}
        await asyncio.gather(
            *(backend.close(is_graceful and backend.name in started) for backend in backends.values()),
            *self._close_tasks,
        )

    def _remove_backend(self, backend: Backend) -> None:
        self._connect_tasks.pop(backend.name).cancel()
        self._close_tasks.add(task := create_background_task(backend.close(is_graceful=False)))
        task.add_done_callback(self._close_tasks.discard)
        self.ready.pop(backend.name, None)

    def _ensure_connect_task(self, name: str) -> asyncio.Task[str | None]:
        if name not in self._connect_tasks or self._connect_tasks[name].done():
            self._connect_tasks[name] = create_background_task(self._start_backend(self.configured[name]))
        return self._connect_tasks[name]

    async def _start_backend(self, backend: Backend) -> str | None:
        try:
            await backend.connect()
        except DoorlatchError as error:
            return str(error)
        self.ready[backend.name] = backend
        if self.log_level:
            create_background_task(backend.set_log_level(self.log_level))
        if self._has_started:
            self._notify_lists_changed()
        return None

    async def _run_startup(self) -> None:
        await wait_with_grace_period(self._connect_tasks.values())
        self._has_started = True

    def _notify_lists_changed(self) -> None:
        for method in LIST_CHANGE_KEYS:
            self._client.notify_change(method)
