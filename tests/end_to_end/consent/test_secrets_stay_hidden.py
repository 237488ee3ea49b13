"""A Slack address and a webhook's secret, on their way through the gateway."""

import asyncio
import os
from pathlib import Path

import pytest
from mcp import Client

from doorlatch_consent import api

SETTINGS = """
[approvals]
timeout_seconds = 100

[servers.consent]
builtin = "consent"
"""
PASSWORD = "Zq81LmPassword0123456789"


@pytest.mark.anyio
@pytest.mark.timeout(300)
async def test_neither_reaches_a_card_or_any_file(gateway):
    """There is no site, so nothing is ever sent to these addresses."""
    server = gateway.start(SETTINGS).build_sdk_parameters("consent")
    server.env["DOORLATCH_CONSENT_TOKEN"] = api.create_token("Helper", ["sites:write"])

    async with Client(server) as client:

        async def write(tool, showing, **arguments):
            call = asyncio.create_task(client.call_tool(tool, arguments | {"confirm": True}))
            if showing not in await asyncio.to_thread(gateway.wait_for_card):  # the diff can come just after the card
                await asyncio.to_thread(gateway.expect_output, showing)
            await asyncio.to_thread(gateway.submit_choice, "y")
            return (await call).structured_content

        channel = f"https://hooks.slack.example/services/T0AB/B0CD/{PASSWORD}"
        workflow = f"https://hooks.slack.example/triggers/E0AB/1234567/{PASSWORD}"
        assert (await write("create_alert_channel", "kind: slack", kind="slack", target=channel))["applied"]
        secret = (await write("create_webhook", "events: scan", url=workflow))["secret"]
    assert [call.tool for call in gateway.read_history() if call.via is None] == [
        "create_alert_channel",
        "create_webhook",
    ]
    gateway.stop()
    files = [file for file in Path(os.environ["DOORLATCH_HOME"]).rglob("*") if file.is_file()]
    kept = b"".join(file.read_bytes() for file in files) + gateway.output.encode()
    assert b"hooks.slack.example" in kept and PASSWORD.encode() not in kept and secret.encode() not in kept
