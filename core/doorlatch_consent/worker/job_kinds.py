"""The handlers, retry delays and concurrency limit of every kind of job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from doorlatch_consent import domains
from doorlatch_consent.constants import HOUR, MINUTE
from doorlatch_consent.jobs import schedules
from doorlatch_consent.jobs.queue import JobFailure, JobLease, ResultWriter
from doorlatch_consent.notifications import delivery
from doorlatch_consent.records import retention, scheduled_export
from doorlatch_consent.scans import run as scans
from doorlatch_consent.store.workspace import ConsentWorkspace


@dataclass(frozen=True)
class JobKind:
    """The handlers, retry delays in seconds and concurrency limit of one kind of job."""

    run_job: Callable[[ConsentWorkspace, JobLease], ResultWriter]
    # Called after every failed attempt. For a kind with no retries, the first failure is final.
    on_failure: Callable[[Session, JobFailure], None]
    retry_delays: Sequence[float] = ()
    max_concurrency: int = 2


# The schedule that the Standard Webhooks specification suggests: ten attempts over three days.
_DELIVERY_RETRIES = (5, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR)
_DOMAIN_RETRIES = (2, 3, *[10] * 30, *[MINUTE] * 55, *[HOUR] * 71)
_SCHEDULE_RETRIES = (MINUTE, 10 * MINUTE, 30 * MINUTE)

JOB_KINDS = {
    "scan": JobKind(scans.run_job, scans.on_failure),
    "install_check": JobKind(scans.run_install_check_job, scans.on_install_check_failure),
    "scan_schedule": JobKind(scans.run_schedule_job, schedules.on_failure, _SCHEDULE_RETRIES),
    "export_schedule": JobKind(scheduled_export.run_job, schedules.on_failure, _SCHEDULE_RETRIES),
    "delivery": JobKind(delivery.run_job, delivery.on_failure, _DELIVERY_RETRIES, max_concurrency=8),
    "domain_check": JobKind(domains.run_job, domains.on_failure, _DOMAIN_RETRIES, max_concurrency=4),
    "retention": JobKind(retention.run_job, retention.on_failure, max_concurrency=1),
}
