"""Serves the tools over standard input and output, in either protocol generation."""

import gc
from typing import Any

import anyio
import mcp_types as types
import msgspec
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from doorlatch_bridge.builtin_servers.cookies.tools import (
    CAPABILITIES_URL,
    SERVER_NAME,
    TOOLS,
    CookieAuditor,
    NoArguments,
)
from doorlatch_core import __version__
from doorlatch_core.cookies import catalog
from doorlatch_core.cookies.settings import CookieAuditSettings
from doorlatch_core.cookies.storage import load_public_suffixes
from doorlatch_core.net.http_client import create_direct_transport

INSTRUCTIONS = (
    "Audits the cookies of the sites that the user listed, under the user's policy. cookieguard_policy lists them. "
    "Go by `status`: incomplete is never a pass, and a finding for review is not a failure."
)


def build_server(settings: CookieAuditSettings) -> Server[Any]:
    auditor = CookieAuditor(settings)
    listing = [tool.describe(name) for name, tool in TOOLS.items()]

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing)

    async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"There is no such tool. Use one of {', '.join(TOOLS)}.")
        return await TOOLS[params.name].call(auditor, params.arguments or {})

    async def list_resources(_context: object, _params: object) -> types.ListResourcesResult:
        resource = types.Resource(name="capabilities", uri=CAPABILITIES_URL, mime_type="application/json")
        return types.ListResourcesResult(resources=[resource])

    async def read_resource(_context: object, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        if params.uri != CAPABILITIES_URL:
            raise MCPError(types.INVALID_PARAMS, f"There is no such resource. Use {CAPABILITIES_URL}.")
        text = msgspec.json.encode(await auditor.get_capabilities(NoArguments())).decode()
        content = types.TextResourceContents(uri=CAPABILITIES_URL, mime_type="application/json", text=text)
        return types.ReadResourceResult(contents=[content])

    return Server(
        SERVER_NAME,
        version=__version__,
        title="Doorlatch cookie audit",
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )


def serve_stdio(settings: CookieAuditSettings) -> None:
    """Serve until the client disconnects."""

    async def run_server(server: Server[Any]) -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    server = build_server(settings)
    _preload_dependencies()
    gc.freeze()  # otherwise a large audit triggers a collection of every object that the SDK loaded
    anyio.run(run_server, server)


def _preload_dependencies() -> None:
    """Load what the first audit needs; loading it takes about ten times as long as an audit."""
    create_direct_transport()  # httpx imports its HTTP library only now
    load_public_suffixes()
    catalog.load_explanations()
