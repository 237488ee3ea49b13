import pytest

from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_consent.scans import browser_crawler
from doorlatch_consent.scans.plan import ScanPlan, ScanTarget
from doorlatch_consent.scans.run import crawl_site
from doorlatch_core.net import addresses
from tests.support.consent_site import FixtureSite, SitePage
from tests.support.consent_workspace import NO_BROWSER, dump_tables, get_issue_keys, needs_browser, only_sqlite

pytestmark = needs_browser

# Another vendor's banner, which hides from robots, comes late, and pays no heed to a refusal.
CARELESS = """<!doctype html><body><button onclick="fetch('/invitation')">Accept</button><a href="/away?SECRET">Away</a>
<form><input name="email"><input type="password"></form><iframe src="{widget}/frame"></iframe><script>
if (!navigator.webdriver && !localStorage.answer) setTimeout(() => document.body.insertAdjacentHTML("beforeend",
  `<div><p>We use cookies to make things better for you.</p>
  <button onclick="localStorage.answer = 'SECRET yes'">Accept all</button>
  <button onclick="localStorage.answer = 'SECRET no'">Only necessary</button></div>`), 500);
if (localStorage.answer) document.cookie = "_fbp=SECRET";
if (localStorage.answer == "SECRET yes") {{ sessionStorage.thanks = "SECRET"; indexedDB.open("profile"); }}
if (navigator.globalPrivacyControl) document.cookie = "_gcl_au=SECRET";
</script>"""


@only_sqlite
def test_four_states_in_fresh_profiles(agent, site):
    agent.workspace.settings.browser = None
    site.pages["/"] = CARELESS.format(widget=site.get_origin("widget"))
    third_party_cookie = ("Set-Cookie", "across=SECRET; SameSite=None; Secure")
    site.pages["/frame"] = SitePage("<script>localStorage.widget_id = 'SECRET'</script>", headers=[third_party_cookie])
    site.pages["/away"] = SitePage(status=302, headers=[("Location", f"{site.get_origin('other')}/landing")])
    site.pages["/landing"] = SitePage("Not ours", headers=[("Set-Cookie", "_ga=1")])
    agent.add_site(site.url, settings={"regimes": ["eu", "california"]})
    report = agent.scan()
    assert not report["scan"]["partial"] and report["inconclusive_states"] == {}
    seen = {(row["kind"], row["from_page"]["name"]): row["states"] for row in agent("list_findings")["findings"]}
    every_state = ["untouched", "rejected", "accepted", "gpc"]
    assert seen == {
        ("cookie", "_fbp"): ["rejected", "accepted"],
        ("cookie", "_gcl_au"): ["gpc"],
        ("cookie", "across"): every_state,
        ("host", "widget.localhost"): every_state,
        ("indexed_db", "profile"): ["accepted"],
        ("local_storage", "answer"): ["rejected", "accepted"],
        ("local_storage", "widget_id"): every_state,
        ("session_storage", "thanks"): ["accepted"],
    }
    assert {("tracking_after_refusal", "_fbp"), ("gpc_ignored", "_gcl_au")} < get_issue_keys(report)
    assert "SECRET" not in repr(dump_tables(agent.workspace))
    assert site.get_requests_for("/invitation") == []
    assert [request.headers.get("sec-gpc") for request in site.get_requests_for("/")].count("1") == 1


def test_a_public_site_cannot_steer_the_browser_to_private_addresses(monkeypatch):
    """Both servers are ours, on loopback. The one on 127.0.0.2 is passed off as public."""
    classify = addresses.classify_address
    monkeypatch.setattr(
        addresses,
        "classify_address",
        lambda at: addresses.AddressScope.PUBLIC if str(at) == "127.0.0.2" else classify(at),
    )
    try:
        public = FixtureSite("127.0.0.2")
    except OSError:
        pytest.skip("this system has only one loopback address")
    with public, FixtureSite() as private:
        inside = f"127.0.0.1:{private.port}"
        public.pages["/"] = f"""<a href="/redirect"></a><img src="http://{inside}/image">
            <iframe src="http://localhost:{private.port}/frame"></iframe><script src="{private.url}/s.js"></script>
            <script>fetch("http://2130706433:{private.port}/fetch"); new WebSocket("ws://{inside}/socket");
            new Worker(URL.createObjectURL(new Blob(['fetch("http://{inside}/worker")']))); open("http://{inside}/popup");
            document.cookie = "ran=1"</script>"""
        public.pages["/redirect"] = SitePage(status=302, headers=[("Location", f"http://{inside}/redirected")])
        target = ScanTarget("site", f"http://127.0.0.2:{public.port}/", frozenset(["127.0.0.2"]), False, False)
        notebook = crawl_site(OperatorSettings(browser_sandbox=False), target, ScanPlan(states=["untouched"]))
        assert ("cookie", "ran", "127.0.0.2") in notebook.observations and public.get_requests_for("/redirect")
        assert private.requests == []
        assert "127.0.0.1" in notebook.coverage.refused_hosts


