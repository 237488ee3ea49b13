"""A playbook for the merged server, with two backends: `notes` and `files`."""

import asyncio
from unittest import mock

from doorlatch_bridge.listeners.connections import open_connection
from doorlatch_bridge.merged import backend
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    ACKNOWLEDGED,
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    INITIALIZED,
    LISTEN,
    MODERN_VERSION,
    SUBSCRIPTION_ID_KEY,
    VERSION_KEY,
)
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_core.origin import ClientContext
from tests.support.playbook import FakeHistory, FakeServer, FromClient, Playbook, ToClient

SETTINGS = '[servers.notes]\ncommand = "notes"\n[servers.files]\ncommand = "files"\n'
TOOL_NAMES = {"notes": ["get_note", "write_note", "search"], "files": ["get_file", "search"]}
CLIENT_CAPABILITIES = {"sampling": {}, "elicitation": {}}
CLIENT_INFO = {"name": "test-client", "version": "1"}
INITIALIZE_PARAMS = {"protocolVersion": "2025-11-25", "capabilities": CLIENT_CAPABILITIES, "clientInfo": CLIENT_INFO}
MODERN_META = {VERSION_KEY: MODERN_VERSION, CAPABILITIES_KEY: CLIENT_CAPABILITIES, CLIENT_INFO_KEY: CLIENT_INFO}


def build_tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def build_error(request_id, code=frames.METHOD_NOT_FOUND):
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": "failed"}}


class FakeBackend(FakeServer):
    """A server that accepts the handshake of one protocol generation. While `is_down`, it exits on any frame."""

    def __init__(self, name, outputs, is_modern):
        super().__init__(name, outputs)
        self.is_modern, self.is_down = is_modern, False
        self.rejects_other_handshake = True  # else that request is an output
        self.subscriptions = []  # the body of each `subscriptions/listen`
        self.description = {"capabilities": {"tools": {}, "prompts": {}, "resources": {}}}
        self.description |= {"supportedVersions": [MODERN_VERSION]} if is_modern else {"protocolVersion": "2025-11-25"}
        self.automatic_results = {
            "server/discover" if is_modern else "initialize": self.description,
            "tools/list": {"tools": list(map(build_tool, TOOL_NAMES[name]))},
            "prompts/list": {"prompts": [{"name": "summarize"}]},
            "resources/list": {
                "resources": [{"uri": uri, "name": uri} for uri in (f"{name}://index", "shared://readme")]
            },
            "resources/templates/list": {
                "resourceTemplates": [{"uriTemplate": f"{name}://item/{{id}}", "name": "item"}]
            },
        }

    def send(self, frame):
        body, call_soon = frames.decode_frame(frame), asyncio.get_running_loop().call_soon
        other_handshake = "initialize" if self.is_modern else "server/discover"
        if self.is_down:
            call_soon(self.exit)
        elif body.get("method") == other_handshake and self.rejects_other_handshake:
            call_soon(self.emit, build_error(body["id"]))
        elif body.get("method") == LISTEN:
            self.subscriptions.append(body)
            call_soon(self.emit, self.build_tagged_notification(ACKNOWLEDGED))
        else:
            super().send(frame)

    def build_tagged_notification(self, method, **params):
        """Return a notification on the latest subscription."""
        meta = {SUBSCRIPTION_ID_KEY: self.subscriptions[-1]["id"]}
        return frames.build_notification(method, params | {"_meta": meta})


class MergedPlaybook(Playbook):
    """History entries go to `records` rather than to `outputs`."""

    def __init__(self, settings=SETTINGS, *, is_modern_client=False, modern_servers=()):
        super().__init__(settings, server=None)
        self.is_modern_client = is_modern_client
        self.records = []
        self.history = FakeHistory(self.records)
        self.servers = {name: FakeBackend(name, self.outputs, name in modern_servers) for name in TOOL_NAMES}

    def __enter__(self):
        self._exit_stack.enter_context(mock.patch.object(backend, "_initialize_first_servers", set()))
        return super().__enter__()

    def reconnect(self):
        """An event: replace the connection with a new one, keeping the daemon's pins."""
        self.context.subscribers.clear()
        self.connection = open_connection(
            self.context, None, ClientContext("/project", {}), LegacySessionState(), self.client
        )

    def replace_server(self, name, is_modern):
        self.servers[name] = FakeBackend(name, self.outputs, is_modern)

    def build_request(self, request_id, method, **params):
        """Return a request in the client's protocol generation."""
        if self.is_modern_client:
            params["_meta"] = MODERN_META | params.get("_meta", {})
        return frames.build_request(request_id, method, params)

    def Request(self, request_id, method, **params):
        return FromClient(self.build_request(request_id, method, **params))

    def Call(self, request_id, name, **params):
        return self.Request(request_id, "tools/call", name=name, arguments={}, **params)

    def get_result(self, method, **params):
        """Send a request that needs no scripted server response, and return its result."""
        self >> self.Request("request", method, **params)
        response = self.outputs[0].fields
        (self << ToClient(id="request")).verify()
        return response["result"]

    def perform_handshake(self):
        if self.is_modern_client:
            return self.get_result("server/discover")
        result = self.get_result("initialize", **INITIALIZE_PARAMS)
        self >> FromClient(frames.build_notification(INITIALIZED))
        return result

    def list_tool_names(self):
        return [tool["name"] for tool in self.get_result("tools/list")["tools"]]

    def start(self):
        """Perform the handshake and list the tools, as an app does."""
        self.perform_handshake()
        self.list_tool_names()
        return self

    def list_outcomes(self):
        return [record.fields["outcome"] for record in self.records]
