"""Run the consent workspace's scheduled scans and deliveries while no AI app has its server open."""

import time

from doorlatch_consent.operator_settings import get_database_path, is_workspace_created, load_settings
from doorlatch_core.base.i18n import _
from doorlatch_daemon.runtime.jobs import ScheduledTask, run_subprocess_job

INITIAL_DELAY_SECONDS = 10
POLL_INTERVAL_SECONDS = 60
RETRY_SECONDS = 600


class ConsentScheduler:
    """Starts a subprocess when a consent job is due or the database has changed, and at least every RETRY_SECONDS."""

    def __init__(self) -> None:
        self._due_time = 0.0
        self._last_fingerprint: object = None
        self.poll_task = ScheduledTask(self._run_due_jobs, _("Scheduled website scans and deliveries are not running."))

    def start(self) -> None:
        self.poll_task.schedule_within(INITIAL_DELAY_SECONDS)

    async def close(self) -> None:
        await self.poll_task.close()

    async def _run_due_jobs(self) -> None:
        settings = load_settings()
        # The upper bound detects a clock that was set back.
        is_due = not 0 < self._due_time - time.time() <= RETRY_SECONDS
        if is_workspace_created(settings) and (
            is_due or settings.database_url or self._last_fingerprint != _get_database_fingerprint()
        ):
            seconds: float | None = await run_subprocess_job("run_due_jobs", float | None)  # type: ignore[arg-type]
            # A job queued just as the last run ended is indistinguishable from that run's writes.
            delay_seconds = RETRY_SECONDS if seconds is None else min(seconds, RETRY_SECONDS)
            self._due_time, self._last_fingerprint = time.time() + delay_seconds, _get_database_fingerprint()
            self.poll_task.schedule_within(POLL_INTERVAL_SECONDS if seconds is None else max(seconds, 1))
        self.poll_task.schedule_within(POLL_INTERVAL_SECONDS)


def _get_database_fingerprint() -> object:
    files = (get_database_path(), get_database_path().with_name(f"{get_database_path().name}-wal"))
    return [(file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists()]
