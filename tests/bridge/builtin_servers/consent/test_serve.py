"""`doorlatch consent serve`, on both databases."""

import asyncio
import json

import httpx
import pytest
from anyio import to_thread
from mcp import Client
from mcp_types import Implementation
from sqlalchemy import select

from doorlatch_bridge.builtin_servers.consent.server import build_server
from doorlatch_bridge.builtin_servers.consent.web import build_app
from doorlatch_consent import api, clock
from doorlatch_consent.constants import HOUR
from doorlatch_consent.records.intake import RecordIntake, RecordRejectedError
from doorlatch_consent.store.operations import ConsentRecord
from tests.support.consent_server import (
    ORIGIN,
    build_submission,
    flood_with_records,
    open_remote_client,
    run_consent_server,
)
from tests.support.consent_workspace import NO_BROWSER, dump_tables, only_sqlite
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def site_id(agent):
    added = agent.add_site()
    agent.publish()
    return added


@pytest.fixture
async def web(workspace):
    """The application with no process around it."""
    workspace.settings.public_url = "http://127.0.0.1"
    workspace.settings.limits.records_per_minute_per_address = 20
    transport = httpx.ASGITransport(build_app(workspace), client=("127.0.0.77", 1))
    async with httpx.AsyncClient(
        transport=transport, base_url="http://127.0.0.1", headers={"Origin": ORIGIN}
    ) as client:
        yield client


async def test_a_record_is_checked_and_holds_no_address(agent, site_id, web):
    async def status(record, site=site_id, **headers):
        content = record if isinstance(record, bytes) else json.dumps(record)
        return (await web.post(f"/records/{site}", content=content, headers=headers)).status_code

    good = build_submission("analytics")
    assert [await status(good), await status(good)] == [204, 204]
    assert (
        await status(build_submission(), site="site_0000000000000000")
        == await status(build_submission(), site="%00")
        == 404
    )
    for origin in ("http://other.localhost", "http://shop.localhost.other.localhost", "null", "", "http://["):
        assert await status(build_submission(), Origin=origin) == 403
    for bad in (
        build_submission(version=2),
        build_submission(id="=1+1"),
        build_submission(choices={}),
        build_submission(email="a@b"),
        b"\xff",
    ):
        assert await status(bad) == 400
    assert await status(b" " * 2000) == 413
    assert agent("logs_summary")["records"] == 1 and "127.0.0.77" not in repr(dump_tables(agent.workspace))

    agent("update_banner", changes={"layout": "bar"}, confirm=True)
    agent.publish()
    assert await status(build_submission(version=2)) == 204


@only_sqlite
async def test_the_rate_is_limited_by_name(site_id, web, monkeypatch):
    frozen = clock.now()
    monkeypatch.setattr(clock, "now", lambda: frozen)
    answers = [await web.post(f"/records/{site_id}", json=build_submission()) for _ in range(21)]
    assert [answer.status_code for answer in answers] == [204] * 20 + [429]
    assert "records_per_minute_per_address (20)" in answers[-1].text
    frozen += 60
    assert (await web.post(f"/records/{site_id}", json=build_submission())).status_code == 204


@only_sqlite
async def test_by_default_only_public_addresses_have_a_rate(workspace, site_id, monkeypatch):
    """The addresses are only labels, as a proxy would pass them on. Records that are refused count too."""
    monkeypatch.setattr(clock, "now", lambda: 0)
    intake = RecordIntake(workspace)

    async def status(address):
        with pytest.raises(RecordRejectedError) as refusal:
            await intake.accept_record(site_id, "shop.localhost", address, b"{}")
        return refusal.value.status

    for address in ("127.0.0.1", "172.18.0.2", "2a00:1::1"):
        assert {await status(address) for _ in range(6000)} == {400}
    addresses = ("127.0.0.1", "172.18.0.2", "2a00:1::2", "2a00:2::1")
    assert [await status(address) for address in addresses] == [400, 400, 429, 400]


async def test_a_record_that_was_not_stored_is_not_acknowledged(workspace, site_id, web):
    with workspace.connect(writes=True) as connection:
        connection.exec_driver_sql("DROP TABLE daily_totals")
        connection.commit()
    assert (await web.post(f"/records/{site_id}", json=build_submission())).status_code == 503
    with workspace.begin_read() as session:
        assert session.scalars(select(ConsentRecord)).all() == []


