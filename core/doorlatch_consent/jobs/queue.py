"""A durable queue. A job is leased to one worker, and its result is stored only while that worker still holds it."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.operator_settings import OperatorLimits
from doorlatch_consent.store.operations import QueuedJob

LEASE_SECONDS = 30

# Stores a job's result, in the transaction that removes the job.
ResultWriter = Callable[[Session], None]


@dataclass(frozen=True)
class JobLease:
    """A job as leased to one worker, identified by `holder`."""

    id: str
    kind: str
    subject: str
    payload: dict[str, Any]
    attempt: int
    holder: str


@dataclass(frozen=True)
class JobFailure:
    """A failed attempt at a job."""

    job: JobLease
    reason: str
    is_final: bool  # its retries are used up
    limits: OperatorLimits


def add_job(session: Session, kind: str, subject: str, payload: dict[str, Any] | None = None, delay: float = 0) -> None:
    session.add(QueuedJob(kind=kind, subject=subject, payload=payload or {}, due_at=clock.now() + delay))
    session.info["queued"] = True


def list_pending_jobs(session: Session, kind: str, subject: str) -> list[QueuedJob]:
    return list(session.scalars(select(QueuedJob).where(QueuedJob.kind == kind, QueuedJob.subject == subject)))


def cancel_jobs(session: Session, subject: str, kind: str | None = None) -> None:
    """A running job continues, but its result is discarded."""
    statement = delete(QueuedJob).where(QueuedJob.subject == subject)
    session.execute(statement.where(QueuedJob.kind == kind) if kind else statement)


def get_next_due_time(session: Session, kinds: Collection[str], excluded_ids: Collection[str] = ()) -> float | None:
    return session.scalar(
        select(func.min(QueuedJob.due_at)).where(QueuedJob.kind.in_(kinds), QueuedJob.id.not_in(excluded_ids))
    )


def lease_job(session: Session, kinds: Collection[str], excluded_ids: Collection[str] = ()) -> JobLease | None:
    """Needs a write session. A job whose worker died is due again once its lease has expired."""
    job = session.scalar(
        select(QueuedJob)
        .where(QueuedJob.due_at <= clock.now(), QueuedJob.kind.in_(kinds), QueuedJob.id.not_in(excluded_ids))
        .order_by(QueuedJob.due_at)
        .limit(1)
    )
    if job is None:
        return None
    job.holder = holder = secrets.token_hex(8)
    job.due_at, job.attempts = clock.now() + LEASE_SECONDS, job.attempts + 1
    return JobLease(job.id, job.kind, job.subject, job.payload, job.attempts, holder)


def get_leased_job(session: Session, lease: JobLease) -> QueuedJob | None:
    return session.scalar(select(QueuedJob).where(QueuedJob.id == lease.id, QueuedJob.holder == lease.holder))


def renew_leases(session: Session, leases: Collection[JobLease]) -> None:
    holders = [lease.holder for lease in leases]
    session.execute(update(QueuedJob).where(QueuedJob.holder.in_(holders)).values(due_at=clock.now() + LEASE_SECONDS))


def release_leases(session: Session, leases: Collection[JobLease]) -> None:
    """For a worker that is stopping, or that lacks the key. The attempt does not count."""
    statement = update(QueuedJob).where(QueuedJob.holder.in_([lease.holder for lease in leases]))
    session.execute(statement.values(due_at=clock.now(), holder=None, attempts=QueuedJob.attempts - 1))
