"""Previews are fetched from real servers, through a `call_read_tool` that behaves like the bridge's."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.cards.describe import describe_call
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.previews.fetch import can_preview, fetch_preview
from doorlatch_core.tool import Tool
from tests.support.postgres import postgres  # noqa: F401


class Session:
    def __init__(self, settings, definitions, call):
        self.settings, self.call, self.blocked, self.reads = settings, call, set(), []
        self.tools = {definition["name"]: Tool(definition) for definition in definitions}

    async def read(self, name, arguments):
        if name in self.blocked or not ToolProfile(self.tools[name], self.settings).classify_call(arguments).is_read:
            raise DoorlatchError(f"Your rules do not let it use {name}.")
        self.reads.append((name, arguments))
        return self.call(name, arguments)

    def can_preview(self, name, **arguments):
        return can_preview(self.settings, self.tools[name], arguments, self.tools)

    async def preview(self, name, **arguments):
        assert self.can_preview(name, **arguments)
        card = describe_call("Claude", "test", self.settings, self.tools[name], arguments)
        return await fetch_preview(card, "Claude", self.settings, self.tools[name], arguments, self.tools, self.read)


@contextmanager
def start_server(settings):
    """Yields the server's tool definitions, and a function that calls one."""
    command = [settings.command, *settings.args]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        def request(method, **params):
            send(id=1, method=method, params=params)
            return json.loads(process.stdout.readline())["result"]

        try:
            client = {"name": "test", "version": "1"}
            request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
            send(method="notifications/initialized")
            yield request("tools/list")["tools"], lambda name, given: request("tools/call", name=name, arguments=given)
        finally:
            process.kill()


@pytest.fixture(scope="session")
def run_server():
    return start_server


@pytest.fixture(scope="session")
def new_session():
    return Session
