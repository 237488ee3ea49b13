"""Totals, exports and retention."""

import csv
import hashlib
import json
import secrets
from pathlib import Path

import pytest

from doorlatch_consent import clock
from doorlatch_consent.constants import DAY, HOUR
from doorlatch_consent.jobs import queue
from doorlatch_consent.operator_settings import BucketDestination, DirectoryDestination
from doorlatch_consent.records import export
from doorlatch_consent.records.intake import store_records
from tests.support.consent_site import SitePage
from tests.support.consent_workspace import dump_tables, only_sqlite


@pytest.fixture
def add_records(agent):
    site_row = agent.add_site()

    def add(count, granted="analytics", refused="marketing", age=HOUR, site_id=site_row):
        common = {"site_id": site_id, "at": clock.now() - age, "version": 1, "granted": granted, "refused": refused}
        rows = [{"id": secrets.token_hex(16), **common} for _ in range(count)]
        store_records(agent.workspace, rows + rows[:1])
        store_records(agent.workspace, rows[-1:])  # a browser that never heard back sends it again
        return sorted(row["id"] for row in rows)

    return add


def read_record_ids(path):
    return sorted(row["id"] for row in csv.DictReader(Path(path).read_text().splitlines()))


def test_the_summary_counts_each_record_once_and_shows_none(agent, add_records):
    ids = (
        add_records(3, "analytics marketing", "")
        + add_records(2, "", "analytics marketing", age=2 * DAY)
        + add_records(4)
    )
    add_records(7, age=200 * DAY)
    add_records(1, site_id=agent.add_site("other.localhost"))
    summary = agent("logs_summary", site="shop.localhost")
    assert [summary[name] for name in ("records", "accepted_all", "rejected_all", "chose_some")] == [9, 3, 2, 4]
    assert summary["by_category"] == {
        "analytics": {"granted": 7, "refused": 2},
        "marketing": {"granted": 3, "refused": 6},
    }
    assert [day["records"] for day in summary["by_day"]] == [2, 7] and summary["by_version"] == {"1": 9}
    assert not any(record_id in json.dumps(summary) for record_id in ids)
    assert agent("logs_summary", site="shop.localhost", since="2000-01-01")["by_month"][0]["records"] == 7
    assert "Swap" in agent.expect_refusal("logs_summary", since="2001-01-02", until="2001-01-01")
    assert agent("get_usage")["last_30_days"]["records"] == 10


def test_on_a_desktop_an_export_is_a_file(agent, add_records, monkeypatch):
    monkeypatch.setattr(export, "PAGE_ROWS", 3)  # pages must part records that share a time, and lose none
    recent, old = add_records(10), add_records(2, age=5 * DAY)
    add_records(1, site_id=agent.add_site("other.localhost"))
    answer = agent("logs_export", site="shop.localhost")
    assert answer.keys() == {"matched", "id", "expires_at", "path"} and read_record_ids(answer["path"]) == sorted(
        recent + old
    )
    assert Path(answer["path"]).read_text().splitlines()[1].endswith("Z,1,,granted,refused")
    until = str(clock.to_datetime(clock.now() - 5 * DAY).date())
    lines = (
        Path(agent("logs_export", site="shop.localhost", until=until, format="jsonl")["path"]).read_text().splitlines()
    )
    assert [json.loads(line)["id"] for line in lines] == old
    assert json.loads(lines[0])["choices"] == {"analytics": True, "marketing": False}


def test_records_and_exports_go_after_their_time(agent, add_records, pass_time):
    kept, _ = add_records(2), add_records(3, age=40 * DAY)
    agent.write("update_site", retention_days=30)
    path = agent("logs_export")["path"]
    assert read_record_ids(path) == kept
    agent.run_pending_jobs()
    assert len(dump_tables(agent.workspace)["records"]) == 2
    for _ in range(31):
        pass_time(DAY)
        agent.run_pending_jobs()
    assert dump_tables(agent.workspace)["records"] == [] and not Path(path).exists()


def test_an_export_schedule_sends_each_record_once(agent, add_records, pass_time, tmp_path):
    assert "operator" in agent.expect_refusal("create_export_schedule", destination="archive")
    agent.workspace.settings.destinations["archive"] = DirectoryDestination(str(tmp_path))
    assert agent("list_export_destinations")["destinations"] == [{"name": "archive", "kind": "folder"}]
    assert "No destination" in agent.expect_refusal("create_export_schedule", destination=str(tmp_path))
    first = sorted(add_records(3) + add_records(1, age=0))
    agent.write("create_export_schedule", destination="archive", name="Nightly")
    agent.run_pending_jobs()
    second = sorted(add_records(2, age=0) + add_records(1, age=100))  # one from an instance whose clock is behind
    pass_time(DAY + 1)
    agent.run_pending_jobs()
    assert [read_record_ids(file) for file in sorted(tmp_path.glob("*/*"))] == [first, second]

    agent.write("update_export_schedule", schedule="nightly", paused=True)
    pass_time(2 * DAY)
    agent.run_pending_jobs()
    assert (
        len(list(tmp_path.glob("*/*"))) == 2 and agent("list_export_schedules")["schedules"][0]["next_run_at"] is None
    )
    agent.write("delete_export_schedule", schedule="Nightly")
    assert agent("list_export_schedules")["schedules"] == []


@only_sqlite
def test_a_pause_holds_for_a_run_that_was_interrupted(agent, pass_time, tmp_path):
    agent.add_site()
    agent.workspace.settings.destinations["archive"] = DirectoryDestination(str(tmp_path / "archive"))
    agent.write("create_export_schedule", destination="archive")
    with agent.workspace.begin_write() as session:
        queue.lease_job(session, ["export_schedule"])
    agent.write("update_export_schedule", schedule="archive", paused=True)
    pass_time(queue.LEASE_SECONDS + 1)
    agent.run_pending_jobs()
    assert not (tmp_path / "archive").exists()
    agent.write("update_export_schedule", schedule="archive", paused=False)
    agent.run_pending_jobs()
    assert (tmp_path / "archive").exists()


@only_sqlite
def test_an_export_to_s3_is_retried_until_it_is_taken(agent, add_records, site, pass_time, monkeypatch):
    """The storage is a stand-in that answers PutObject."""
    monkeypatch.setenv("DOORLATCH_CONSENT_S3_ACCESS_KEY", "the-key")
    monkeypatch.setenv("DOORLATCH_CONSENT_S3_SECRET_KEY", "the-secret")
    agent.workspace.settings.destinations["cloud"] = BucketDestination(
        f"http://127.0.0.1:{site.port}", "logs", "consent/", "eu-1"
    )
    ids = add_records(2)
    site.pages["*"] = SitePage(status=403)
    agent("create_export_schedule", destination="cloud", confirm=True)
    agent.run_pending_jobs()
    assert agent("list_export_schedules")["schedules"][0]["last_result"].startswith("failed: the storage")
    site.pages["*"] = ""
    pass_time(61)
    agent.run_pending_jobs()
    refused, taken = site.requests
    assert refused.path == taken.path and taken.path.startswith("/logs/consent/shop.localhost/")
    assert taken.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=the-key/")
    assert taken.headers["x-amz-content-sha256"] == hashlib.sha256(taken.body).hexdigest()
    assert all(record_id.encode() in taken.body for record_id in ids)
