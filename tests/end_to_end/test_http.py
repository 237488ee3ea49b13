"""`doorlatch start --port`."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from doorlatch_bridge.listeners.http.clients import MAX_CLIENTS
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from tests.support.gateway import get_result_text, is_error
from tests.support.remote_server import run_remote_server
from tests.support.waiting import wait_until
from tests.support.web import HttpClient, build_remote_settings, find_free_port, is_listening, read_events

PING = {"jsonrpc": "2.0", "id": "p", "method": "ping"}


@pytest.fixture
def served(gateway):
    return gateway.start(gateway.build_scripted_settings(), "--port", "0")


def list_outcomes(gateway):
    return [call.outcome for call in gateway.read_history()]


def test_only_the_token_from_this_computer_gets_in_and_only_to_mcp(served):
    client = HttpClient.from_gateway(served)
    origin, port = client.url.removesuffix("/mcp"), httpx2.URL(client.url).port

    def status(**headers):
        with client.open("tools/list", {name.replace("_", "-"): value for name, value in headers.items()}) as reply:
            return reply.status_code

    assert httpx2.post(client.url, json=PING, trust_env=False).status_code == 401
    assert [
        status(Authorization=authorization) for authorization in ("", "Bearer", "Bearer wrong", b"Bearer \xe9")
    ] == [401] * 4
    foreign = ("https://evil.test", "null", "http://localhost:1", f"http://localhost.evil.test:{port}")
    assert [status(Origin=foreign_response) for foreign_response in foreign] == [403] * 4
    assert status(Host=f"evil.test:{port}") == status(Host="evil.test", Authorization="") == 403
    assert status(Content_Type="text/plain") == 415 and status(Mcp_Method="ping") == 400
    assert client.post(PING, **{"Mcp-Session-Id": "unknown"}).status_code == 404
    for path in ("/", "/approve", "/mcp/nobody", "/mcp/notes/more", "/notes"):
        assert client.http.post(origin + path, json=PING).status_code == 404
    assert client.http.get(client.url).status_code == client.http.put(client.url).status_code == 405
    assert client.post(PING).status_code == client.post([PING]).status_code == 400
    assert served.read_received_frames() == []
    assert status(Origin=origin) == status(Host=f"localhost:{port}") == 200
    bridge = psutil.Process(served.get_daemon_status().bridge_pid)
    assert [connection.laddr.ip for connection in bridge.net_connections() if connection.status == "LISTEN"] == [
        "127.0.0.1"
    ]


def test_both_generations_and_both_addresses_go_through_the_pipeline(served):
    large = {"text": "é" * (3 << 20)}
    with ThreadPoolExecutor() as pool:
        for path in ("", "/notes"):
            for client in (HttpClient.from_gateway(served, path), HttpClient.from_gateway(served, path).initialize()):
                assert json.loads(get_result_text(client.call("get_echo", large))) == large
                writing = pool.submit(client.call, "write_note", {"text": f"{path} {client.meta is None}"})
                served.answer_card("n")
                assert "denied" in get_result_text(writing.result())
    assert list_outcomes(served) == ["ran", "denied"] * 4 and not served.read_received_calls("write_note")


def test_a_message_with_two_readings_is_refused(served):
    twice = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_echo",\n"name":"write_note"}}'
    no_id = b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"write_note"}}'
    for client in (HttpClient.from_gateway(served, "/notes"), HttpClient.from_gateway(served, "/notes").initialize()):
        for body in (twice, no_id, b"{", b"[" * 100_000, b"7", b"{}", b"\xff", b""):
            reply = client.http.post(client.url, content=body, headers={"Content-Type": "application/json"})
            assert reply.status_code == 400 and "error" in reply.json(), body[:50]
        assert not is_error(client.call("get_echo"))
    assert not served.read_received_calls("write_note")

    url = httpx2.URL(client.url)
    with socket.create_connection((url.host, url.port)) as connection:
        head = f"Host: {url.netloc.decode()}\r\nAuthorization: {client.http.headers['authorization']}"
        head += f"\r\nContent-Type: application/json\r\nContent-Length: {1 << 30}"
        connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_session_has_its_own_server_its_own_grant_and_its_own_questions(served):
    first, second = (
        HttpClient.from_gateway(served, "/notes").initialize("2025-03-26", {"roots": {}}) for _ in range(2)
    )
    pids = [
        json.loads(get_result_text(client_under_test.call("get_environment")))["pid"]
        for client_under_test in (first, second)
    ]
    assert pids[0] != pids[1]
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(first.call, "write_note")
        served.answer_card("s")
        assert not is_error(writing.result()) and not is_error(first.call("write_note"))
        writing = pool.submit(second.call, "write_note")
        served.answer_card("n")
        assert is_error(writing.result())

    with first.open("tools/call", name="get_roots") as reply:
        stream = read_events(reply)
        assert first.post({"jsonrpc": "2.0", "id": next(stream)["id"], "result": {"roots": []}}).status_code == 202
        assert get_result_text(next(stream)) == '{"roots": []}'
    with first.http.stream("GET", first.url) as listening:
        first.call("get_changed")
        assert next(read_events(listening))["method"] == "notifications/tools/list_changed"
    assert sorted(message["id"] for message in next(read_events(first.post([PING, PING | {"id": "q"}])))) == ["p", "q"]

    assert first.http.delete(first.url).status_code == 200 and first.post(PING).status_code == 404
    wait_until(lambda: not psutil.pid_exists(pids[0]))
    assert psutil.pid_exists(pids[1])


def test_modern_clients_get_no_grant_and_only_their_own_answers(served):
    def call_slowly(number):
        client = HttpClient.from_gateway(served, "/notes")  # each uses the id 1 and the same progress token
        arguments, meta = {"busy_until": str(served.directory / "free"), "n": number}, {"progressToken": "t"}
        with client.open("tools/call", name="get_slowly", arguments=arguments, _meta=meta) as reply:
            progress, answer = read_events(reply)
        return progress["params"]["progressToken"], answer["id"], json.loads(get_result_text(answer))["n"]

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(call_slowly, range(8))
        wait_until(lambda: len(served.read_received_calls()) == 8)
        (served.directory / "free").touch()
        assert list(results) == [("t", 1, number) for number in range(8)]
        for path in ("/notes", ""):
            writing = pool.submit(HttpClient.from_gateway(served, path).call, "write_note")
            assert "15 minutes" not in served.answer_card("y")
            assert not is_error(writing.result())


def test_a_dropped_stream_can_be_resumed_and_otherwise_withdraws_the_call(served):
    legacy = HttpClient.from_gateway(served, "/notes").initialize()
    with legacy.open("tools/call", name="write_note", arguments={"text": "resumed"}) as reply:
        last = next(iter(httpx2.EventSource(reply))).id
    with legacy.http.stream("GET", legacy.url, headers={"Last-Event-ID": last}) as resumed:
        served.answer_card("y")
        assert "resumed" in get_result_text(next(read_events(resumed)))

    for client in (legacy, HttpClient.from_gateway(served, "/notes")):
        client.http.timeout = 1.5
        with pytest.raises(httpx2.ReadTimeout):
            client.call("write_note")
    wait_until(lambda: list_outcomes(served) == ["ran", "withdrawn", "withdrawn"])


def test_the_token_lasts_without_a_keyring_or_comes_from_the_environment(served, monkeypatch, home):
    token = re.search(r"Bearer (\w{64})", served.output)[1]
    client = HttpClient.from_gateway(served, "/notes")
    old_bridge = served.get_daemon_status().bridge_pid
    psutil.Process(old_bridge).kill()
    wait_until(
        lambda: (
            served.get_daemon_status().bridge_pid not in (None, old_bridge)
            and is_listening(httpx2.URL(client.url).port)
        )
    )
    assert not is_error(client.call("get_echo"))
    served.stop()
    assert token in served.start(served.build_scripted_settings(), "--port", "0").output
    served.stop()
    assert not any(token.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())

    monkeypatch.setenv("DOORLATCH_HTTP_TOKEN", "my-own-token")
    client = HttpClient.from_gateway(served.start(served.build_scripted_settings(), "--port", "0"), "/notes")
    assert "my-own-token" not in served.output + get_result_text(client.call("get_environment"))
    assert HttpClient(client.url, token).post(PING).status_code == 401


def test_the_session_idle_for_longest_makes_room(gateway):
    with run_remote_server() as remote:
        client = HttpClient.from_gateway(gateway.start(build_remote_settings(remote.url), "--port", "0"), "/remote")
        greeting = PING | {"method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
        sessions = [client.post(greeting).headers["mcp-session-id"] for _ in range(MAX_CLIENTS + 1)]
        assert [client.post(PING, **{"Mcp-Session-Id": session}).status_code for session in sessions[:2]] == [404, 200]
        wait_until(lambda: [http_request.verb for http_request in remote.seen].count("DELETE") == 1)
        gateway.stop()


def test_a_port_that_is_taken_is_named(gateway):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = gateway.run("start", "--port", port := taken.getsockname()[1])
    assert result.returncode == 1 and f"Port {port} is taken" in result.stderr
    assert gateway.run("start", "--port", 70_000).returncode == 2


@pytest.mark.anyio
async def test_the_windows_switch_and_a_new_token_apply_at_once(gateway):
    port = find_free_port()
    gateway.write_default_settings(f"[http]\nport = {port}\n{gateway.build_scripted_settings()}")
    async with open_daemon(DaemonRole.PERSISTENT) as daemon:
        access = daemon.http_access
        await access.serve(None)
        assert access.is_enabled and access.url == f"http://127.0.0.1:{port}/mcp"
        client = await asyncio.to_thread(HttpClient(access.url, access.token).initialize)

        def listen():
            with HttpClient(f"{access.url}/notes", access.token).open("subscriptions/listen") as reply:
                return [message["method"] for message in read_events(reply)]

        listening = asyncio.create_task(asyncio.to_thread(listen))
        await asyncio.to_thread(
            wait_until, lambda: any(b"subscriptions/listen" in frame for frame in gateway.read_received_frames())
        )
        access.replace_token()
        assert await listening == ["notifications/subscriptions/acknowledged"]
        await asyncio.to_thread(wait_until, lambda: client.post(PING).status_code == 401)
        client.http.headers["Authorization"] = f"Bearer {access.token}"
        assert client.post(PING).status_code == 404  # what the old token opened is closed

        access.set_enabled(False)
        await asyncio.to_thread(wait_until, lambda: not is_listening(port))
        assert access.url is None and "port =" not in gateway.default_settings_path.read_text()


def test_the_stdio_path_imports_none_of_this(gateway, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")  # the daemon and the bridge then name each import
    assert not is_error(gateway.start(gateway.build_scripted_settings()).connect().initialize().call("get_echo"))
    gateway.stop()  # on Windows the bridge's list is buffered until it exits
    gateway.expect_output("doorlatch_bridge.relay.pipeline")
    imported = set(re.findall(r"import time:.*\| +(\S+)$", gateway.output, re.MULTILINE))
    assert "doorlatch_bridge.relay.pipeline" in imported
    forbidden = r"(mcp|mcp_types|httpx2?|uvicorn|starlette|anyio|h11|pydantic|truststore|webbrowser)(\.|$)"
    forbidden += r"|doorlatch_bridge\.(merged|upstream\.remote|listeners\.http)"
    assert [name for name in imported if re.match(forbidden, name)] == []
