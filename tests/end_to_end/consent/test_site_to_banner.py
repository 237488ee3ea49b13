"""From a site that tracks without asking to a clean scan: the real gateway, its cards, an MCP client and Chromium."""

import asyncio
from pathlib import Path

import pytest
from mcp import Client

from doorlatch_consent import api
from doorlatch_consent.constants import SCOPES
from tests.support.consent_site import build_shop, upload_files
from tests.support.consent_workspace import fetch_preview_image, get_issue_keys, needs_browser
from tests.support.gateway import PROMPT
from tests.support.waiting import wait_until

SETTINGS = """
[approvals]
timeout_seconds = 200

[servers.consent]
builtin = "consent"
env = { DOORLATCH_CONSENT_TOKEN = "${secret:consent}" }
"""


@needs_browser
@pytest.mark.anyio
@pytest.mark.timeout(400)
async def test_scan_classify_publish_and_scan_again(keyring, gateway, site):
    build_shop(site)
    assert gateway.run("secret", "set", "consent", input=api.create_token("Helper", list(SCOPES))).returncode == 0
    gateway.write_default_settings(SETTINGS)
    gateway.start().answer_card("y")
    wait_until(lambda: gateway.get_daemon_status().settings.servers)

    async with Client(gateway.build_sdk_parameters("consent")) as client:

        async def read(tool, progress=None, **arguments):
            cards = gateway.output.count(PROMPT)
            result = await client.call_tool(tool, arguments, progress_callback=progress)
            assert not result.is_error and gateway.output.count(PROMPT) == cards, result.content[0].text
            return result.structured_content

        async def write(tool, showing, answer="y", **arguments):
            call = asyncio.create_task(client.call_tool(tool, arguments | {"confirm": True}))
            if showing not in await asyncio.to_thread(gateway.wait_for_card):  # the diff can come just after the card
                await asyncio.to_thread(gateway.expect_output, showing)
            await asyncio.to_thread(gateway.submit_choice, answer)
            result = await call
            assert result.is_error == (answer == "n"), result.content[0].text
            return result.structured_content

        await write("create_site", f"url: {site.url}", domain=site.url)
        steps = []

        async def progress(done, planned, message):
            steps.append(done)

        report = await read("scan_site", progress, wait_seconds=200)
        assert len(steps) > 1 and steps == sorted(set(steps))
        assert ("unclassified_before_consent", "promo_visitor") in get_issue_keys(report)

        marketing = {"category": "marketing", "purpose": "Chooses adverts."}
        await write("classify_tracker", "promo_visitor › duration: 3 months", tracker="promo_visitor", **marketing)
        assert ("tracking_before_consent", "promo_visitor") in get_issue_keys(await read("get_compliance_status"))
        await write("classify_tracker", "ads.localhost › category: marketing", tracker="ads.localhost", **marketing)

        changes = {"privacy_url": "/privacy"}
        assert (await fetch_preview_image(client, "update_banner", changes=changes)).startswith(b"\x89PNG")
        await write("update_banner", "privacy url: /privacy", changes=changes)

        await write("push_config", "for all its visitors", answer="n", environment="production", note="Too soon")
        assert (await read("list_versions"))["versions"] == []
        install = (await write("push_config", "note: First", environment="production", note="First"))["install"]

        upload_files(site, Path(install["folder"]))
        build_shop(site, snippet=install["snippet"])
        report = await read("scan_site", wait_seconds=200)
        assert report["issues"] == [] and report["inconclusive_states"] == {}
        assert report["pages_visited"] == {"untouched": 3, "rejected": 3, "accepted": 3, "gpc": 3}
        tracking = (await read("list_findings", category="marketing"))["findings"]
        assert [finding["states"] for finding in tracking] == [["accepted"], ["accepted"]]
    assert api.list_sites()[0].state == "clean"