async def test_the_live_banner_is_served(agent, site_id, web):
    address = f"/banners/{site_id}/production/banner.js"
    assert address in agent("get_site")["install"]["snippet"]
    first = await web.get(address)
    assert f'"records":"http://127.0.0.1/records/{site_id}"' in first.text
    assert (await web.get(address, headers={"If-None-Match": first.headers["etag"]})).status_code == 304
    agent("update_banner", changes={"layout": "bar"}, confirm=True)
    agent.publish()
    assert '"layout":"bar"' in (await web.get(address, headers={"If-None-Match": first.headers["etag"]})).text
    for missing in (address.replace("production", "preview"), address.replace("banner.js", "workspace.sqlite3")):
        assert (await web.get(missing)).status_code == 404
    with agent.workspace.connect(writes=True) as connection:
        connection.exec_driver_sql("DROP TABLE releases")
        connection.commit()
    assert '"layout":"bar"' in (await web.get(address)).text


async def test_a_download_needs_its_signature_and_expires(agent, site_id, web, pass_time):
    await web.post(f"/records/{site_id}", json=(record := build_submission()))
    answer, other = agent("logs_export"), agent("logs_export")
    assert answer.keys() == {"matched", "id", "expires_at", "url"}
    assert record["id"] in (await web.get(answer["url"])).text
    for forged in (
        answer["url"].partition("?")[0],
        answer["url"] + "é",
        answer["url"].replace(answer["id"], other["id"]),
    ):
        assert (await web.get(forged)).status_code == 403
    pass_time(HOUR + 1)
    assert (await web.get(answer["url"])).status_code == 403


@only_sqlite
async def test_mcp_refuses_pages_and_strangers(agent, web):
    assert (await web.post("/mcp", headers={"Authorization": f"Bearer {agent.token}"})).status_code == 403
    del web.headers["Origin"]
    for headers in ({}, {"Authorization": "Bearer dlc_wrong"}, {"Authorization": f"Basic {agent.token}"}):
        assert (await web.post("/mcp", headers=headers)).status_code == 401


@pytest.mark.timeout(300)
async def test_two_instances_share_the_work_and_a_kill_loses_nothing(agent, site):
    settings = f'browser = "{NO_BROWSER}"\nallow_private = ["127.0.0.0/8"]'
    (agent.workspace.directory / "settings.toml").write_text(settings)
    site.pages |= {"/": "Home", "/hook": "Thanks"}
    site_id = agent.add_site(site.url)
    agent.publish()
    with run_consent_server() as first, run_consent_server() as second:
        assert first.url.startswith("http://127.0.0.1:")
        for served, mode in ((first, "legacy"), (second, "auto")):
            introduction = Implementation(name=f"Büro {mode}", version="1")
            async with open_remote_client(served.url, agent.token, mode=mode, client_info=introduction) as client:
                hook = {"url": f"http://127.0.0.1:{site.port}/hook", "name": mode, "events": ["scan.completed"]}
                assert not (await client.call_tool("create_webhook", hook | {"confirm": True})).is_error
                assert api.read_audit_log()[0].client == introduction.name
        agent("set_scan_schedule", states=["untouched"], confirm=True)
        wait_until(lambda: {hook["last_result"] for hook in agent("list_webhooks")["webhooks"]} == {"delivered"})
        assert (len(site.get_requests_for("/")), len(site.get_requests_for("/hook"))) == (1, 2)

        to_first, to_second = [], []

        def kill_in_mid_flow():
            if len(to_first) >= 300:
                first.process.kill()

        await asyncio.gather(
            flood_with_records(first.url, site_id, to_first, kill_in_mid_flow, visitor_count=16),
            flood_with_records(
                second.url, site_id, to_second, lambda: len(to_first) >= 300 and to_second, visitor_count=16
            ),
        )
        with agent.workspace.begin_read() as session:
            assert set(session.scalars(select(ConsentRecord.id))) >= {*to_first, *to_second}
        wait_until(lambda: agent("logs_summary")["records"] == len(dump_tables(agent.workspace)["records"]))


@only_sqlite
async def test_calls_that_wait_leave_threads_for_visitors(agent, site_id):
    agent("scan_site", wait_seconds=0)  # no worker runs here, so the scan stays queued
    waiting = asyncio.Event()

    async def progress(*_):
        waiting.set()

    async with Client(build_server(lambda _: agent.caller)) as client:
        call = asyncio.create_task(client.call_tool("get_scan", {"wait_seconds": 60}, progress_callback=progress))
        await waiting.wait()
        assert to_thread.current_default_thread_limiter().borrowed_tokens == 0
        agent.workspace.settings.verified_domains_only = True  # so that the scan ends without a request
        await asyncio.to_thread(agent.run_pending_jobs)
        assert (await call).structured_content["scan"]["status"] == "failed"
