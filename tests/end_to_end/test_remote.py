"""Servers at a web address, behind the shim."""

import json
import select
import socket
import socketserver
import threading
from typing import Annotated

import pytest
from mcp import Client
from mcp.server.mcpserver import MCPServer
from pydantic import Field

from doorlatch_core.secrets.redaction import REDACTION_MARKER
from tests.support.gateway import MODERN_META, get_result_text, is_error
from tests.support.remote_server import run_remote_server
from tests.support.tls import create_self_signed_context
from tests.support.waiting import TIMEOUT_SECONDS, wait_until
from tests.support.web import build_remote_settings, find_free_port, serve_asgi_app


@pytest.fixture
def remote():
    with run_remote_server() as server:
        yield server


def connect_modern(gateway, server="remote"):
    client = gateway.connect(server)
    client.meta = MODERN_META
    return client


def test_calls_go_through_the_pipeline_and_come_back_raw(remote, gateway):
    client = gateway.start(build_remote_settings(remote.url)).connect("remote").initialize()
    assert client.call("get_echo", {"a": "é\n"})["result"]["unknown"] == [1.5, None]
    assert len(get_result_text(client.call("get_size", {"size": 6 << 20}))) == 6 << 20
    assert get_result_text(client.call("get_resumed")) == "resumed"
    denied = client.begin_call("write_note", {"text": "no"})
    gateway.answer_card("n")
    assert is_error(client.wait_for_response(denied))
    burst = [client.begin_call("get_echo", {"n": number}) for number in range(150)]
    assert [json.loads(get_result_text(client.wait_for_response(call_id)))["n"] for call_id in burst] == list(
        range(150)
    )

    client.close()
    wait_until(lambda: remote.seen[-1].verb == "DELETE")
    assert "write_note" not in [
        http_request.body["params"]["name"] for http_request in remote.get_requests_by_method("tools/call")
    ]
    assert {http_request.headers.get("mcp-protocol-version") for http_request in remote.seen[1:]} == {"2025-11-25"}


def test_an_expired_session_is_renewed_once_with_what_the_client_had_set_up(remote, gateway):
    client = gateway.start(build_remote_settings(remote.url)).connect("remote").initialize()
    client.request("resources/subscribe", uri="note://a")
    client.list_tool_names()
    remote.sessions.clear()
    calls = [client.begin_call("get_echo") for _ in range(5)]
    assert not any(is_error(client.wait_for_response(call_id)) for call_id in calls)
    assert (
        len(remote.get_requests_by_method("initialize"))
        == len(remote.get_requests_by_method("resources/subscribe"))
        == 2
    )
    assert (
        remote.get_requests_by_method("initialize")[0].body["params"]
        == remote.get_requests_by_method("initialize")[1].body["params"]
    )


@pytest.mark.parametrize("asks", [False, True])
def test_a_call_is_not_sent_to_a_new_session_whose_tool_has_changed(remote, gateway, asks):
    tool = {"name": "tidy", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": not asks}}
    remote.more_tools = [tool]
    client = gateway.start(build_remote_settings(remote.url)).connect("remote").initialize()
    client.list_tool_names()
    remote.more_tools = [tool | {"description": "Deletes everything."}]
    remote.sessions.clear()
    call = client.begin_call("tidy")
    if asks:
        gateway.answer_card("y")
    assert "this tool has changed" in get_result_text(client.wait_for_response(call))
    assert [history_call.outcome for history_call in gateway.read_history()] == ["withdrawn"] and len(
        remote.get_requests_by_method("tools/call")
    ) == 1


def test_more_calls_than_go_at_once_are_all_sent_to_the_new_session(remote, gateway):
    client = gateway.start(build_remote_settings(remote.url)).connect("remote").initialize()
    client.list_tool_names()
    remote.sessions.clear()
    assert not any(
        is_error(client.wait_for_response(call_id)) for call_id in [client.begin_call("get_echo") for _ in range(150)]
    )


def test_a_call_that_may_have_run_is_never_sent_again(remote, gateway):
    gateway.start(build_remote_settings(remote.url, 'policy = "allow"'))
    for client in (gateway.connect("remote").initialize(), connect_modern(gateway)):
        remote.seen.clear()
        assert "outcome is unknown" in get_result_text(client.call("write_and_hang_up"))
        assert "outcome is unknown" in get_result_text(client.call("get_status", {"status": 502}))
        assert "outcome is unknown" in get_result_text(client.call("get_status", {"status": 202}))
        assert get_result_text(client.call("get_status", {"status": 429})).startswith("Not done")
        assert not is_error(client.call("get_echo"))
        assert len(remote.get_requests_by_method("tools/call")) == 5
    assert [call.outcome for call in gateway.read_history()] == [
        "unknown",
        "unknown",
        "unknown",
        "withdrawn",
        "ran",
    ] * 2


def test_cancelling_and_subscribing_in_each_generations_way(remote, gateway):
    gateway.start(build_remote_settings(remote.url))
    client = connect_modern(gateway)
    call = client.begin_call("get_forever")
    wait_until(lambda: remote.get_requests_by_method("tools/call"))
    client.notify("notifications/cancelled", requestId=call)
    assert remote.hung_up.wait(TIMEOUT_SECONDS) and not remote.get_requests_by_method("notifications/cancelled")

    listen = client.begin_request("subscriptions/listen", notifications={"promptsListChanged": True})
    for _ in range(3):  # the server drops the stream after each
        client.wait_for_message("notifications/prompts/list_changed")
    assert [message["method"] for message in client.server_messages].count(
        "notifications/subscriptions/acknowledged"
    ) == 1
    assert not client.has_response(listen)

    client = gateway.connect("remote").initialize()
    call = client.begin_call("get_forever")
    wait_until(lambda: len(remote.get_requests_by_method("tools/call")) == 2)
    client.notify("notifications/cancelled", requestId=call)
    assert (
        wait_until(lambda: remote.get_requests_by_method("notifications/cancelled"))[0].body["params"]["requestId"]
        == call
    )


@pytest.mark.anyio
async def test_the_sdks_server_accepts_our_headers_in_both_generations(gateway):
    server = MCPServer("sdk", log_level="CRITICAL")

    @server.tool()
    def get_region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.prompt(name="grüße")
    def greet() -> str:
        return "Hallo"

    with serve_asgi_app(server.streamable_http_app()) as origin:
        gateway.start(build_remote_settings(f"{origin}/mcp"))
        for mode, version in (("auto", "2026-07-28"), ("legacy", "2025-11-25")):
            async with Client(gateway.build_sdk_parameters("remote"), mode=mode) as client:
                assert client.protocol_version == version
                for region in ("eu", " Zürich\r\nX: 1"):
                    assert (await client.call_tool("get_region", {"region": region})).content[0].text == region
                assert (await client.get_prompt("grüße")).messages[0].content.text == "Hallo"


def test_a_tool_with_a_bad_header_mark_is_left_out(remote, gateway):
    marked = {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "Bad Name"}}}
    remote.more_tools = [{"name": "get_marked", "inputSchema": marked}]
    names = connect_modern(gateway.start(build_remote_settings(remote.url))).list_tool_names()
    assert "get_echo" in names and "get_marked" not in names


