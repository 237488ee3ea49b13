"""The identity and current settings of one client's connection to one server."""

import os
from collections.abc import Container

from msgspec import structs

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import APP_VARIABLE, ConnectionOpened
from doorlatch_bridge.protocol.constants import CAPABILITIES_KEY, CLIENT_INFO_KEY, VERSION_KEY, get_meta
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_core.app_names import format_app_name
from doorlatch_core.origin import ClientContext, ClientHandshake
from doorlatch_core.policy.engine import ServerHandle
from doorlatch_core.secrets.masking import mask_text
from doorlatch_core.settings.launch import compute_launch_digest
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Json, as_object

SHARED_VARIABLE = "DOORLATCH_SHARED_CONNECTION"  # its clients cannot be told apart, so it gets no grants
HANDSHAKE_META_KEYS = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_INFO_KEY)
MAX_ROOTS = 64


class ConnectionContext:
    """Holds a connection's app, server, client context and the settings that currently apply to it."""

    launch_digest: str
    has_rate_limits: bool  # if False, a plain read skips the rate limiter

    def __init__(
        self, context: BridgeContext, server: str, origin: ClientContext, handshake: LegacySessionState
    ) -> None:
        self.context = context
        self.server = server
        self.origin = origin
        self.server_handle = ServerHandle(server, origin)
        self.handshake = handshake
        self.connection_id = os.urandom(8).hex()
        self.app = ""
        self.listed_tool_names: Container[str] = ()  # as the server last listed them
        self.settings: ServerSettings | None = None
        self.reconfigure()

    def reconfigure(self) -> None:
        self.settings = self.context.config.settings.servers.get(self.server)
        server = self.settings or ServerSettings()
        self.launch_digest = compute_launch_digest(server, self.origin)
        limits = (self.context.config.settings.calls_per_minute, server.calls_per_minute)
        self.has_rate_limits = any(limits) or any(tool.calls_per_minute for tool in server.tools.values())

    def get_client_handshake(self, message: Message) -> ClientHandshake:
        if message.method == "initialize":
            return ClientHandshake(initialize=message.params)
        return self.build_handshake(get_meta(message))

    def build_handshake(self, request_meta: object) -> ClientHandshake:
        """A modern client describes itself in each request's `_meta`, and a legacy client once, in `initialize`."""
        if VERSION_KEY in (meta := as_object(request_meta)):
            return ClientHandshake(meta={key: meta[key] for key in HANDSHAKE_META_KEYS if key in meta})
        return ClientHandshake(initialize=self.handshake.initialize)

    def register_client(self, message: Message) -> None:
        self.set_app_name(self.get_client_handshake(message))
        self.context.daemon.send_notification(ConnectionOpened(self.connection_id, self.app, self.server))

    def set_app_name(self, client_handshake: ClientHandshake) -> None:
        reported_name = self.origin.env.get(APP_VARIABLE) or client_handshake.client_name or ""
        # Redacted first, since `format_app_name` removes the punctuation by which a token is recognized.
        self.app = format_app_name(
            mask_text(self.context.get_redactor(self.server).redact_text(reported_name[:1000], include_words=False))
        )

    def update_roots(self, result: Json) -> None:
        if isinstance(roots := result.get("roots"), list):
            self.origin = structs.replace(self.origin, roots=list(map(as_object, roots[:MAX_ROOTS])))
            self.server_handle = ServerHandle(self.server, self.origin)
            self.reconfigure()
