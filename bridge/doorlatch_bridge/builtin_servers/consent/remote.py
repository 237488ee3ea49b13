"""The MCP server over Streamable HTTP, for bearer tokens. It keeps no session, so any instance can take any request."""

import json
from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

from anyio import to_thread
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from doorlatch_bridge.builtin_servers.consent.routes import read_bounded_body
from doorlatch_bridge.builtin_servers.consent.server import McpRequestContext, build_server, get_client_name
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_consent.tools.runner import ToolRunner

MAX_REQUEST_BYTES = 1_000_000
_SESSION_HEADER = "mcp-session-id"
_CLIENT_NAME_PREFIX = "client:"


class ConsentMcpEndpoint:
    """The ASGI endpoint that authenticates a bearer token and passes the request to the MCP server."""

    def __init__(self, workspace: ConsentWorkspace) -> None:
        self._workspace = workspace
        self.manager = StreamableHTTPSessionManager(build_server(self._create_runner_for_context), stateless=True)

    def _create_runner(self, request: Request, client: str | None = None) -> ToolRunner:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return ToolRunner(self._workspace, token if scheme.lower() == "bearer" else None, client)

    def _create_runner_for_context(self, context: McpRequestContext) -> ToolRunner:
        assert isinstance(context.request, Request)
        session_client_name = unquote(
            context.request.headers.get(_SESSION_HEADER, "").removeprefix(_CLIENT_NAME_PREFIX)
        )
        return self._create_runner(context.request, get_client_name(context) or session_client_name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, public_url = Request(scope, receive), urlsplit(self._workspace.settings.public_url or "")
        if request.headers.get("origin") not in (None, f"{public_url.scheme}://{public_url.netloc}"):
            raise HTTPException(403, "Web pages may not call this server.")
        if await to_thread.run_sync(self._create_runner(request).get_permissions) is None:
            error_message = "Send a valid bearer token. The operator makes one with `doorlatch consent token create`."
            raise HTTPException(401, error_message, {"WWW-Authenticate": "Bearer"})
        body = await read_bounded_body(request, MAX_REQUEST_BYTES)
        buffered_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def replay_request() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        async def send_response(message: Message) -> None:
            # Before 2026 a client sends its name only in `initialize`, so the session id carries the name.
            if message["type"] == "http.response.start" and (name := _parse_client_name(body)):
                MutableHeaders(scope=message)[_SESSION_HEADER] = _CLIENT_NAME_PREFIX + quote(
                    name[:100], errors="replace"
                )
            await send(message)

        await self.manager.handle_request(scope, replay_request, send_response)


def _parse_client_name(body: bytes) -> str | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        message = json.loads(body)
        if message["method"] == "initialize":
            return str(message["params"]["clientInfo"]["name"])
    return None
