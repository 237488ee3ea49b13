"""Background jobs: subprocess jobs, which keep the daemon small and responsive, and scheduled tasks."""

import asyncio
import json
import os
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from doorlatch_bridge.system.environment import get_process_environment
from doorlatch_bridge.system.retry import FailureTracker
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base import codec
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.history.damage_reports import dispatch_damage_report
from doorlatch_core.install.locations import build_command
from doorlatch_core.log.capture import forward_child_logs

MAX_REPLY_BYTES = 64 << 20
EXIT_TIMEOUT_SECONDS = 3
MAX_RETRY_DELAY_SECONDS = 600


async def run_subprocess_job[T](
    name: str, result_type: type[T], *arguments: object, on_progress: Callable[[float], object] = lambda fraction: None
) -> T:
    """Run the job `name` of `doorlatch_desktop.commands.job` in a subprocess. Cancellation ends the subprocess."""
    read_descriptor, write_descriptor = os.pipe()
    forward_child_logs(os.fdopen(read_descriptor, "rb"), "job")
    with os.fdopen(write_descriptor, "wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *build_command("job"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=get_process_environment(),
            limit=MAX_REPLY_BYTES,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    assert process.stdin and process.stdout
    status, value = "failed", _("A part of Doorlatch stopped before it had finished. Try again.")
    try:
        process.stdin.write(codec.encode([name, arguments]) + b"\n")
        async for line in process.stdout:
            if (message := json.loads(line))[0] == "progress":
                on_progress(message[1])
            else:
                status, value = message
    finally:
        process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), EXIT_TIMEOUT_SECONDS)
        if process.returncode is None:
            process.kill()
            await process.wait()
    dispatch_damage_report()
    if status == "failed":
        raise DoorlatchError(value)
    return msgspec.convert(value, result_type)


class ScheduledTask:
    """A coalescing timer that runs `work` when it is due, never concurrently, and never after it is closed.

    If `work` raises, the user is shown `failure_summary` with the cause, and `work` is retried with back-off.
    """

    def __init__(self, work: Callable[[], Awaitable[object]], failure_summary: str) -> None:
        self._work = work
        self._failures = FailureTracker(failure_summary, MAX_RETRY_DELAY_SECONDS)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._is_due = False
        self._is_closed = False

    def schedule_within(self, seconds: float) -> None:
        if not self._is_closed and (self._timer is None or self._timer.when() > self._loop.time() + seconds):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(seconds, self._start)

    def _start(self) -> None:
        self._timer, self._is_due = None, True
        if self._task is None or self._task.done():
            self._task = create_background_task(self._run())

    async def _run(self) -> None:
        while self._is_due:
            self._is_due = False
            try:
                await self._work()
            except Exception as error:
                self.schedule_within(self._failures.record_failure(error))
            else:
                self._failures.record_success()

    async def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
