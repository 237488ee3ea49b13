"""Reschedule jobs whose `due_at` was computed before the clock was set back."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.jobs import queue, schedules
from doorlatch_consent.operator_settings import OperatorLimits
from doorlatch_consent.records import retention
from doorlatch_consent.store.operations import QueuedJob, Schedule
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_consent.worker.job_kinds import JOB_KINDS


def reschedule_stalled_jobs(workspace: ConsentWorkspace) -> None:
    """Takes the write lock only if a job is stalled."""
    with workspace.begin_read() as session:
        if not _find_stalled_jobs(session, workspace.settings.limits):
            return
    with workspace.begin_write() as session:
        for job in _find_stalled_jobs(session, workspace.settings.limits):
            # The holder may be alive, so it gets one lease period in which to renew.
            job.due_at = clock.now() + (queue.LEASE_SECONDS if job.holder else 0)


def _find_stalled_jobs(session: Session, limits: OperatorLimits) -> list[QueuedJob]:
    """Jobs that are due later than any delay that they can have been given."""
    threshold = clock.now() + clock.MAX_SKEW_SECONDS
    jobs = session.scalars(select(QueuedJob).where(QueuedJob.due_at > threshold, QueuedJob.kind.in_(JOB_KINDS))).all()
    return [job for job in jobs if job.due_at > threshold + _get_max_delay(session, job, limits)]


def _get_max_delay(session: Session, job: QueuedJob, limits: OperatorLimits) -> float:
    if job.holder:
        return queue.LEASE_SECONDS
    if job.attempts:
        return max(JOB_KINDS[job.kind].retry_delays[: job.attempts], default=0)
    if job.kind == "retention":
        return retention.INTERVAL_SECONDS
    schedule = session.get(Schedule, job.subject)
    return schedules.get_delay(schedule, limits) if schedule else 0
