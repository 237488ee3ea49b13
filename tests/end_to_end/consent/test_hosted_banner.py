"""A banner served by `doorlatch consent serve`, a visitor's choice, and the owner's export of it."""

import httpx
import pytest

from doorlatch_consent import api
from doorlatch_consent.browser.launcher import build_proxy_settings, launch_browser
from doorlatch_consent.browser.proxy import run_filtering_proxy
from doorlatch_consent.constants import SCOPES
from doorlatch_consent.scans.plan import ScanTarget
from tests.support.consent_server import open_remote_client, run_consent_server
from tests.support.consent_site import build_shop
from tests.support.consent_workspace import BROWSER, needs_browser
from tests.support.gateway import is_error


@needs_browser
@pytest.mark.anyio
@pytest.mark.timeout(300)
async def test_a_visitors_choice_reaches_the_export_and_a_scans_does_not(site):
    token = api.create_token("Helper", list(SCOPES))
    with run_consent_server() as served:
        async with open_remote_client(served.url, token) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                assert not result.is_error, result.content[0].text
                return result.structured_content

            await call("create_site", domain=site.url, confirm=True)
            published = await call("push_config", environment="production", note="First", confirm=True)
            build_shop(site, pages=1, snippet=published["install"]["snippet"])
            assert (await call("scan_site", states=["rejected"], wait_seconds=200))["issues"] == []
            assert (await call("get_install_status"))["status"] == "installed"

            loopback_only = run_filtering_proxy(ScanTarget("", "", frozenset(), True, False).can_reach)
            async with loopback_only as proxy, launch_browser(BROWSER) as browser:
                page = await browser.new_page(proxy=build_proxy_settings(proxy))
                await page.goto(site.url)
                async with page.expect_response("**/records/*"):
                    await page.get_by_role("button", name="Accept all").click()
                record_id = await page.evaluate("DoorlatchConsent.id()")

            summary = await call("logs_summary")
            assert (summary["records"], summary["accepted_all"]) == (1, 1)
            _, line = httpx.get((await call("logs_export"))["url"], trust_env=False).text.splitlines()
            assert line.startswith(record_id) and line.endswith(",1,granted,granted,granted")


def test_a_desktop_doorlatch_uses_it_as_a_remote_server(gateway):
    token = api.create_token("Office", ["sites:write"])
    with run_consent_server() as served:
        address = f'url = "{served.url}/mcp"\nheaders = {{ Authorization = "Bearer {token}" }}'
        client = gateway.start(f'[servers.consent]\n{address}\npreset = "consent"').connect("consent").initialize()
        call = client.begin_call("create_site", {"domain": "shop.localhost", "confirm": True})
        gateway.expect_output("+ domain: shop.localhost")
        assert api.list_sites() == []
        gateway.submit_choice("y")
        assert not is_error(client.wait_for_response(call))
    assert (api.read_audit_log()[0].token_name, api.read_audit_log()[0].client) == ("Office", "claude-ai")
