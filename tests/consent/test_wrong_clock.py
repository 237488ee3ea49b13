"""Retention, scheduled exports and the job queue with a wrong clock."""

import csv
import random
import secrets
from pathlib import Path

import pytest
from sqlalchemy import delete, select

from doorlatch_consent import api, clock
from doorlatch_consent.constants import DAY, HOUR
from doorlatch_consent.jobs import queue
from doorlatch_consent.operator_settings import DirectoryDestination
from doorlatch_consent.records import export, retention
from doorlatch_consent.records.expiry import compute_expiry
from doorlatch_consent.records.intake import store_records
from doorlatch_consent.store.models import Scan, Site, WorkspaceProperty
from doorlatch_consent.store.operations import ConsentRecord, QueuedJob
from doorlatch_consent.worker.clock_recovery import reschedule_stalled_jobs
from doorlatch_consent.worker.job_worker import JobWorker
from tests.support.consent_workspace import only_sqlite
from tests.support.released_formats import install_fixture

CLOCK_ERROR = 800 * DAY


def add_record(workspace, site_id):
    record_id = secrets.token_hex(16)
    row = {"id": record_id, "site_id": site_id, "at": clock.now(), "version": 1, "granted": "", "refused": "analytics"}
    store_records(workspace, [row])
    return record_id


def list_ids(workspace, model=ConsentRecord):
    with workspace.begin_read() as session:
        return set(session.scalars(select(model.id)))


