"""The cookie server as a real process, driven by the MCP SDK's client."""

import json
import os
import sys
from contextlib import asynccontextmanager

import anyio
import jsonschema
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

from doorlatch_desktop.demo.cookie_audit import serve_demo_site
from tests.core.cookies.fixtures import SAFE, build_document, run_site
from tests.support.waiting import wait_until_async

pytestmark = pytest.mark.anyio


class AuditSession:
    def __init__(self, client, tools):
        self.client, self.tools = client, tools

    async def call(self, tool, **arguments):
        """Checks what holds for every result, and returns its content."""
        name = "cookieguard_" + tool.removeprefix("cookieguard_")
        result = await self.client.call_tool(name, arguments)
        (text,) = (part.text for part in result.content)
        content = json.loads(text)
        assert content == result.structured_content
        assert result.is_error == bool(content.get("error"))
        assert "canary" not in text.lower()
        jsonschema.validate(content, self.tools[name].output_schema)
        return content

    async def expect_error(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        expected = {"status": "incomplete", "exitCode": 2, "issues": ["scan-not-completed"], "findings": []}
        assert result.items() >= (expected | dict.fromkeys(("target", "summary", "provenance"))).items()
        return result["error"]["code"]


@pytest.fixture
def connect(home):
    @asynccontextmanager
    async def connect(options, *arguments, mode="auto"):
        server = StdioServerParameters(
            command=sys.executable,
            args=["-m", "doorlatch_desktop", "cookies", "mcp", *arguments],
            env={**os.environ, "DOORLATCH_BUILTIN_OPTIONS": json.dumps(options)},
        )
        with open(home / "stderr", "w") as log:
            async with Client(stdio_client(server, errlog=log), mode=mode) as client:
                yield AuditSession(client, {tool.name: tool for tool in (await client.list_tools()).tools})
        assert (home / "stderr").read_text() == ""

    return connect


@pytest.mark.parametrize(("mode", "protocol_generation"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_demo_steps_in_both_protocol_generations(connect, tmp_path, mode, protocol_generation):
    with serve_demo_site(tmp_path) as (options, steps):
        async with connect(options, mode=mode) as session:
            assert session.client.protocol_version == protocol_generation
            results = [await session.call(step.tool, **step.arguments) for step in steps]
    assert [step.title for step, result in zip(steps, results, strict=True) if not step.check(result)] == []
    assert [result.get("exitCode") for result in results] == [0, 1, 2, None, 1]


async def test_the_tools_that_describe(connect, tmp_path):
    settings = tmp_path / "settings.json"
    settings.write_text(json.dumps({"allowedOrigins": ["http://localhost:3000"], "timeoutMs": 500}))
    async with connect({"timeoutMs": "the file wins"}, "--config", str(settings)) as session:
        settings.write_text("read only at start-up")
        hints = {name: tool.annotations.read_only_hint for name, tool in session.tools.items()}
        assert hints == {
            f"cookieguard_{name}": name not in ("scan", "audit")
            for name in ("scan", "audit", "explain", "policy", "capabilities")
        }
        policy = await session.call("policy")
        assert list(policy) == ["allowedOrigins", "policy", "timeoutMs", "evidenceDir", "limitations"]
        assert (policy["timeoutMs"], policy["policy"]["maxLifetimeDays"]) == (500, 30)

        capabilities = await session.call("capabilities")
        assert capabilities["configuration"]["evidenceFiles"] is False
        resource = await session.client.read_resource(capabilities["capabilitiesUrl"])
        assert json.loads(resource.contents[0].text) == capabilities

        unknown = await session.call("explain", id="CANARY")
        assert unknown["error"]["code"] == "UNKNOWN_ID"
        assert {f"CG00{n}" for n in range(1, 10)} | {"MODEL", "passed"} < set(unknown["knownIds"])
        for identifier in ("DL002", "scan-not-completed", "BUSY", "failed"):
            assert (await session.call("explain", id=identifier))["explanation"]["id"] == identifier

        for name, tool in session.tools.items():
            assert tool.input_schema["additionalProperties"] is False
            valid = dict.fromkeys(tool.input_schema["required"], "CG001")
            refusal = await session.client.call_tool(name, valid | {"CANARY": "CANARY"})
            assert refusal.is_error
            assert json.loads(refusal.content[0].text)["error"]["code"] == "CONFIG"
            assert "CANARY" not in refusal.model_dump_json()
        with pytest.raises(MCPError, match="no such tool"):
            await session.client.call_tool("cookieguard_forget", {})


async def test_audits_their_errors_and_their_privacy(connect, tmp_path):
    cookies = ["sid=CANARY; Secure; Path=/CANARY", "CANARY=CANARY; Domain=canary.example; SameSite=CANARY", "CANARY"]
    with run_site() as site, run_site() as unlisted:
        (tmp_path / "a.json").write_text(json.dumps(build_document(*cookies, url=site.origin)))
        options = {"allowedOrigins": [site.origin], "policy": {"authCookies": ["sid"]}, "evidenceDir": str(tmp_path)}
        async with connect(options) as session:
            scanned = await session.call("scan", url=site.add_page("/CANARY", *cookies, body="CANARY"))
            assert (scanned["status"], scanned["target"]) == ("failed", site.origin)
            assert {finding["cookieName"] for finding in scanned["findings"]} == {"sid", None}
            assert list(scanned["provenance"].values()) == ["http-scan", "cookieguard-http-scan", True]
            assert await session.call("audit", url=site.origin + "/CANARY") == scanned
            supplied = await session.call("audit", evidenceFile="a.json")
            assert list(supplied["provenance"].values()) == ["evidence-file", "cookieguard-report", False]
            assert supplied["findings"] == scanned["findings"]

            assert await session.expect_error("scan", url=unlisted.add_page("/CANARY")) == "TARGET"
            assert (
                await session.expect_error("scan", url=site.add_redirect("/away", unlisted.origin + "/CANARY"))
                == "REDIRECT"
            )
            assert await session.expect_error("scan", url=site.add_raw_response("/odd", b"CANARY\r\n\r\n")) == "NETWORK"
            assert await session.expect_error("scan", url=site.add_page("/gone", *cookies, status=404)) == "NETWORK"
            assert await session.expect_error("audit", evidenceFile="../CANARY.json") == "EVIDENCE"
            assert await session.expect_error("audit", url=site.origin, evidenceFile="a.json") == "CONFIG"
            assert await session.expect_error("audit") == await session.expect_error("scan", url=5) == "CONFIG"
            assert unlisted.requests == []


async def test_one_audit_at_a_time(connect):
    with run_site() as site:
        slow, quick = site.add_raw_response("/slow", site.release), site.add_page("/", f"sid=a; {SAFE}")
        async with connect({"allowedOrigins": [site.origin]}) as session:
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: session.call("scan", url=slow))
                await anyio.to_thread.run_sync(site.request_received.wait)
                assert await session.expect_error("scan", url=quick) == "BUSY"
                assert await session.expect_error("audit", evidenceFile="a.json") == "BUSY"
                assert (await session.call("explain", id="busy"))["explanation"]["id"] == "BUSY"
                group.cancel_scope.cancel()

            async def has_scan_passed():
                return (await session.call("scan", url=quick))["status"] == "passed"

            await wait_until_async(has_scan_passed, 8)  # cancellation frees the server before the scan's timeout


async def test_with_no_options_it_starts_and_explains_how_to_add_a_site(connect):
    async with connect({}) as session:
        error = (await session.call("scan", url="https://example.com/"))["error"]
        assert error["code"] == "CONFIG"
        assert "allowedOrigins" in error["message"]
        assert (await session.call("policy"))["allowedOrigins"] == []


def collect_keys(document):
    return " ".join(document)


async def test_results_have_cookieguards_fields(connect):
    with run_site() as site:
        async with connect({"allowedOrigins": [site.origin], "policy": {"authCookies": ["sid"]}}) as session:
            result = await session.call("scan", url=site.add_page("/", "sid=a"))
            explained, capabilities = await session.call("explain", id="CG001"), await session.call("capabilities")
            hints = session.tools["cookieguard_scan"].annotations
    assert hints.destructive_hint and hints.open_world_hint
    assert collect_keys(result) == (
        "schemaVersion status exitCode target summary issues limitations findings omittedFindings provenance error"
    )
    assert collect_keys(result["summary"]) == (
        "cookies observations confirmedAuth candidateAuth unknownIdentity confirmedViolations failures reviewItems"
    )
    assert collect_keys(result["findings"][0]) == (
        "cookieId cookieName ruleId severity status title why fix evidenceSource identityBasis"
    )
    assert collect_keys(result["provenance"]) == "source producer observedByServer"
    assert collect_keys(explained) == "schemaVersion explanation knownIds error"
    assert (
        collect_keys(explained["explanation"])
        == "id kind title meaning fix severity confirmedWhen reviewWhen secureExample"
    )
    assert set(explained["knownIds"]) >= set(
        "CONFIG INPUT TARGET NETWORK REDIRECT EVIDENCE BUSY BASELINE OUTPUT COLLECT MODEL collection-incomplete "
        "no-cookies-observed expected-auth-cookie-not-observed validated-auth-cookie-not-observed scan-not-completed "
        "passed failed incomplete".split()
    )
    assert set(capabilities) >= set(
        "schemaVersion server configuration tools checks results integrations privacy authorization "
        "evidenceRequirements limitations capabilitiesUrl".split()
    )
    assert collect_keys(capabilities["configuration"]) == "allowedOrigins policy timeoutMs evidenceFiles"
    severities = {check["ruleId"]: check["severity"] for check in capabilities["checks"]}
    assert (
        " ".join(severities[f"CG00{n}"] for n in range(1, 10)) == "high high medium medium medium high high info info"
    )
