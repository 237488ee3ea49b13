"""FIFO ordering for tasks. Without it, a task that arrives as a wait ends overtakes those that are still resuming."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable


class FifoSequencer:
    """Runs lookups concurrently and returns their results in FIFO order."""

    def __init__(self) -> None:
        self._waiters: OrderedDict[asyncio.Event, None] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._waiters)

    async def run_in_order[T](self, lookup: Callable[[], Awaitable[T]]) -> T:
        """Await `lookup`, then wait for all earlier callers.

        If this caller had to wait and the result is not None, call `lookup` again, because the result may be stale.
        """
        self._waiters[waiter := asyncio.Event()] = None
        try:
            result = await lookup()
            if next(iter(self._waiters)) is waiter:
                return result
            await waiter.wait()
            return result if result is None else await lookup()
        finally:
            del self._waiters[waiter]
            if self._waiters:
                next(iter(self._waiters)).set()
