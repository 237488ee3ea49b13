"""Measure the consent workspace through its server processes, with default settings, at 1 and 10 times the base size.

`python -m tests.benchmarks.bench_consent [tools] [scan] [sqlite] [postgresql]`
"""

import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import httpx
import psutil
from mcp import Client
from sqlalchemy import select

from doorlatch_consent import api
from doorlatch_consent.constants import DAY, OPTIONAL_CATEGORIES
from doorlatch_consent.operator_settings import DATABASE_VARIABLE
from doorlatch_consent.records.intake import store_records
from doorlatch_consent.store.operations import ConsentRecord
from doorlatch_consent.trackers.rows import TrackerRow, TrackerTable
from tests.support.consent_server import flood_with_records, open_remote_client, run_consent_server
from tests.support.consent_site import FixtureSite, SitePage, build_shop, upload_files
from tests.support.consent_workspace import NO_BROWSER, ConsentAgent, build_server_parameters, fetch_preview_image
from tests.support.postgres import run_postgres

SCALES = (1, 10)
# The base size. Every count except SITE_COUNT applies to one site; the other sites are empty.
SITE_COUNT, SCAN_COUNT, COOKIE_COUNT, SERVICE_COUNT, VERSION_COUNT = 3, 10, 60, 8, 5
PAGE_COUNT, RECORD_COUNT = 20, 100_000
FLOOD_SECONDS = 10
CALLS = (
    ("list_sites", {}),
    ("get_compliance_status", {"site": "Shop"}),
    ("get_banner", {"site": "Shop"}),
    ("list_scans", {"site": "Shop"}),
    ("list_findings", {"site": "Shop"}),
    ("get_scan_diff", {"site": "Shop"}),
    ("explain_classification", {"site": "Shop", "tracker": "cookie_7"}),
    ("list_alerts", {}),
    ("classify_tracker", {"site": "Shop", "tracker": "cookie_7", "category": "necessary"}),
    ("add_service", {"site": "Shop", "name": "New", "category": "analytics", "trackers": [{"name": "_ga"}]}),
    ("push_config", {"site": "Shop", "environment": "production"}),
)


def print_result(label, result):
    print(f"{label:58} {result}", flush=True)


@contextmanager
def open_scratch_agent():
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, DOORLATCH_HOME=home)
        with api.open_workspace() as workspace:
            yield ConsentAgent(workspace)


async def time_call(client, tool, **arguments):
    start_time = time.perf_counter()
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    return time.perf_counter() - start_time, result.structured_content


def populate_workspace(agent, site, scale):
    """Add sites, services, versions, header-only scans and a tracker table the size of the Open Cookie Database."""
    agent.workspace.settings.browser = NO_BROWSER
    (agent.workspace.directory / "settings.toml").write_text(f'browser = "{NO_BROWSER}"')
    rows = [
        TrackerRow(str(index), "cookie", f"vendor{index}_*", "marketing", purpose="x" * 150) for index in range(2200)
    ]
    api.replace_tracker_table(TrackerTable("Synthetic table", None, None, rows), via="a benchmark")
    agent.add_site(site.url, name="Shop")
    for index in range(SERVICE_COUNT * scale):
        trackers = [{"name": f"cookie_{index * 5 + offset}", "duration": "1 day"} for offset in range(5)]
        agent("add_service", name=f"Service {index}", category="analytics", trackers=trackers, confirm=True)
    for index in range(VERSION_COUNT * scale):
        agent("update_banner", changes={"remember_days": 100 + index}, confirm=True)
        agent.publish()
    for index in range(SCAN_COUNT * scale):
        names = [*(f"cookie_{n}" for n in range(COOKIE_COUNT * scale)), f"new_in_scan_{index}"]
        site.pages["/"] = SitePage(headers=[("Set-Cookie", f"{name}=1") for name in names])
        agent.scan(states=["untouched"])
    for index in range(1, SITE_COUNT * scale):
        agent.add_site(f"site{index}.localhost")


async def measure_tools(agent, scale):
    with FixtureSite() as site:
        await asyncio.to_thread(populate_workspace, agent, site, scale)
    start_time = time.perf_counter()
    with run_consent_server():
        print_result(f"×{scale}: `serve` is ready after", f"{time.perf_counter() - start_time:.2f} s")
    start_time = time.perf_counter()
    async with Client(build_server_parameters(agent.token)) as client:
        await client.list_tools()
        print_result(f"×{scale}: `mcp` has listed its tools after", f"{time.perf_counter() - start_time:.2f} s")
        for tool, arguments in CALLS:
            first_ms, *later_ms = [(await time_call(client, tool, **arguments))[0] * 1000 for _ in range(8)]
            print_result(f"×{scale}: {tool}, median (first)", f"{statistics.median(later_ms):.0f} ms ({first_ms:.0f})")


