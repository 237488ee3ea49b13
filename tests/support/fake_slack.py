"""Slack's Web API and Socket Mode on this computer, as docs.slack.dev describes them. It is not Slack."""

import itertools
import json
import queue
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.waiting import TIMEOUT_SECONDS, wait_until

BOT_TOKEN, APP_TOKEN = "xoxb-1-stand-in-bot", "xapp-1-stand-in-app"
CHANNEL, DANA, EVE = "C0APPROVE1", "U0DANA0001", "U0EVE00002"
USERNAMES = {DANA: "dana", EVE: "eve"}


def walk_nodes(value):
    """Every object in a piece of Block Kit."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from walk_nodes(inner)


def get_message_text(message):
    return "".join(node["text"] for node in walk_nodes(message["blocks"]) if node.get("type") == "text")


def get_message_buttons(message):
    return {node["text"]["text"]: node for node in walk_nodes(message["blocks"]) if node.get("type") == "button"}


def find_blocks_error(blocks, max_length=13_000):
    if len(json.dumps(blocks, ensure_ascii=False)) > max_length:
        return "msg_blocks_too_long"
    buttons = get_message_buttons({"blocks": blocks})
    is_valid = (
        len(blocks) <= 50
        and all(node.get("text", node.get("elements", True)) for node in walk_nodes(blocks))
        and all(len(label) <= 75 and len(button["value"]) <= 2000 for label, button in buttons.items())
        and len({button["action_id"] for button in buttons.values()}) == len(buttons)
    )
    return None if is_valid else "invalid_blocks"


class FakeSlack:
    """Serves the Web API and Socket Mode on loopback, and records what it receives."""

    def __init__(self):
        self.calls = []  # (time, method, arguments)
        self.messages = []  # as they are now
        self.private_replies = []
        self.connections = []
        self.errors = {}  # for a method, what it answers until removed
        self.rate_limited_methods = {}  # for a method, the Retry-After of its next call
        self.max_blocks_length = 13_000
        self._tickets = set()
        self._acknowledged = queue.Queue()
        self._stamps = itertools.count(1)
        self._web = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"slack": self}))
        self._sockets = serve(self._on_connection, "127.0.0.1", 0, close_timeout=0.1)
        self.web_port, self.socket_port = self._web.server_port, self._sockets.socket.getsockname()[1]
        self.api_url = f"http://127.0.0.1:{self.web_port}/api/"
        self.socket_origin = f"ws://127.0.0.1:{self.socket_port}"
        threading.Thread(target=self._web.serve_forever, args=(0.02,), daemon=True).start()
        threading.Thread(target=self._sockets.serve_forever, daemon=True).start()

    def build_slack_settings(self, extra=""):
        return f'[slack]\nchannel = "{CHANNEL}"\napprovers = ["{DANA}"]\napi_url = "{self.api_url}"\n{extra}\n'

    def wait_for_card(self, *texts):
        """Wait for a message that says all of this, and return it as it is now."""

        def find():
            return [
                dict(message) for message in self.messages if all(text in get_message_text(message) for text in texts)
            ]

        return wait_until(find, describe=lambda: f"no card has {texts}: {list(map(get_message_text, self.messages))}")[
            -1
        ]

    def click(self, message, label, user=DANA):
        button = get_message_buttons(message)[label]
        payload = {
            "type": "block_actions",
            "user": {"id": user, "username": USERNAMES[user], "name": USERNAMES[user], "team_id": "T0TEAM0001"},
            "team": {"id": "T0TEAM0001", "domain": "example"},
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": CHANNEL},
            "channel": {"id": CHANNEL, "name": "approvals"},
            "message": message,
            "actions": [button | {"block_id": "b1", "action_ts": str(time.time())}],
        }
        self.deliver("interactive", payload)

    def deliver(self, kind, payload):
        """Returns once the envelope is acknowledged."""
        envelope = {"envelope_id": str(uuid.uuid4()), "type": kind, "accepts_response_payload": False}
        wait_until(lambda: self.connections)[-1].send(json.dumps(envelope | {"payload": payload}))
        assert self._acknowledged.get(timeout=TIMEOUT_SECONDS) == envelope["envelope_id"]

    def ask_to_reconnect(self):
        old = wait_until(lambda: self.connections)[-1]
        old.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        wait_until(lambda: self.connections and old not in self.connections)

    def simulate_outage(self):
        self.errors["apps.connections.open"] = self.errors["chat.postMessage"] = "service_unavailable"
        for connection in list(self.connections):
            connection.close_socket()

    def get_call_times(self, method):
        return [when for when, called, _ in self.calls if called == method]

    def close(self):
        self.simulate_outage()
        self._web.shutdown()
        self._web.server_close()
        self._sockets.shutdown()

    def handle_api_call(self, method, token, arguments):
        if token != (APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN):
            return "not_allowed_token_type" if token in (APP_TOKEN, BOT_TOKEN) else "invalid_auth"
        if error := self.errors.get(method) or find_blocks_error(arguments.get("blocks", []), self.max_blocks_length):
            return error
        if method == "apps.connections.open":
            self._tickets.add(path := f"/link/?ticket={uuid.uuid4()}")
            return {"url": self.socket_origin + path}
        if arguments["channel"] != CHANNEL:
            return "channel_not_found"
        if method == "chat.postEphemeral":
            self.private_replies.append(arguments)
            return {"message_ts": "1.0"}
        if method == "chat.postMessage":
            self.messages.append(message := arguments | {"ts": f"1700000000.{next(self._stamps):06}"})
        elif message := next((candidate for candidate in self.messages if candidate["ts"] == arguments["ts"]), None):
            message |= arguments
        return {"channel": CHANNEL, "ts": message["ts"]} if message else "message_not_found"

    def _on_connection(self, connection):
        self._tickets.remove(connection.request.path)  # each is good once
        connection.send(json.dumps({"type": "hello", "num_connections": len(self.connections) + 1}))
        self.connections.append(connection)
        with suppress(ConnectionClosed):
            for text in connection:
                self._acknowledged.put(json.loads(text)["envelope_id"])
        self.connections.remove(connection)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        arguments = json.loads(body) if "json" in self.headers["Content-Type"] else dict(parse_qsl(body))
        method, token = self.path.removeprefix("/api/"), self.headers["Authorization"].removeprefix("Bearer ")
        self.slack.calls.append((time.monotonic(), method, arguments))
        wait = self.slack.rate_limited_methods.pop(method, None)
        result = "ratelimited" if wait else self.slack.handle_api_call(method, token, arguments)
        content = json.dumps({"ok": False, "error": result} if isinstance(result, str) else {"ok": True, **result})
        self.send_response(429 if wait else 200)
        if wait:
            self.send_header("Retry-After", str(wait))
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def slack():
    stand_in = FakeSlack()
    yield stand_in
    stand_in.close()
