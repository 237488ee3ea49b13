import pytest

from doorlatch_consent.scans.collector import ScanCollector
from doorlatch_consent.status import _is_conclusive
from tests.support.consent_site import SitePage
from tests.support.consent_workspace import only_sqlite


@pytest.mark.parametrize(
    ("status", "is_enough"), [(404, True), (410, True), (300, False), (401, False), (403, False), (503, False)]
)
def test_a_site_is_not_clean_if_a_page_that_is_there_was_not_seen(status, is_enough):
    notebook = ScanCollector(None, partial=False)
    notebook.record_visit("untouched", "https://shop.example/")
    notebook.record_status("https://shop.example/basket", status)
    assert _is_conclusive(notebook.coverage) == is_enough


@only_sqlite
def test_a_failed_scan_shows_beside_open_errors_until_one_completes(agent, site):
    def status():
        row = agent("list_sites")["sites"][0]
        return row["state"], row["open_errors"], row["headline"]

    tracking = SitePage("Home", headers=[("Set-Cookie", "_fbp=1")])
    agent.add_site(site.url)
    for page in (tracking, SitePage("Down", 500)):
        site.pages["/"] = page
        agent.scan(states=["untouched"])
    agent("scan_site", states=["untouched"], wait_seconds=0)
    assert status() == ("problems", 1, "1 problem to fix, and the last scan failed")
    site.pages["/"] = tracking
    agent.run_pending_jobs()
    assert status() == ("problems", 1, "1 problem to fix")
