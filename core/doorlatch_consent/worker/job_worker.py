"""Runs due jobs, each on its own thread. Any number of workers can share one database."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from doorlatch_consent import clock
from doorlatch_consent.jobs import queue
from doorlatch_consent.store.key_storage import KeyUnavailableError
from doorlatch_consent.store.workspace import ConsentWorkspace, StoreUnavailableError
from doorlatch_consent.worker.clock_recovery import reschedule_stalled_jobs
from doorlatch_consent.worker.job_kinds import JOB_KINDS
from doorlatch_core.base.errors import DoorlatchError

# Each poll reads the wall clock again, so a computer that resumes from sleep soon runs overdue jobs.
POLL_INTERVAL_SECONDS = 2.0
MAX_INTERRUPTIONS = 3
KEY_RETRY_SECONDS = 60
STALL_CHECK_SECONDS = 60

log = logging.getLogger(__name__)


class JobWorker:
    """Leases due jobs and runs each on its own thread."""

    def __init__(self, workspace: ConsentWorkspace) -> None:
        self.workspace = workspace
        self._active_leases: dict[str, queue.JobLease] = {}  # by holder; a job's thread removes its own entry
        self._renewed_at = clock.now()
        self._stall_checked_at = -math.inf
        self._is_stopping = False
        self._postponed_at: dict[str, float] = {}  # by job id

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run_until_stopped, name="consent worker", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_stopping = True
            self.workspace.worker_wakeup.set()
            thread.join()
            if self._active_leases:
                with suppress(StoreUnavailableError), self.workspace.begin_write() as session:
                    queue.release_leases(session, list(self._active_leases.values()))

    def run_until_idle(self) -> float | None:
        """Return the seconds until the next job is due, or None if the queue is empty."""
        while True:
            was_idle = not self._active_leases  # a job that ends during this iteration may queue another
            due_at = self._start_due_jobs()
            if was_idle and not self._active_leases and not self.workspace.worker_wakeup.is_set():
                return None if due_at is None else max(0.0, due_at - clock.now())
            self.workspace.worker_wakeup.wait(POLL_INTERVAL_SECONDS if self._active_leases else 0)

    def _run_until_stopped(self) -> None:
        while not self._is_stopping:
            wait_seconds = POLL_INTERVAL_SECONDS
            try:
                if (due_at := self._start_due_jobs()) is not None:
                    wait_seconds = min(wait_seconds, max(0.05, due_at - clock.now()))
            except Exception:
                log.exception("The consent worker could not look for jobs, and will try again.")
            if not self._is_stopping:
                self.workspace.worker_wakeup.wait(wait_seconds)

    def _start_due_jobs(self) -> float | None:
        """Start the due jobs, and return the time at which the next is due. If none is due, nothing is written."""
        self.workspace.worker_wakeup.clear()
        # Leases use the wall clock: after a system sleep, this worker must not lease its running jobs again.
        if self._active_leases and abs(clock.now() - self._renewed_at) > queue.LEASE_SECONDS / 6:
            with self.workspace.begin_write() as session:
                queue.renew_leases(session, list(self._active_leases.values()))
            self._renewed_at = clock.now()
        if not 0 <= (now := clock.now()) - self._stall_checked_at < STALL_CHECK_SECONDS:
            reschedule_stalled_jobs(self.workspace)
            self._stall_checked_at = now
        while True:
            active_counts = Counter(job.kind for job in list(self._active_leases.values()))
            kinds = [name for name, kind in JOB_KINDS.items() if active_counts[name] < kind.max_concurrency]
            postponed_ids = self._get_postponed_ids()
            with self.workspace.begin_read() as session:
                due_at = queue.get_next_due_time(session, kinds, postponed_ids)
            if due_at is None or due_at > clock.now() or self._is_stopping:
                return due_at
            with self.workspace.begin_write() as session:
                lease = queue.lease_job(session, kinds, postponed_ids)
            if lease:
                self._active_leases[lease.holder] = lease
                threading.Thread(target=self._run_job, args=[lease], name=f"consent {lease.kind}", daemon=True).start()

    def _run_job(self, job: queue.JobLease) -> None:
        try:
            try:
                self._run_attempt(job)
            except StoreUnavailableError:
                raise
            except KeyUnavailableError as error:
                self._postpone_job(job, str(error))
            except DoorlatchError as error:
                self._record_failure(job, str(error))
            except Exception as error:
                log.exception("A consent job (%s) crashed.", job.kind)
                self._record_failure(
                    job, f"Doorlatch failed unexpectedly ({type(error).__name__}). Try again; its log has more."
                )
        except StoreUnavailableError as error:
            log.warning("A consent job (%s) will be run again. %s", job.kind, error)
        finally:
            del self._active_leases[job.holder]
            self.workspace.worker_wakeup.set()

    def _run_attempt(self, job: queue.JobLease) -> None:
        kind = JOB_KINDS[job.kind]
        if job.attempt > len(kind.retry_delays) + MAX_INTERRUPTIONS:
            raise DoorlatchError("It was interrupted several times. Start it again, and leave Doorlatch running.")
        store_result = kind.run_job(self.workspace, job)
        with self.workspace.begin_write() as session:
            if row := queue.get_leased_job(session, job):
                session.delete(row)
                store_result(session)

    def _postpone_job(self, job: queue.JobLease, reason: str) -> None:
        """The attempt does not count, and `job` stays due for any worker that can reach the key."""
        self._postponed_at[job.id] = clock.now()
        with self.workspace.begin_write() as session:
            if queue.get_leased_job(session, job):
                queue.release_leases(session, [job])
                JOB_KINDS[job.kind].on_failure(
                    session, queue.JobFailure(job, reason, False, self.workspace.settings.limits)
                )

    def _get_postponed_ids(self) -> list[str]:
        for job_id, postponed_at in list(self._postponed_at.items()):
            if abs(clock.now() - postponed_at) >= KEY_RETRY_SECONDS:
                del self._postponed_at[job_id]
        return list(self._postponed_at)

    def _record_failure(self, job: queue.JobLease, reason: str) -> None:
        kind = JOB_KINDS[job.kind]
        with self.workspace.begin_write() as session:
            if self._is_stopping or (row := queue.get_leased_job(session, job)) is None:
                return
            if is_final := job.attempt > len(kind.retry_delays):
                session.delete(row)
            else:
                row.holder, row.due_at = None, clock.now() + kind.retry_delays[job.attempt - 1]
            kind.on_failure(session, queue.JobFailure(job, reason, is_final, self.workspace.settings.limits))
