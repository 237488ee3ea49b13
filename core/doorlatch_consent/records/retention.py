"""Each site's hourly job that deletes its expired records, scans and exports."""

from contextlib import suppress

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from doorlatch_consent.constants import DAY, HOUR
from doorlatch_consent.jobs import queue
from doorlatch_consent.records.cutoff import delete_unused_positions
from doorlatch_consent.records.expiry import load_expiry, record_heartbeat
from doorlatch_consent.records.export import FILE_KEEP_DAYS, get_local_path
from doorlatch_consent.store.models import Scan, ScanFinding, Site
from doorlatch_consent.store.operations import ConsentRecord, RecordExport
from doorlatch_consent.store.workspace import ConsentWorkspace

INTERVAL_SECONDS = HOUR
BATCH_ROWS = 2000  # small, so that new records never wait long
SCAN_RETENTION_DAYS = 90
MIN_RETAINED_SCANS = 10  # for diffs and issues, however seldom a site is scanned


def schedule_job(session: Session, site_id: str, delay: float = INTERVAL_SECONDS) -> None:
    record_heartbeat(session)
    queue.cancel_jobs(session, site_id, "retention")
    queue.add_job(session, "retention", site_id, delay=delay)


def run_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    while True:
        with workspace.begin_write() as session:
            expiry = load_expiry(session, session.get_one(Site, job.subject).retention_days)
            is_expired = expiry.build_condition(ConsentRecord.at)
            expired = select(ConsentRecord.id).where(ConsentRecord.site_id == job.subject, is_expired).limit(BATCH_ROWS)
            if not session.connection().execute(delete(ConsentRecord).where(ConsentRecord.id.in_(expired))).rowcount:
                break
    _delete_old_scans(workspace, job.subject)

    def store_result(session: Session) -> None:
        is_expired = load_expiry(session, FILE_KEEP_DAYS).build_condition(
            RecordExport.expires_at - FILE_KEEP_DAYS * DAY
        )
        for export in session.scalars(select(RecordExport).where(RecordExport.site_id == job.subject, is_expired)):
            with suppress(OSError):  # the file is open in another program; the next run deletes it
                get_local_path(workspace, export).unlink(missing_ok=True)
                session.delete(export)
        delete_unused_positions(session)
        schedule_job(session, job.subject)

    return store_result


def _delete_old_scans(workspace: ConsentWorkspace, site_id: str) -> None:
    """Issues and the audit log have separate rows. The newest scan is kept, so that no number is reused."""
    newest_first = select(Scan.id).where(Scan.site_id == site_id).order_by(Scan.number.desc())
    deletable = newest_first.where(
        Scan.id.not_in(newest_first.limit(1)),
        Scan.id.not_in(newest_first.where(Scan.status == "completed").limit(MIN_RETAINED_SCANS)),
    )
    with workspace.begin_read() as session:
        is_expired = load_expiry(session, SCAN_RETENTION_DAYS).build_condition(Scan.finished_at)
        scan_ids = session.scalars(deletable.where(is_expired)).all()
    for scan_id in scan_ids:
        with workspace.begin_write() as session:
            session.execute(delete(ScanFinding).where(ScanFinding.scan_id == scan_id))
            session.execute(delete(Scan).where(Scan.id == scan_id))


def on_failure(session: Session, failure: queue.JobFailure) -> None:
    schedule_job(session, failure.job.subject)