def read_exported_ids(*paths):
    return sorted(row["id"] for path in paths for row in csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture
def run_after(workspace, pass_time):
    """Moves the clock by each offset in turn, and runs the due jobs in a new worker after each."""

    def run_jobs(*offsets):
        for offset in offsets:
            pass_time(offset)
            JobWorker(workspace).run_until_idle()

    return run_jobs


@pytest.mark.parametrize("has_heartbeats", [True, False])
def test_clock_ahead_deletes_nothing(agent, workspace, site, run_after, monkeypatch, has_heartbeats):
    monkeypatch.setattr(retention, "MIN_RETAINED_SCANS", 1)
    site.pages["/"] = "Home"
    site_id = agent.add_site(site.url, retention_days=30)
    for _ in range(2):
        agent.scan(states=["untouched"])
    record_id = add_record(workspace, site_id)
    export_path = agent("logs_export")["path"]
    if not has_heartbeats:
        with workspace.begin_write() as session:
            assert (
                session.execute(
                    delete(WorkspaceProperty).where(WorkspaceProperty.name == "retention-heartbeats")
                ).rowcount
                == 1
            )

    run_after(CLOCK_ERROR, 2 * HOUR, DAY, -CLOCK_ERROR, CLOCK_ERROR, CLOCK_ERROR)
    agent.write("update_site", retention_days=20)
    run_after(0)

    assert list_ids(workspace) == {record_id}
    assert len(list_ids(workspace, Scan)) == 2
    assert read_exported_ids(export_path) == read_exported_ids(agent("logs_export")["path"]) == [record_id]


def test_released_workspace_survives_first_run_with_clock_ahead(pass_time):
    install_fixture("consent")
    with api.open_workspace() as workspace:
        with workspace.begin_write() as session:
            site = session.scalars(select(Site)).first()
            site_id, created_at = site.id, site.created_at
            session.execute(
                delete(QueuedJob).where(QueuedJob.kind != "retention")
            )  # scans and deliveries need their servers
        pass_time(created_at - clock.now())
        add_record(workspace, site_id)
        expected = list_ids(workspace), list_ids(workspace, Scan)
        pass_time(10 * CLOCK_ERROR)
        assert JobWorker(workspace).run_until_idle() == pytest.approx(HOUR, abs=600)
        assert (list_ids(workspace), list_ids(workspace, Scan)) == expected


@pytest.mark.parametrize("clock_error", [0, CLOCK_ERROR, -CLOCK_ERROR])
def test_record_is_deleted_on_time_after_clock_correction(agent, workspace, run_after, clock_error):
    record_id = add_record(workspace, agent.add_site(retention_days=4))
    run_after(DAY, clock_error, -clock_error, DAY, DAY, DAY - HOUR)
    assert list_ids(workspace) == {record_id}
    run_after(HOUR + 60)
    assert list_ids(workspace) == set()


def test_record_received_with_clock_behind_is_kept_for_the_full_period(agent, workspace, run_after):
    site_id = agent.add_site(retention_days=4)
    run_after(*[DAY] * 5, -CLOCK_ERROR)
    record_id = add_record(workspace, site_id)
    run_after(CLOCK_ERROR, DAY, DAY, DAY)
    assert list_ids(workspace) == {record_id}
    run_after(DAY, DAY)
    assert list_ids(workspace) == set()


@only_sqlite
def test_monthly_use_deletes_eventually(agent, workspace, run_after):
    add_record(workspace, agent.add_site(retention_days=30))
    run_after(*[30 * DAY] * 6)
    assert list_ids(workspace) == set()


def test_scheduled_exports_write_each_record_once(agent, workspace, pass_time, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "PAGE_ROWS", 2)
    site_id, worker, expected = agent.add_site(), JobWorker(workspace), []
    for name in ("first", "second"):
        workspace.settings.destinations[name] = DirectoryDestination(str(tmp_path / name))
        agent("create_export_schedule", destination=name, cadence="hourly", confirm=True)
    for offset in (0, CLOCK_ERROR, -CLOCK_ERROR, 2 * HOUR, -CLOCK_ERROR, CLOCK_ERROR, -600, CLOCK_ERROR + DAY):
        pass_time(5)  # the next record is dated later than the last export's cutoff
        expected.append(add_record(workspace, site_id))
        pass_time(offset)
        expected += [add_record(workspace, site_id) for _ in range(2)]
        worker.run_until_idle()
        for name in ("first", "second"):
            assert read_exported_ids(*tmp_path.glob(f"{name}/*/*")) == sorted(expected), offset
    pass_time(2 * HOUR)
    worker.run_until_idle()
    with workspace.begin_read() as session:
        assert (
            session.scalars(
                select(WorkspaceProperty.name).where(WorkspaceProperty.name.startswith("export-position:"))
            ).all()
            == []
        )


def test_record_that_arrives_during_an_export_is_written_once(agent, workspace, run_after, tmp_path, monkeypatch):
    site_id, expected, read_rows = agent.add_site(), [], export._fetch_rows
    workspace.settings.destinations["archive"] = DirectoryDestination(str(tmp_path / "archive"))
    agent("create_export_schedule", destination="archive", confirm=True)

    def insert_and_read_rows(connection, query):
        if not expected:
            with monkeypatch.context() as patch:
                timestamp = clock.now() - HOUR
                patch.setattr(clock, "now", lambda: timestamp)
                expected.append(add_record(workspace, site_id))
        return read_rows(connection, query)

    monkeypatch.setattr(export, "_fetch_rows", insert_and_read_rows)
    run_after(0, DAY + 60, DAY + 60)
    assert len(expected) == 1 and read_exported_ids(*tmp_path.glob("archive/*/*")) == expected


@pytest.mark.parametrize("clock_error", [0, 2 * DAY, CLOCK_ERROR])
def test_only_stalled_jobs_are_rescheduled(workspace, pass_time, clock_error):
    pass_time(clock_error)
    with workspace.begin_write() as session:
        queue.add_job(session, "scan", "leased")
        queue.lease_job(session, ["scan"])
        queue.add_job(session, "scan", "queued")
        session.add(QueuedJob(kind="delivery", subject="retry", payload={}, attempts=3, due_at=clock.now() + 1800))
    pass_time(-clock_error)
    start = clock.now()
    reschedule_stalled_jobs(workspace)
    with workspace.begin_read() as session:
        delays = {job.subject: job.due_at - start for job in session.scalars(select(QueuedJob))}
    assert delays == pytest.approx({"leased": 30, "queued": 0, "retry": 0 if clock_error else 1800}, abs=14)


def test_no_timestamp_expires_before_its_true_age_reaches_keep_days():
    generator, expired_count = random.Random(15), 0
    for _ in range(200):
        keep_days, true_time = generator.choice([1, 7, 30, 730]), 1.8e9
        clock_error = generator.choice([-1, 1]) * generator.uniform(400, 4000) * DAY
        true_times = {true_time: true_time}  # by heartbeat
        for _ in range(30):
            true_time += generator.uniform(0, DAY)
            now = true_time + generator.choice([0, clock_error])
            expiry = compute_expiry(list(true_times), keep_days, now)
            start, end = expiry.backdated_range or (0, 0)
            for timestamp, written_at in true_times.items():
                if timestamp < expiry.cutoff and not start <= timestamp <= end:
                    assert true_time - written_at >= keep_days * DAY - 1
                    expired_count += 1
            true_times[now] = true_time
    assert expired_count > 1000
