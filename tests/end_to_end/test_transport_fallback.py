"""`transport` says only which HTTP transport is tried first."""

import select

import pytest
from mcp.server.mcpserver import MCPServer

from tests.support.gateway import MODERN_META, get_result_text, is_error
from tests.support.remote_server import RemoteRequestHandler, run_remote_server
from tests.support.waiting import TIMEOUT_SECONDS
from tests.support.web import build_remote_settings, serve_asgi_app

TRANSPORTS = ("http", "sse")


def build_settings(url):
    return "".join(build_remote_settings(url, f'transport = "{name}"\npolicy = "allow"', name) for name in TRANSPORTS)


@pytest.mark.parametrize("kind", ["sse", "streamable", "stateless"])
def test_either_setting_reaches_either_kind_of_sdk_server_and_sends_each_call_once(gateway, kind):
    server, notes = MCPServer("sdk", log_level="CRITICAL"), []

    @server.tool()
    def add_note(text: str) -> str:
        notes.append(text)
        return text

    app = server.sse_app() if kind == "sse" else server.streamable_http_app(stateless_http=kind == "stateless")
    with serve_asgi_app(app) as origin:
        gateway.start(build_settings(f"{origin}/{'sse' if kind == 'sse' else 'mcp'}"))
        for name in TRANSPORTS:
            assert get_result_text(gateway.connect(name).initialize().call("add_note", {"text": name})) == name
        merged = gateway.connect(None)
        merged.meta = MODERN_META
        for name in TRANSPORTS:
            assert get_result_text(merged.call(f"{name}__add_note", {"text": name})) == name
    assert notes == [*TRANSPORTS, *TRANSPORTS]


def test_a_get_stream_with_no_endpoint_event_falls_back(gateway, monkeypatch):
    monkeypatch.setattr(
        RemoteRequestHandler,
        "do_GET",
        lambda self: (self.send_event_stream(": open\n\n"), select.select([self.connection], [], [], TIMEOUT_SECONDS)),
    )
    with run_remote_server() as remote:
        assert not is_error(gateway.start(build_settings(remote.url)).connect("sse").initialize().call("get_echo"))


@pytest.mark.parametrize("status", [200, 406, 415])
def test_any_sign_of_an_sse_server_at_the_handshake_falls_back(gateway, monkeypatch, status):
    def refuse_post(handler):
        handler.record_request()
        handler.send_event_stream("event: endpoint\ndata: /messages\n\n") if status == 200 else handler.send_json(
            status
        )

    monkeypatch.setattr(RemoteRequestHandler, "do_POST", refuse_post)
    with run_remote_server() as remote:
        gateway.start(build_settings(remote.url)).connect("http").initialize()
        assert [request.verb for request in remote.seen[:2]] == ["POST", "GET"]


@pytest.mark.parametrize("name", TRANSPORTS)
def test_a_refused_call_is_not_sent_over_the_other_transport(gateway, name):
    with run_remote_server() as remote:
        client = gateway.start(build_settings(remote.url)).connect(name).initialize()
        remote.inbox = remote.url
        assert "405" in get_result_text(client.call("get_status", {"status": 405}))
        assert len(remote.get_requests_by_method("tools/call")) == 1
