"""Authenticate HTTP requests and dispatch each to its client connection. Only MCP is served."""

import hmac
import os
from collections.abc import Awaitable, Callable

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import APP_VARIABLE, HTTP_TOKEN_VARIABLE
from doorlatch_bridge.listeners.http.clients import HttpConnectionPool
from doorlatch_bridge.listeners.http.exchange import AsgiEvent, HttpError, HttpExchange
from doorlatch_bridge.listeners.http.session import NO_SESSION_MESSAGE, HttpSession
from doorlatch_bridge.listeners.http.stateless import SharedConnection, check_envelope
from doorlatch_bridge.merged.translation import get_input_capabilities
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import LEGACY_VERSIONS, MODERN_VERSION, get_meta, is_modern
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.request_ids import identify_frame
from doorlatch_bridge.system.environment import get_process_environment
from doorlatch_bridge.upstream.remote.routing_headers import SESSION_HEADER, VERSION_HEADER
from doorlatch_core.origin import ClientContext, ClientHandshake

MCP_PATH = "/mcp"


class McpHttpApp:
    """The ASGI application that checks the Host, Origin and Authorization headers and dispatches MCP requests."""

    def __init__(self, context: BridgeContext, port: int, token: str) -> None:
        self._context = context
        self._allowed_hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
        self._allowed_hosts |= {"127.0.0.1", "localhost"} if port == 80 else set()
        environment = {
            name: value
            for name, value in get_process_environment().items()
            if name not in (HTTP_TOKEN_VARIABLE, APP_VARIABLE)
        }
        self._client_context = ClientContext(os.path.expanduser("~"), environment)
        self.token: str | None = token
        self.clients = HttpConnectionPool()

    async def __call__(
        self,
        scope: AsgiEvent,
        receive: Callable[[], Awaitable[AsgiEvent]],
        send: Callable[[AsgiEvent], Awaitable[None]],
    ) -> None:
        exchange = HttpExchange(scope, receive, send)
        try:
            self._authenticate(exchange)
            await self._dispatch_request(exchange, self._resolve_server(exchange.path))
        except HttpError as refusal:
            await exchange.send_response(refusal.status, refusal.body)

    def _authenticate(self, exchange: HttpExchange) -> None:
        host = exchange.headers.get("host", "").lower()
        origin = exchange.headers.get("origin", f"http://{host}").lower()
        if host not in self._allowed_hosts or origin not in {
            f"http://{allowed_host}" for allowed_host in self._allowed_hosts
        }:
            raise HttpError(403, "Doorlatch serves only apps on this computer, and no web page.")
        scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
        presented_token = token.strip().encode("latin-1")
        if not (
            self.token and scheme.lower() == "bearer" and hmac.compare_digest(presented_token, os.fsencode(self.token))
        ):
            exchange.response_headers["www-authenticate"] = 'Bearer realm="Doorlatch"'
            raise HttpError(401, "Send Doorlatch's token as `Authorization: Bearer TOKEN`. Its window shows it.")

    def _resolve_server(self, path: str) -> str | None:
        if path in (MCP_PATH, f"{MCP_PATH}/"):
            return None
        servers = self._context.config.settings.servers
        name = path.removeprefix(f"{MCP_PATH}/")
        name = name if name in servers else name.removesuffix("/")
        if not path.startswith(f"{MCP_PATH}/") or name not in servers:
            raise HttpError(
                404, f"Use {MCP_PATH} for all servers, or {MCP_PATH}/NAME for one of: {', '.join(servers)}."
            )
        return name

    async def _dispatch_request(self, exchange: HttpExchange, server: str | None) -> None:
        has_session = SESSION_HEADER in exchange.headers and exchange.headers.get(VERSION_HEADER) != MODERN_VERSION
        if exchange.method == "POST":
            await self._handle_post(exchange, server, has_session)
        elif exchange.method == "GET" and has_session:
            with self.clients.acquire((session := self._get_session(exchange, server)).id, session):
                await session.handle_get(exchange)
        elif exchange.method == "DELETE" and has_session:
            self.clients.remove(self._get_session(exchange, server).id)
            await exchange.send_response(200)
        else:
            exchange.response_headers["allow"] = "GET, POST, DELETE" if has_session else "POST"
            raise HttpError(405, "Send MCP messages with POST.")

    async def _handle_post(self, exchange: HttpExchange, server: str | None, has_session: bool) -> None:
        frame = await exchange.read_frame()
        self._authenticate(exchange)  # the token may have been replaced while the body was read
        if has_session:
            with self.clients.acquire((session := self._get_session(exchange, server)).id, session):
                await session.handle_post(exchange, frame)
            return
        try:
            message = frames.parse_message(frame)
        except frames.FrameError as error:
            request_id, is_request = identify_frame(frame)
            code = frames.INVALID_REQUEST if is_request or frame.lstrip()[:1] == b"[" else frames.PARSE_ERROR
            raise HttpError(400, f"Doorlatch did not pass this message on: {error}.", code, request_id) from None
        if is_modern(message) or exchange.headers.get(VERSION_HEADER, LEGACY_VERSIONS[0]) > LEGACY_VERSIONS[-1]:
            await self._handle_modern_post(exchange, server, message)
        elif message.method == "initialize":
            await self._create_session(exchange, server, message)
        else:
            reason = "Begin with initialize, then send its Mcp-Session-Id."
            raise HttpError(400, reason, request_id=identify_frame(frame)[0])

    async def _create_session(self, exchange: HttpExchange, server: str | None, message: Message) -> None:
        self.clients.evict_if_full()
        session = HttpSession(self._context, server, self._client_context)
        exchange.response_headers[SESSION_HEADER] = session.id
        with self.clients.acquire(session.id, session):
            await session.handle_post(exchange, message.frame)
        if session.handshake.initialize is None:
            self.clients.remove(session.id)

    async def _handle_modern_post(self, exchange: HttpExchange, server: str | None, message: Message) -> None:
        if message.method is not None and "id" not in message.body:
            await exchange.send_response(202)  # none is defined, and a cancellation could name another client's request
            return
        if message.method is None:
            raise HttpError(400, "The body must be one request.")
        check_envelope(exchange, message)
        key = self._get_connection_key(server, message)
        if not isinstance(connection := self.clients.get(key), SharedConnection):
            self.clients.evict_if_full()
            connection = SharedConnection(self._context, server, self._client_context)
        with self.clients.acquire(key, connection):
            await connection.handle_post(exchange, message)

    def _get_connection_key(self, server: str | None, message: Message) -> tuple[object, ...]:
        """Clients with the same name share a connection, unless `message` declares other input capabilities."""
        shared_key = (server, ClientHandshake(meta=get_meta(message)).client_name)
        capability_key = (*shared_key, get_input_capabilities(message))
        connection = self.clients.get(shared_key)
        is_incompatible = isinstance(connection, SharedConnection) and not connection.can_serve(message)
        return capability_key if is_incompatible or self.clients.get(capability_key) else shared_key

    def _get_session(self, exchange: HttpExchange, server: str | None) -> HttpSession:
        session = self.clients.get(exchange.headers[SESSION_HEADER])
        if not isinstance(session, HttpSession) or session.server != server:
            raise HttpError(404, NO_SESSION_MESSAGE)
        version = exchange.headers.get(VERSION_HEADER)
        if version not in (None, session.handshake.version, *LEGACY_VERSIONS):
            raise HttpError(400, "The MCP-Protocol-Version is not one that this session speaks.")
        return session
