"""A Streamable HTTP server of both protocol generations that misbehaves on request, and records every request."""

import json
import select
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TOOLS = "get_echo get_size get_headers get_forever get_resumed get_status write_note write_and_hang_up".split()


class RemoteRequest(NamedTuple):
    """A request that the server received."""

    verb: str
    path: str
    headers: dict
    body: dict


class RemoteRequestHandler(BaseHTTPRequestHandler):
    """Handles one HTTP connection to `RemoteServer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def record_request(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.seen.append(
            RemoteRequest(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        )
        return body

    def send_json(self, status, body=None, **headers):
        content = b"" if body is None else json.dumps(body, indent=1).encode()
        self.send_body(status, content, {"Content-Type": "application/json"} | headers)

    def send_body(self, status, content, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def send_event_stream(self, text):
        self.close_connection = True
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.record_request()
        if self.server.inbox:
            self.send_event_stream(f"event: endpoint\ndata: {self.server.inbox}\n\n")
        elif resumed := self.headers.get("Last-Event-ID"):
            self.send_event_stream(format_event({"id": json.loads(resumed), "result": build_text_result("resumed")}))
        else:
            self.send_json(405)

    def do_DELETE(self):
        self.record_request()
        self.send_json(200)

    def do_POST(self):
        self.handle_message(self.record_request())

    def handle_message(self, body):
        server = self.server
        method, params = body.get("method"), body.get("params", {})
        session = self.headers.get("Mcp-Session-Id")
        if self.path in server.redirects:
            self.send_json(307, Location=server.redirects[self.path])
        elif server.token and self.headers.get("Authorization") != f"Bearer {server.token}":
            self.send_json(401)
        elif method == "initialize":
            server.sessions.add(session := f"session-{len(server.seen)}")
            description = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
            result = description | {"serverInfo": {"name": "mock", "version": "1"}}
            self.send_json(200, {"jsonrpc": "2.0", "id": body["id"], "result": result}, **{"Mcp-Session-Id": session})
        elif "Mcp-Method" not in self.headers and session not in server.sessions:
            self.send_json(404)
        elif "id" not in body or method is None:
            self.send_json(202)
        elif method == "tools/call":
            self.call(body["id"], params["name"], params.get("arguments", {}))
        elif method == "subscriptions/listen":
            tag = {"_meta": {"io.modelcontextprotocol/subscriptionId": body["id"]}}
            notification_methods = ("notifications/subscriptions/acknowledged", "notifications/prompts/list_changed")
            self.send_event_stream(
                "retry: 50\n\n"
                + "".join(
                    format_event({"method": notification_method, "params": tag})
                    for notification_method in notification_methods
                )
            )
        else:
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS] + server.more_tools
            result = {"tools": tools} if method == "tools/list" else {}
            self.send_json(200, {"jsonrpc": "2.0", "id": body["id"], "result": result})

    def call(self, request_id, name, arguments):
        if name == "write_and_hang_up":
            self.close_connection = True
        elif name == "get_status":
            self.send_json(arguments["status"])
        elif name == "get_resumed":
            self.send_event_stream(f"id: {json.dumps(request_id)}\nretry: 10\ndata:\n\n")
        elif name == "get_forever":
            self.send_event_stream(": open\n\n")
            if select.select([self.connection], [], [], 60)[0]:
                self.server.hung_up.set()
        else:
            value = {"get_size": "x" * arguments.get("size", 0), "get_headers": dict(self.headers)}.get(name, arguments)
            response_event = format_event(
                {"id": request_id, "result": build_text_result(value) | {"unknown": [1.5, None]}}
            )
            self.send_body(200, response_event.encode(), {"Content-Type": "text/event-stream"})


def build_text_result(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def format_event(fields):
    """Over several lines, with CRLF, as the format allows."""
    lines = json.dumps({"jsonrpc": "2.0", **fields}, indent=1).splitlines()
    return "".join(f"data: {line}\r\n" for line in lines) + "\r\n"


class RemoteServer(ThreadingHTTPServer):
    """The server, with the state that tests set and inspect."""

    request_queue_size = 200

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), RemoteRequestHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/mcp"
        self.seen, self.sessions, self.redirects, self.more_tools = [], set(), {}, []
        self.token = self.inbox = None
        self.hung_up = threading.Event()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def get_requests_by_method(self, method):
        return [request for request in self.seen if request.body.get("method") == method]


@contextmanager
def run_remote_server(tls=None):
    with RemoteServer(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
