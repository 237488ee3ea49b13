"""The banner as a visitor meets it, in a real browser."""

import json

import pytest

from doorlatch_consent.banner import bundle
from doorlatch_consent.banner.config import BannerConfig, apply_patch
from doorlatch_consent.banner.snapshot import BannerSnapshot, DeclaredTracker
from doorlatch_consent.browser.launcher import build_proxy_settings, launch_browser
from doorlatch_consent.browser.proxy import run_filtering_proxy
from doorlatch_consent.scans.plan import ScanTarget
from tests.support.consent_site import SitePage
from tests.support.consent_workspace import BROWSER, needs_browser
from tests.support.waiting import wait_until_async

pytestmark = [needs_browser, pytest.mark.anyio]

MARKUP = """<!doctype html><html lang="{language}"><head><script src="/banner.js"></script>
<script nonce="n">window.ran = []; window.firstSignal = [...dataLayer[0]]</script>
<script nonce="n" type="text/plain" data-category="marketing" src="/library.js"></script>
<script nonce="n" type="text/plain" data-category="Marketing">ran.push("ads " + window.library);
  document.cookie = "ad_1=x; path=/"</script>
<script nonce="n" type="text/plain" data-category="analytics">ran.push("counter"); localStorage.count = 1</script>
</head><body><iframe data-category="marketing" data-src="/video"></iframe><a href="#" data-consent-open>Cookies</a>"""
TRACKERS = [
    DeclaredTracker("cookie", "ad_*", "", "marketing"),
    DeclaredTracker("local_storage", "count", "", "analytics"),
]


@pytest.fixture(scope="module")
async def new_profile():
    async with (
        run_filtering_proxy(ScanTarget("", "", frozenset(), True, False).can_reach) as proxy,
        launch_browser(BROWSER) as browser,
    ):
        yield lambda: browser.new_context(proxy=build_proxy_settings(proxy))


def publish_banner(site, changes=None, trackers=TRACKERS, language="en", public_url=None):
    snapshot = BannerSnapshot("Shop", apply_patch(BannerConfig(), changes or {}), [], trackers)
    strict = [("Content-Security-Policy", "default-src 'self'; script-src 'self' 'nonce-n'")]
    site.pages["/"] = SitePage(MARKUP.format(language=language), headers=strict)
    site.pages["/banner.js"] = bundle.render_script(snapshot, "site_1", "production", 7, public_url)
    site.pages |= {"/library.js": "window.library = 'loaded'", "/video": "Video"}


@pytest.fixture
async def page(new_profile, site):
    publish_banner(site)
    async with await new_profile() as profile:
        opened, errors = await profile.new_page(), []
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        assert errors == []