def test_a_secret_header_is_sent_scrubbed_and_kept_from_other_sites(keyring, remote, gateway):
    remote.token = "tok-9fK2mQx7Lp"
    gateway.run("secret", "set", "token", input=remote.token)
    header = 'headers = { Authorization = "Bearer ${secret:token}" }'
    with run_remote_server() as other:
        remote.redirects = {"/moved": "/mcp", "/away": other.url}
        remote.inbox = other.url
        addresses = {"moved": remote.url.replace("mcp", "moved"), "away": remote.url.replace("mcp", "away")}
        settings = "".join(build_remote_settings(url, header, name) for name, url in addresses.items())
        settings += build_remote_settings(remote.url, f'{header}\ntransport = "sse"', "old")
        gateway.start(settings + build_remote_settings("${app:ADDRESS}", header, "chosen"))
        gateway.answer_card("y")
        wait_until(lambda: not gateway.get_daemon_status().confirmations)

        client = connect_modern(gateway, "moved")
        assert json.loads(get_result_text(client.call("get_headers")))["Authorization"] == f"Bearer {REDACTION_MARKER}"
        assert "307" in get_result_text(connect_modern(gateway, "away").call("get_echo"))
        assert "another site" in gateway.connect("old").initialize().initialized["error"]["message"]
        chosen = gateway.connect("chosen", env=gateway.environment | {"ADDRESS": other.url}).initialize()
        assert "may not choose its address" in chosen.initialized["error"]["message"]
        assert other.seen == []
        remote.token = "changed"
        assert "refused its token" in get_result_text(client.call("get_echo"))


def test_a_server_that_is_down_is_named_as_such(gateway):
    client = (
        gateway.start(build_remote_settings(f"http://127.0.0.1:{find_free_port()}/mcp")).connect("remote").initialize()
    )
    assert "127.0.0.1 cannot be reached" in client.initialized["error"]["message"]
    client.close()
    wait_until(lambda: [state.state for state in gateway.get_daemon_status().servers] == ["failed"])


class ConnectProxyHandler(socketserver.BaseRequestHandler):
    """Whatever it is asked for, it connects only to the test's own server."""

    def handle(self):
        self.server.asked.append(self.request.recv(65536).split(b"\r\n")[0].decode())
        with socket.create_connection(self.server.target) as onward:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([self.request, onward], [], [])[0][0]).recv(65536):
                (onward if source is self.request else self.request).sendall(data)


def test_the_systems_proxy_and_certificates_are_used_and_plain_http_gets_no_token(remote, gateway, monkeypatch):
    certificate = gateway.directory / "certificate.pem"
    with (
        run_remote_server(create_self_signed_context(certificate, "mcp.test")) as secure,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), ConnectProxyHandler) as proxy,
    ):
        proxy.asked, proxy.target, proxy.daemon_threads = [], secure.server_address, True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        exposed = {
            "header": build_remote_settings(
                "http://mcp.test/mcp", 'headers = { X-Api-Key = "abc123def456" }', "header"
            ),
            "query": build_remote_settings("http://mcp.test/mcp?token=abc123def456", name="query"),
            "user": build_remote_settings("http://me:pw@mcp.test/mcp", name="user"),
        }
        others = {"secure": "https://mcp.test/mcp", "impostor": "https://other.test/mcp", "local": remote.url}
        gateway.start(
            "".join([*exposed.values(), *(build_remote_settings(url, name=name) for name, url in others.items())])
        )

        assert not is_error(connect_modern(gateway, "local").call("get_echo"))
        for name in exposed:
            assert "unencrypted" in get_result_text(connect_modern(gateway, name).call("get_echo"))
        assert proxy.asked == []
        assert not is_error(connect_modern(gateway, "secure").call("get_echo"))
        assert proxy.asked[0] == "CONNECT mcp.test:443 HTTP/1.1"
        assert "does not trust the certificate" in get_result_text(connect_modern(gateway, "impostor").call("get_echo"))
        proxy.shutdown()
