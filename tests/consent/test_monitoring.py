"""Schedules, limits, alerts, the install check, domains and templates."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import dns.message
import dns.rrset
import pytest

from doorlatch_consent import api, clock
from doorlatch_consent.constants import DAY, HOUR
from doorlatch_consent.operator_settings import DirectoryDestination, NameserverSettings, OperatorLimits
from tests.support.consent_site import SitePage
from tests.support.consent_workspace import NO_BROWSER, ConsentAgent, only_sqlite


def list_alerts(agent, **arguments):
    return sorted(alert["kind"] for alert in agent("list_alerts", **arguments)["alerts"])


def test_a_schedule_fires_and_what_was_missed_runs_once(agent, site, pass_time):
    """Through the function that the desktop host calls, from several hosts at a time."""
    (agent.workspace.directory / "settings.toml").write_text(f'browser = "{NO_BROWSER}"')
    site.pages |= {"/": "Home", "/robots.txt": "User-agent: *\nDisallow: /"}
    agent.add_site(site.url)
    done = agent.write("set_scan_schedule", cadence="daily", states=["untouched"], respect_robots=False)
    assert "ignoring its robots.txt" in done["summary"]
    assert 0 < api.run_due_jobs() <= HOUR and len(site.get_requests_for("/")) == 1
    pass_time(DAY - 600)
    assert 0 < api.run_due_jobs() <= 600 and len(site.get_requests_for("/")) == 1
    pass_time(9 * DAY)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: api.run_due_jobs(), range(3)))
    assert len(site.get_requests_for("/")) == 2
    assert [scan["status"] for scan in agent("list_scans")["scans"]] == ["completed"] * 2

    agent.write("set_scan_schedule", paused=True)
    pass_time(9 * DAY)
    agent.run_pending_jobs()
    schedule = agent("get_scan_schedule")["schedule"]
    assert (len(site.get_requests_for("/")), schedule["next_run_at"], schedule["states"]) == (2, None, ["untouched"])
    agent.write("set_scan_schedule", paused=False)
    agent.run_pending_jobs()
    assert len(site.get_requests_for("/")) == 3


def test_limits_are_named_and_clamps_reported(agent):
    agent.workspace.settings.limits = OperatorLimits(sites=1, pages_per_scan=5, fastest_cadence="daily")
    agent.add_site()
    assert "limit on sites (1)" in agent.expect_refusal("create_site", domain="two.localhost")
    done = agent.write("set_scan_schedule", cadence="hourly", pages=50)
    assert done["clamped"] == [
        {"limit": "pages_per_scan", "asked": 50, "applied": 5},
        {"limit": "fastest_cadence", "asked": "hourly", "applied": "daily"},
    ]
    assert "hourly was asked for, but the limit is daily" in done["summary"]
    assert agent("scan_site", pages=6, wait_seconds=0)["clamped"][0]["applied"] == 5
    usage = agent("get_usage")
    assert [usage[name]["used"] for name in ("sites", "pages_per_scan", "fastest_cadence")] == [1, 5, "daily"]


@only_sqlite
def test_a_shared_server_keeps_scans_off_its_own_machine(agent, site):
    agent.add_site(site.url)
    agent.workspace.settings.public_url = "https://consent.example"
    assert "only public sites" in agent.expect_refusal("create_site", domain="localhost:8000")
    assert "private network" in agent.scan()["scan"]["error"] and site.requests == []


def test_alerts_arise_once_and_can_be_closed(agent, site):
    site.pages["/"] = "Home"
    agent.add_site(site.url)
    agent.scan()
    assert list_alerts(agent) == []
    site.pages["/"] = SitePage(headers=[("Set-Cookie", "_fbp=1")])
    agent.scan(), agent.scan()
    assert list_alerts(agent) == ["new_issue", "new_tracker"]
    agent.write("acknowledge_alert", alert="new_tracker")
    assert list_alerts(agent, status="open") == ["new_issue"]
    agent.write("resolve_alert", alert="new_tracker", note="Removed.")
    agent.write("resolve_alert", alert=agent("list_alerts")["alerts"][0]["id"])

    site.pages["/"] = SitePage(status=500)
    agent.scan(), agent.scan()
    assert list_alerts(agent) == ["scan_failed"]
    site.pages["/"] = "Home"
    agent.scan()
    assert list_alerts(agent) == [] and len(list_alerts(agent, status="all")) == 3
    assert list_alerts(ConsentAgent(agent.workspace, site=agent.add_site("other.localhost")), status="all") == []


def test_a_missing_banner(agent, site):
    def check(markup):
        site.pages["/"] = markup
        assert agent("check_install", wait_seconds=0)["check_under_way"]
        agent.run_pending_jobs()
        return agent("get_install_status")["status"], list_alerts(agent)

    agent.add_site(site.url)
    assert agent("get_install_status")["status"] == "not_checked"
    assert check("Home") == ("missing", [])
    snippet = agent.publish()["install"]["snippet"]
    assert check(f"<!-- {snippet} -->") == ("missing", ["banner_missing"])
    assert check(snippet.replace("site_", "site_0")) == ("wrong_site", ["banner_missing"])
    assert check(snippet) == ("snippet_found", [])
    assert check(SitePage(status=500)) == ("unreachable", [])


def test_a_domain_is_verified_by_a_meta_tag(agent, site, pass_time):
    def status_with(markup):
        site.pages["/"] = markup
        pass_time(20)
        agent.run_pending_jobs()
        return agent("list_domains")["domains"][0]["status"]

    agent.workspace.settings.verified_domains_only = True
    agent.add_site(site.url)
    assert "verify_domain" in agent.scan()["scan"]["error"]
    (old_tag,) = agent.write("verify_domain", method="meta")["to_do"].values()
    (tag,) = agent.write("verify_domain", domain="Shop.localhost", method="meta")["to_do"].values()
    assert status_with(f"<head>{old_tag}</head>") == "pending"
    assert status_with(f"<title>Forum</title><p>A comment: {tag}") == "pending"
    assert status_with(f"<head><noscript><img src=/p></noscript>{tag}</head>") == "verified"
    assert agent.scan()["scan"]["status"] == "completed"


@pytest.fixture
def text_records(workspace):
    """A DNS server on loopback, which the workspace is set to ask."""
    records, stop = {}, threading.Event()

    def serve():
        while not stop.is_set():
            try:
                wire, client_address = server.recvfrom(512)
            except TimeoutError:
                continue
            reply = dns.message.make_response(dns.message.from_wire(wire))
            if text := records.get(name := str(reply.question[0].name)):
                reply.answer.append(dns.rrset.from_text(name, 0, "IN", "TXT", f'"{text}"'))
            server.sendto(reply.to_wire(), client_address)

    with socket.socket(type=socket.SOCK_DGRAM) as server, ThreadPoolExecutor(1) as pool:
        server.bind(("127.0.0.1", 0))
        server.settimeout(0.05)
        workspace.settings.dns = NameserverSettings(*server.getsockname())
        pool.submit(serve)
        yield records
        stop.set()


def test_a_domain_is_verified_by_dns(agent, text_records, pass_time):
    agent.add_site()
    to_do = agent.write("verify_domain")["to_do"]
    agent.run_pending_jobs()
    assert "no TXT record" in agent("list_domains")["domains"][0]["last_result"]
    text_records[f"{to_do['record_name']}."] = to_do["record_value"]
    pass_time(20)
    agent.run_pending_jobs()
    assert agent("list_domains")["domains"][0]["status"] == "verified"


def test_templates(agent):
    first, second = agent.add_site("a.localhost"), agent.add_site("b.localhost")
    agent("update_banner", site=first, changes={"layout": "center", "privacy_url": "/a"}, confirm=True)
    agent("update_banner", site=second, changes={"privacy_url": "/b"}, confirm=True)
    agent.write("save_template", site=first, name="House style")
    assert agent("get_template", template="house")["template"]["config"]["layout"] == "center"
    agent.write("apply_template", site=second, template="House style")
    config = agent("get_banner", site=second)["config"]
    assert (config["layout"], config["privacy_url"]) == ("center", "/b")
    assert "limited to one" in ConsentAgent(agent.workspace, site=second).expect_refusal(
        "delete_template", template="House style"
    )
    agent.write("delete_template", template="House style")
    for template in agent("list_templates")["templates"]:
        assert agent("apply_template", site=first, template=template["id"])["lint"]["errors"] == []
        assert "built in" in agent.expect_refusal("delete_template", template=template["name"])


@only_sqlite
def test_a_lowered_cadence_holds_at_once_and_after_a_failure(agent, pass_time, tmp_path):
    def state():
        (schedule,) = agent("list_export_schedules")["schedules"]
        wait = datetime.fromisoformat(schedule["next_run_at"]).timestamp() - clock.now()
        return schedule["last_result"].split()[0], round(wait / HOUR)

    settings = agent.workspace.settings
    settings.destinations["archive"] = DirectoryDestination(str(tmp_path))
    agent.add_site()
    agent.write("create_export_schedule", destination="archive", cadence="hourly")
    agent.run_pending_jobs()
    settings.limits.fastest_cadence = "daily"
    del settings.destinations["archive"]
    pass_time(HOUR)
    agent.run_pending_jobs()
    assert state() == ("wrote", 23)
    for _ in range(4):  # the run, and its three retries
        pass_time(DAY)
        agent.run_pending_jobs()
    assert state() == ("failed:", 24)
