"""`doorlatch consent` as a process, with the SDK's client."""

import asyncio
import json
import subprocess
import threading

import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp_types import Implementation

from doorlatch_consent import api
from tests.support.consent_workspace import DOORLATCH, NO_BROWSER, build_server_parameters, only_sqlite
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


def run_command(*arguments):
    return subprocess.run([*DOORLATCH, "consent", *arguments], capture_output=True, text=True)


async def test_without_a_token_it_starts_and_explains_how_to_get_one():
    async with Client(build_server_parameters(None)) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["rules_reference"]
        assert (await client.list_resources()).resources == []
        refused = await client.call_tool("list_sites")
        assert refused.is_error and "doorlatch consent token create" in refused.content[0].text
    assert not api.has_workspace()


async def test_a_token_from_the_command_line_until_it_is_revoked():
    made = run_command("token", "create", "--name", "Site helper", "--scope", "sites:read", "--scope", "sites:write")
    (token,) = made.stdout.splitlines()
    async with Client(build_server_parameters(token, MCP_CLIENT="Night shift")) as client:
        assert not (await client.call_tool("create_site", {"domain": "shop.localhost", "confirm": True})).is_error
        assert api.read_audit_log()[0].client == "Night shift"
        with pytest.raises(MCPError, match="banner:read"):
            await client.read_resource("consent://sites/shop.localhost/config")
        assert run_command("token", "revoke", "Site helper").returncode == 0
        assert (await client.call_tool("list_sites")).is_error
    listing = run_command("token", "list").stdout
    assert "Site helper  revoked" in listing and token not in listing
    assert run_command("token", "create", "--name", "x", "--scope", "everything").returncode == 2


@only_sqlite
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_resources_and_attribution_in_both_eras(agent, mode):
    (agent.workspace.directory / "settings.toml").write_text(f'browser = "{NO_BROWSER}"')
    base = f"consent://sites/{agent.add_site()}"
    async with Client(
        build_server_parameters(agent.token), mode=mode, client_info=Implementation(name="Writer", version="1")
    ) as client:
        arguments = {"changes": {"reopen": "none"}}
        preview = await client.call_tool("update_banner", arguments)
        assert [block.type for block in preview.content] == ["text"]  # no browser, so no picture, and no error
        assert json.loads(preview.content[0].text) == preview.structured_content
        await client.call_tool("update_banner", arguments | {"confirm": True})
        assert api.read_audit_log()[0].client == "Writer"

        uris = [str(resource.uri) for resource in (await client.list_resources()).resources]
        assert uris == [f"{base}/config", f"{base}/declaration", f"{base}/issues"]
        assert len((await client.list_resource_templates()).resource_templates) == 3
        config, declaration, issues = [(await client.read_resource(uri)).contents[0].text for uri in uris]
        assert json.loads(config)["lint"]["errors"][0]["code"] == "no_withdrawal"
        assert declaration.startswith("# Cookie declaration") and json.loads(issues)["issues"] == []


@only_sqlite
async def test_a_scan_outlasts_the_client_timeout_and_the_server(agent, site):
    (agent.workspace.directory / "settings.toml").write_text(f'browser = "{NO_BROWSER}"')
    answering = threading.Event()
    site.pages["/"] = lambda _: answering.wait(60) and "Home"
    agent.add_site(site.url)
    async with Client(build_server_parameters(agent.token)) as client:
        await client.list_tools()
        call = asyncio.create_task(client.call_tool("scan_site"))
        await asyncio.to_thread(wait_until, lambda: site.get_requests_for("/"))
        call.cancel()
        assert (await client.call_tool("get_scan")).structured_content["scan"]["status"] == "running"
    answering.set()
    wait_until(lambda: agent.run_pending_jobs() and agent("get_scan")["scan"]["status"] == "completed")
    assert agent("list_scans")["total"] == 1
