"""The limits in docs/consent.md and docs/consent-deployment.md, each at its value and just past it."""

import asyncio
import itertools
import string

import pytest

from doorlatch_consent.records import intake
from doorlatch_consent.scans.collector import ScanCollector
from doorlatch_consent.scans.crawl import CrawlFrontier
from doorlatch_consent.scans.plan import ScanPlan, ScanTarget
from doorlatch_consent.scans.redaction import ValueRedactor
from doorlatch_consent.store.workspace import StoreUnavailableError
from tests.support.consent_workspace import only_sqlite

HOME = "http://shop.localhost/"
LANGUAGES = list(map("".join, itertools.product("xy", string.ascii_lowercase)))


@pytest.fixture
def collector():
    return ScanCollector(ScanTarget("site", HOME, frozenset(["shop.localhost"]), True, False), partial=True)


async def list_selected_pages(collector, links):
    crawl = CrawlFrontier(
        ScanPlan(pages=10_000, states=["untouched"], respect_robots=False), collector, lambda *_: None
    )
    crawl.add_links(HOME, links)
    return [page async for page in crawl.iterate_pages("untouched")]


@only_sqlite
@pytest.mark.parametrize(("argument", "limit"), [("urls", 200), ("include", 50), ("exclude", 50)])
def test_a_scans_addresses_and_patterns(agent, argument, limit):
    agent.add_site()
    paths = [f"/{number}" for number in range(limit + 1)]
    assert f"<= {limit}" in agent.expect_refusal("scan_site", wait_seconds=0, **{argument: paths})
    assert "<= 500" in agent.expect_refusal("scan_site", wait_seconds=0, **{argument: ["/" + "x" * 500]})
    assert agent("scan_site", wait_seconds=0, **{argument: paths[:limit]})["scan"]["status"] == "queued"


@only_sqlite
def test_a_sites_other_domains(agent):
    agent.add_site()
    domains = [f"shop{number}.localhost" for number in range(51)]
    assert "<= 50" in agent.expect_refusal("update_site", settings={"other_domains": domains})
    agent.write("update_site", settings={"other_domains": domains[:50]})
    assert len(agent("list_domains")["domains"]) == 51


@only_sqlite
def test_a_banners_languages_however_they_are_added(agent):
    agent.add_site()
    assert "<= 30" in agent.expect_refusal("update_banner", changes={"languages": LANGUAGES[:31]})
    agent.write("update_banner", changes={"languages": LANGUAGES[:30]})
    assert "<= 30" in agent.expect_refusal("update_banner", changes={"texts": {"fr": {"title": "Cookies"}}})
    assert agent("get_banner")["config"]["languages"] == LANGUAGES[:30]


@pytest.mark.anyio
async def test_links_past_the_limit_are_passed_over(collector):
    pages = await list_selected_pages(collector, (f"/{number}" for number in range(2, 5002)))
    assert (len(pages), pages[-1]) == (5000, f"{HOME}5000")
    assert not collector.coverage.is_exhaustive


@pytest.mark.anyio
async def test_a_link_that_is_too_long_is_passed_over(collector):
    max_length_link, too_long = HOME.ljust(500, "a"), HOME.ljust(501, "b")
    assert await list_selected_pages(collector, [too_long, too_long.removeprefix(HOME), max_length_link]) == [
        HOME,
        max_length_link,
    ]


def test_findings_past_the_limit_make_their_state_inconclusive(collector):
    for number in range(1000):
        collector.record_tracker("untouched", HOME, "cookie", f"c{number}", "shop.localhost")
    collector.record_tracker("gpc", HOME, "cookie", "c0", "shop.localhost")
    assert collector.coverage.inconclusive == {}
    collector.record_tracker("gpc", HOME, "cookie", "one-more", "shop.localhost")
    assert (len(collector.observations), list(collector.coverage.inconclusive)) == (1000, ["gpc"])


@pytest.mark.parametrize("length", [64, 65, 200, 501, 4000])
def test_a_long_value_is_hidden_even_where_a_name_truncates_it(collector, length):
    value = ("s3ssion" * length)[:length]
    collector.redactor.add_values([value])
    collector.record_tracker(
        "untouched", f"{HOME}basket?id={value}", "local_storage", f"cart_{value}", "shop.localhost"
    )
    collector.redact_values()
    assert {name: observation.seen for (_, name, _), observation in collector.observations.items()} == {
        "cart_*": {"untouched": f"{HOME}basket?id=…"}
    }
    assert collector.redactor.strip_session_ids(f"{HOME}basket?id={value}") == f"{HOME}basket"


def test_past_the_value_limit_whatever_could_be_a_value_is_hidden():
    values, address = ValueRedactor(), f"{HOME}order/7f3a9c21e4/about?user=anna"
    values.add_values(f"id-{number:05}" for number in [*range(20_000), 0])
    assert values.redact_url(address) == address
    values.add_values(["7f3a9c21e4", "anna"])
    assert values.redact_url(address) == f"{HOME}order/…/about?user=…"
    assert [values.redact_name(name) for name in ("cart_7f3a9c21e4", "_ga")] == ["cart_*", "_ga"]


@only_sqlite
@pytest.mark.anyio
async def test_records_that_wait_for_the_database(workspace, monkeypatch):
    stored = []
    monkeypatch.setattr(intake, "store_records", lambda _, rows: stored.extend(rows))
    taking = intake.RecordIntake(workspace)
    outcomes = await asyncio.gather(*(taking._commit_record({}) for _ in range(20_001)), return_exceptions=True)
    assert len(stored) == 20_000 and not any(outcomes[:-1]) and isinstance(outcomes[-1], StoreUnavailableError)
