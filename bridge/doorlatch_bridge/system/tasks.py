"""Background tasks that are protected from garbage collection until they finish."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_running_tasks: set[asyncio.Task[Any]] = set()


def create_background_task[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.get_running_loop().create_task(coroutine)
    _running_tasks.add(task)
    task.add_done_callback(_running_tasks.discard)
    return task
