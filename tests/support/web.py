"""Servers on loopback for tests, and a small client for Doorlatch's own HTTP listener."""

import json
import os
import re
import socket
import subprocess
import threading
from contextlib import contextmanager

import httpx2
import uvicorn

from tests.support.gateway import MODERN_META, get_node_server_command
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

# server-everything would listen on every interface.
ON_LOOPBACK = (
    "data:text/javascript,import{Server}from'net';const listen=Server.prototype.listen;"
    "Server.prototype.listen=function(port,...rest){return listen.call(this,+port,'127.0.0.1',...rest)}"
)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def build_remote_settings(url, extra="", name="remote"):
    return f"[servers.{name}]\nurl = {json.dumps(url)}\n{extra}\n"


@contextmanager
def serve_asgi_app(app, port=None):
    """An ASGI app on a thread. Yields its origin."""
    port = port or find_free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="critical", timeout_graceful_shutdown=0.2))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join(TIMEOUT_SECONDS)


@contextmanager
def run_everything_server(transport, port=None):
    """The official server-everything, by "streamableHttp" or "sse". Yields its address."""
    port = port or find_free_port()
    node, script = get_node_server_command("server-everything")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command, environment = [node, "--import", ON_LOOPBACK, script, transport], os.environ | {"PORT": str(port)}
    with subprocess.Popen(command, env=environment, **quiet) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.kill()


def read_events(response):
    """The messages in a reply, be it one object or a stream."""
    if response.headers["content-type"] == "application/json":
        yield json.loads(response.read())
    else:
        yield from (event.json() for event in httpx2.EventSource(response, max_event_size=None) if event.data)


class HttpClient:
    """Legacy once `initialize` is called, and otherwise modern."""

    def __init__(self, url, token, name="claude-code"):
        self.url = url
        self.meta = MODERN_META | {"io.modelcontextprotocol/clientInfo": {"name": name, "version": "1"}}
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        self.http = httpx2.Client(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)
        self._last_id = 0

    @classmethod
    def from_gateway(cls, gateway, path="", **options):
        """With the address and the token that `doorlatch start --port` printed."""
        url, token = re.search(r"connect to (\S+).*?Bearer (\S+)", gateway.output, re.DOTALL).groups()
        return cls(url + path, os.environ.get("DOORLATCH_HTTP_TOKEN", token), **options)

    def initialize(self, version="2025-11-25", capabilities=None):
        self.meta = None
        info = {"name": "cursor", "version": "1"}
        with self.open(
            "initialize", protocolVersion=version, capabilities=capabilities or {}, clientInfo=info
        ) as reply:
            self.initialized = list(read_events(reply))[-1]
        self.http.headers.update({"Mcp-Session-Id": reply.headers["mcp-session-id"], "MCP-Protocol-Version": version})
        assert self.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status_code == 202
        return self

    def post(self, body, **headers):
        return self.http.post(self.url, json=body, headers=headers)

    def open(self, method, headers=None, **params):
        self._last_id += 1
        mirrored = {}
        if self.meta:
            params["_meta"] = self.meta | params.get("_meta", {})
            mirrored = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
            mirrored |= {"Mcp-Name": params["name"]} if "name" in params else {}
        body = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        return self.http.stream("POST", self.url, json=body, headers=mirrored | (headers or {}))

    def request(self, method, **params):
        with self.open(method, **params) as reply:
            return list(read_events(reply))[-1]

    def call(self, tool, arguments=None, **params):
        return self.request("tools/call", name=tool, arguments=arguments or {}, **params)