async def measure_scan(agent, scale):
    page_count = PAGE_COUNT * scale
    with FixtureSite() as site:
        agent.add_site(site.url)
        install = agent.publish()["install"]
        upload_files(site, Path(install["folder"]))
        build_shop(site, pages=page_count, snippet=install["snippet"])
        async with Client(build_server_parameters(agent.token)) as client:
            seconds, report = await time_call(client, "scan_site", pages=page_count, wait_seconds=300)
            while report["scan"]["status"] == "running":
                poll_seconds, report = await time_call(client, "get_scan", wait_seconds=300)
                seconds += poll_seconds
            assert list(report["pages_visited"].values()) == [page_count] * 4
            print_result(f"scan of {page_count} pages in 4 states", f"{seconds:.1f} s")
            for attempt in ("first", "repeated"):
                start_time = time.perf_counter()
                await fetch_preview_image(client, "update_banner", changes={"layout": "bar"})
                print_result(f"preview with an image, {attempt}", f"{(time.perf_counter() - start_time) * 1000:.0f} ms")


async def measure_intake(agent, site_id, database):
    acknowledged_ids = []
    with run_consent_server() as server:
        start_time = time.perf_counter()
        asyncio.get_running_loop().call_later(FLOOD_SECONDS, server.process.kill)
        await flood_with_records(server.url, site_id, acknowledged_ids, lambda: False)
        rate = len(acknowledged_ids) / (time.perf_counter() - start_time)
    with agent.workspace.begin_read() as session:
        lost_ids = set(acknowledged_ids) - set(session.scalars(select(ConsentRecord.id)))
    print_result(
        f"{database}: intake from 64 connections, until the server is killed",
        f"{rate:.0f} per second, {len(lost_ids)} lost",
    )
    assert not lost_ids


def insert_records(workspace, site_id, record_count):
    """Insert `record_count` records spread over one year, with random category choices."""
    rng, start_time = random.Random(1), time.time() - 364 * DAY
    for batch_start in range(0, record_count, 20_000):
        rows = []
        for index in range(batch_start, batch_start + 20_000):
            granted = [name for name in OPTIONAL_CATEGORIES if rng.random() < 0.5]
            refused = [name for name in OPTIONAL_CATEGORIES if name not in granted]
            time_and_version = {
                "at": start_time + index * 363 * DAY / record_count,
                "version": 1 + index * 10 // record_count,
            }
            choices = {"granted": " ".join(granted), "refused": " ".join(refused)}
            rows.append({"id": rng.randbytes(16).hex(), "site_id": site_id, **time_and_version, **choices})
        store_records(workspace, rows)


async def measure_records(agent, scale):
    site_id, record_count, database = agent.add_site(), RECORD_COUNT * scale, agent.workspace.engine.name
    agent.publish()
    insert_records(agent.workspace, site_id, record_count)
    with run_consent_server() as server:
        async with open_remote_client(server.url, agent.token) as client:
            runs = [await time_call(client, "logs_summary", since="2000-01-01") for _ in range(15)]
            assert runs[0][1]["records"] == record_count
            median = statistics.median(seconds for seconds, _ in runs)
            print_result(f"{database}: summary of {record_count:,} records, median", f"{median * 1000:.0f} ms")
            url = (await time_call(client, "logs_export"))[1]["url"]
        process, line_count, start_time = psutil.Process(server.process.pid), 0, time.perf_counter()
        rss_samples = [process.memory_info().rss]
        with httpx.stream("GET", url, trust_env=False, timeout=60) as response:
            for chunk in response.iter_bytes(1 << 20):
                line_count += chunk.count(b"\n")
                rss_samples.append(process.memory_info().rss)
        assert line_count == record_count + 1
        rss_growth_mib = (max(rss_samples) - rss_samples[0]) >> 20
        print_result(
            f"{database}: export of {record_count:,} records",
            f"{time.perf_counter() - start_time:.1f} s, RSS +{rss_growth_mib} MiB",
        )
    await measure_intake(agent, site_id, database)


@contextmanager
def use_postgres():
    with run_postgres(durable=True) as postgres, mock.patch.dict(os.environ):
        os.environ[DATABASE_VARIABLE] = postgres.create_database()
        yield


def main():
    benchmarks = {
        "tools": measure_tools,
        "scan": measure_scan,
        "sqlite": measure_records,
        "postgresql": measure_records,
    }
    for name in [name for name in os.environ if name.startswith("DOORLATCH_CONSENT_")]:
        del os.environ[name]
    for name in sys.argv[1:] or benchmarks:
        for scale in SCALES:
            with use_postgres() if name == "postgresql" else nullcontext(), open_scratch_agent() as agent:
                asyncio.run(benchmarks[name](agent, scale))


if __name__ == "__main__":
    main()