async def press_button(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def wait_for_expression(page, expression):
    await wait_until_async(lambda: page.evaluate(expression))


async def test_nothing_runs_before_consent_or_after_refusal(page, site):
    await page.goto(site.url)
    assert await page.get_by_role("dialog", name="Your cookie choices").is_visible()
    kind, command, signals = await page.evaluate("firstSignal")
    assert (kind, command) == ("consent", "default") and len(signals) == 7
    assert [name for name, state in signals.items() if state != "denied"] == ["security_storage"]
    assert await page.context.cookies() == []

    looks = (
        "b => [b.offsetWidth, b.offsetHeight, ...['color', 'backgroundColor', 'font'].map(p => getComputedStyle(b)[p])]"
    )
    accept, reject = [
        await page.get_by_role("button", name=name).evaluate(looks) for name in ("Accept all", "Reject all")
    ]
    assert accept == reject and accept[3] == "rgb(31, 79, 163)"

    await press_button(page, "Reject all")
    await page.reload()
    assert await page.get_by_role("dialog").count() == 0
    assert (
        await page.evaluate("ran") == []
        and not site.get_requests_for("/library.js")
        and not site.get_requests_for("/video")
    )


async def test_consent_releases_in_order_and_withdrawal_undoes_it(page, site):
    await page.goto(site.url)
    await press_button(page, "Accept all")
    await wait_for_expression(page, "ran.length == 2 && frames[0].document.body?.innerText == 'Video'")
    assert await page.evaluate("ran") == ["ads loaded", "counter"]
    assert set((await page.evaluate("dataLayer.at(-1)[2]")).values()) == {"granted"}
    await page.evaluate("""() => {
        const late = Object.assign(document.createElement("script"), {type: "text/plain", nonce: "n",
        text: "ran.push('late')"}); late.dataset.category = "analytics"; document.body.append(late) }""")
    await wait_for_expression(page, "ran.includes('late')")

    await page.get_by_role("link", name="Cookies").click()
    await page.get_by_role("checkbox", name="Marketing").uncheck()
    async with page.expect_navigation():
        await press_button(page, "Save my choices")
    await wait_for_expression(page, "ran.length")
    assert await page.evaluate("ran") == ["counter"]
    assert [cookie["name"] for cookie in await page.context.cookies()] == ["doorlatch_consent"]
    await press_button(page, "Cookie choices")
    async with page.expect_navigation():
        await press_button(page, "Reject all")
    assert await page.evaluate("localStorage.length") == 0


async def test_it_works_from_the_keyboard_with_categories_off(page, site):
    await page.goto(site.url)
    for key in ("Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    assert [await box.is_checked() for box in await page.get_by_role("checkbox").all()] == [True, False, False, False]
    await page.keyboard.press("Escape")
    assert await page.evaluate("DoorlatchConsent.id()") is None
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    assert set((await page.evaluate("DoorlatchConsent.choices()")).values()) == {False}
    assert await page.evaluate("document.activeElement.shadowRoot.activeElement.textContent") == "Cookie choices"


async def test_global_privacy_control_keeps_marketing_off(page, site):
    await page.add_init_script("Object.defineProperty(navigator, 'globalPrivacyControl', {value: true})")
    await page.goto(site.url)
    assert "Global Privacy Control" in await page.get_by_role("note").inner_text()
    await press_button(page, "Accept all")
    await wait_for_expression(page, "ran.length")
    assert await page.evaluate("[ran, dataLayer.at(-1)[2].ad_user_data]") == [["counter"], "denied"]


async def test_translation_and_text_that_looks_like_markup(page, site):
    publish_banner(site, {"texts": {"de": {"title": "<img src=/x> Kekse ü"}}}, language="de-AT")
    await page.goto(site.url)
    assert await page.get_by_role("heading").inner_text() == "<img src=/x> Kekse ü"
    assert await page.get_by_role("button", name="Alle ablehnen").is_visible()


async def test_visitors_are_asked_again_for_a_new_party_but_not_a_new_appearance(page, site):
    await page.goto(site.url)
    await press_button(page, "Accept all")
    publish_banner(site, {"layout": "bar"})
    await page.reload()
    assert await page.get_by_role("dialog").count() == 0
    publish_banner(site, trackers=[*TRACKERS, DeclaredTracker("cookie", "new", "", "marketing", provider="New Ltd")])
    await page.reload()
    assert await page.get_by_role("dialog").is_visible() and await page.evaluate("ran") == []


async def test_a_record_waits_in_the_browser_until_the_server_has_it(page, site):
    publish_banner(site, public_url=site.url)
    site.pages["/records/site_1"] = SitePage(status=503)
    await page.goto(site.url)
    async with page.expect_response("**/records/*"):
        await press_button(page, "Reject all")
    site.pages["/records/site_1"] = SitePage(status=204)
    await page.reload()
    await wait_for_expression(page, "localStorage.length == 0")
    first, again = site.get_requests_for("/records/site_1")
    refusals = {"preferences": False, "analytics": False, "marketing": False}
    assert json.loads(first.body) == {
        "id": await page.evaluate("DoorlatchConsent.id()"),
        "version": 7,
        "choices": refusals,
    }
    assert again.body == first.body and "cookie" not in again.headers