@only_sqlite
def test_a_frame_that_could_not_be_read_keeps_a_site_from_being_clean(agent, site, monkeypatch):
    monkeypatch.setattr(browser_crawler, "FRAME_TIMEOUT_SECONDS", 0.5)
    agent.workspace.settings.browser = None
    site.pages["/"] = '<iframe src="/frame"></iframe>'
    site.pages["/frame"] = "<script>indexedDB.databases = () => new Promise(() => {})</script>"
    agent.add_site(site.url)
    assert "frames did not answer" in agent.scan(states=["untouched"])["from_page"]["skipped_pages"][f"{site.url}/"]
    assert agent("list_sites")["sites"][0]["state"] == "partial"


@only_sqlite
def test_addresses_that_hold_no_page(agent, site):
    def redirect(path):
        return SitePage(status=302, headers=[("Location", site.get_origin("other") + path)])

    paths = ("/deleted", "/binary", "/moved", "/mirror", "/prices.csv")
    site.pages |= {
        "/": "".join(f'<a href="{path}"></a>' for path in paths),
        "/deleted": SitePage("Old", headers=[("Set-Cookie", "_fbp=1")]),
        "/moved": SitePage("Old", headers=[("Set-Cookie", "_ga=1")]),
    }
    agent.add_site(site.url)
    assert ("tracking_before_consent", "_fbp") in get_issue_keys(agent.scan(states=["untouched"]))

    agent.workspace.settings.browser = None
    site.pages |= {
        "/deleted": SitePage(status=404),
        "/binary": SitePage("Gone", 410, [("Content-Disposition", "attachment")]),
        "/moved": redirect("/deleted"),
        "/mirror": redirect("/prices.csv"),
        "/prices.csv": SitePage("a,b", headers=[("Content-Disposition", "attachment"), ("Set-Cookie", "_gcl_au=1")]),
    }
    report = agent.scan(states=["untouched"])
    assert report["from_page"]["skipped_pages"] == {
        f"{site.url}/deleted": "it answered with HTTP status 404",
        f"{site.url}/binary": "it answered with HTTP status 410",
        f"{site.url}/moved": "it leads to another site",
        f"{site.url}/mirror": "it leads to another site",
    }
    # Another site's 404 does not show that our page has gone.
    assert {name for code, name in get_issue_keys(report) if code == "tracking_before_consent"} == {"_ga", "_gcl_au"}


@only_sqlite
def test_a_site_with_svg_links_and_a_download_is_clean_until_a_scan_fails(agent, site):
    agent.workspace.settings.browser = None
    site.pages["/"] = '<base href="/map/"><svg><a href="north"/><a xlink:href="/prices.csv"/><a href="http://["/></svg>'
    site.pages |= {
        "/map/north": "North",
        "/prices.csv": SitePage("a,b", headers=[("Content-Disposition", "attachment")]),
    }
    agent.add_site(site.url)
    seen = agent.scan(states=["untouched"])["from_page"]
    assert (seen["pages"], seen["skipped_pages"]) == ([site.url + at for at in ("/", "/map/north", "/prices.csv")], {})
    assert agent("list_sites")["sites"][0]["state"] == "clean"

    agent.workspace.settings.browser, site.pages["/"] = NO_BROWSER, SitePage("Down", 500)
    assert agent.scan(states=["untouched"])["scan"]["status"] == "failed"
    status = agent("list_sites")["sites"][0]
    assert (status["state"], status["headline"]) == ("partial", "The last scan failed")


@only_sqlite
def test_frames_past_the_limit_are_reported_as_a_gap(agent, site, monkeypatch):
    monkeypatch.setattr(browser_crawler, "MAX_FRAMES", 2)
    agent.workspace.settings.browser = None
    site.pages["/"] = '<a href="/more">More</a><iframe srcdoc="Hello"></iframe>'
    site.pages["/more"] = '<iframe srcdoc="Hello"></iframe>' * 2
    agent.add_site(site.url)
    report = agent.scan(states=["untouched"])
    assert report["scan"]["status"] == "completed"
    assert repr(report).count("more than 2 frames") == 1 and "/more" in repr(report)
