"""A schedule is one job that queues its successor relative to its own run, so missed runs coalesce into one."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.constants import CADENCE_SECONDS, Cadence
from doorlatch_consent.jobs import queue
from doorlatch_consent.operator_settings import OperatorLimits
from doorlatch_consent.store.operations import Schedule


def get_job_kind(schedule: Schedule) -> str:
    return f"{schedule.kind}_schedule"


def clamp_cadence(cadence: Cadence, limits: OperatorLimits) -> Cadence:
    return max(cadence, limits.fastest_cadence, key=CADENCE_SECONDS.__getitem__)


def schedule_next_run(session: Session, schedule: Schedule, limits: OperatorLimits) -> None:
    """A new schedule runs at once. A run that is under way calls this itself when it ends."""
    jobs = queue.list_pending_jobs(session, get_job_kind(schedule), schedule.id)
    if any(job.holder for job in jobs):
        return
    queue.cancel_jobs(session, schedule.id)
    if not schedule.paused:
        queue.add_job(session, get_job_kind(schedule), schedule.id, delay=get_delay(schedule, limits))


def is_due(schedule: Schedule, limits: OperatorLimits) -> bool:
    """Since its job was queued, the schedule may have been paused, or the operator's limit lowered."""
    return not schedule.paused and get_delay(schedule, limits) == 0


def get_delay(schedule: Schedule, limits: OperatorLimits) -> float:
    """Seconds until `schedule` is due; 0 if `last_run_at` is in the future."""
    if (schedule.last_run_at or 0) > clock.now() + clock.MAX_SKEW_SECONDS:
        return 0
    due = (schedule.last_run_at or 0) + CADENCE_SECONDS[clamp_cadence(schedule.cadence, limits)]
    return max(0, due - clock.now())


def get_next_run_time(session: Session, schedule: Schedule) -> float | None:
    """None while it is paused, or running."""
    jobs = queue.list_pending_jobs(session, get_job_kind(schedule), schedule.id)
    return min((job.due_at for job in jobs if not job.holder), default=None)


def finish_run(session: Session, schedule: Schedule, limits: OperatorLimits, result: str) -> None:
    schedule.last_run_at, schedule.last_result = clock.now(), result
    schedule_next_run(session, schedule, limits)


def on_failure(session: Session, failure: queue.JobFailure) -> None:
    if schedule := session.get(Schedule, failure.job.subject):
        schedule.last_result = f"failed: {failure.reason}"
        if failure.is_final:  # this run is over, but the schedule goes on
            finish_run(session, schedule, failure.limits, schedule.last_result)


def get_scan_schedule(session: Session, site_id: str) -> Schedule | None:
    return session.scalar(select(Schedule).filter_by(site_id=site_id, kind="scan"))
