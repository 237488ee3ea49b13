"""The pool of HTTP client connections. Each runs its own upstream servers, so an idle one is closed."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from doorlatch_bridge.listeners.http.exchange import HttpError
from doorlatch_bridge.listeners.http.session import HttpSession
from doorlatch_bridge.listeners.http.stateless import SharedConnection
from doorlatch_bridge.system.tasks import create_background_task

HttpConnection = HttpSession | SharedConnection
MAX_CLIENTS = 64


class HttpConnectionPool:
    """Holds up to `MAX_CLIENTS` connections by key, and closes each after its idle timeout."""

    def __init__(self) -> None:
        self._connections: dict[object, HttpConnection] = {}
        self._use_counts: Counter[HttpConnection] = Counter()
        self._idle_timers: dict[object, asyncio.TimerHandle] = {}
        self._close_tasks: set[asyncio.Task[None]] = set()

    def get(self, key: object) -> HttpConnection | None:
        return self._connections.get(key)

    def evict_if_full(self) -> None:
        if len(self._connections) >= MAX_CLIENTS:
            if not self._idle_timers:
                raise HttpError(503, f"{MAX_CLIENTS} clients are already connected. Close one, then try again.")
            self.remove(min(self._idle_timers, key=lambda key: self._idle_timers[key].when()))

    @contextmanager
    def acquire(self, key: object, connection: HttpConnection) -> Iterator[None]:
        self._connections[key] = connection
        self._use_counts[connection] += 1
        self._cancel_idle_timer(key)
        try:
            yield
        finally:
            self._use_counts[connection] -= 1
            if not self._use_counts[connection]:
                del self._use_counts[connection]
                if self._connections.get(key) is connection:
                    self._idle_timers[key] = asyncio.get_running_loop().call_later(
                        connection.idle_timeout_seconds, self.remove, key
                    )

    def remove(self, key: object) -> None:
        self._cancel_idle_timer(key)
        if connection := self._connections.pop(key, None):
            self._close_tasks.add(task := create_background_task(connection.close()))
            task.add_done_callback(self._close_tasks.discard)

    def remove_all(self) -> None:
        for key in list(self._connections):
            self.remove(key)

    async def close(self) -> None:
        self.remove_all()
        await asyncio.gather(*self._close_tasks)

    def _cancel_idle_timer(self, key: object) -> None:
        if timer := self._idle_timers.pop(key, None):
            timer.cancel()
