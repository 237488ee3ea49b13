"""One daemon, a server for each connection, and what happens when any of them goes away."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from doorlatch_core.install.locations import get_shim_path
from tests.support.gateway import RawClient, build_server_settings, get_result_text, has_exited, is_error
from tests.support.waiting import wait_until


def read_server_environment(client):
    return json.loads(get_result_text(client.call("get_environment")))


def test_shims_that_start_at_once_start_one_daemon(gateway):
    gateway.write_default_settings(gateway.build_scripted_settings())
    clients = [gateway.connect() for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        servers = list(pool.map(lambda client: read_server_environment(client.initialize())["pid"], clients))
    assert len(set(servers)) == 4 and len(gateway.get_daemon_status().connections) == 4
    if sys.platform != "linux":  # elsewhere there is always a screen, so that daemon is the tray app
        return
    assert "no screen" in get_result_text(clients[0].call("write_note"))
    gateway.start()  # a daemon with no front end exits for it
    assert "wants to" in gateway.answer_card("y")
    assert not is_error(clients[0].call("write_note"))
    assert "already running" in gateway.run("start").stderr


def test_each_connection_has_the_apps_directory_and_environment(gateway):
    gateway.start(gateway.build_scripted_settings('env = { FIXED = "1", SLOT = "${app:FROM_APP}!" }'))
    for name in ("one", "two"):
        (directory := gateway.directory / name).mkdir()
        seen = read_server_environment(
            gateway.connect(cwd=directory, env=gateway.environment | {"FROM_APP": name}).initialize()
        )
        assert (seen["cwd"], seen["env"]["FIXED"], seen["env"]["SLOT"]) == (str(directory), "1", f"{name}!")


def test_a_program_is_found_when_the_app_has_only_the_finders_path(gateway, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    gateway.start(
        build_server_settings("bare", ["python", "-c", "input()"])
        + build_server_settings("absent", ["no-such-program"])
    )
    finder = gateway.environment | {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    assert "exited with code 0" in gateway.connect("bare", env=finder).request("initialize")["error"]["message"]
    assert "was not found. Install it" in gateway.connect("absent").request("initialize")["error"]["message"]


def test_an_unknown_server_is_named_with_those_that_exist(gateway):
    shim = gateway.start(gateway.build_scripted_settings()).connect("nots", stderr=subprocess.PIPE).process
    assert shim.wait(20) == 2 and b"It has: notes" in shim.stderr.read()


@pytest.mark.parametrize("ending", ["close", "kill the shim", "kill the bridge", "kill the host"])
def test_no_server_outlives_its_connection(gateway, ending):
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    pids = json.loads(get_result_text(client.call("get_stubborn")))
    if ending == "close":
        assert client.close() == 0
    else:
        status = gateway.get_daemon_status()
        victims = {"shim": client.process.pid, "bridge": status.bridge_pid, "host": status.daemon_pid}
        psutil.Process(victims[ending.split()[-1]]).kill()
    assert wait_until(lambda: all(map(has_exited, pids)), 10)


def test_a_server_that_dies_fails_its_calls_and_is_started_again_with_the_handshake(gateway):
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    client.request("resources/subscribe", uri="note://1")
    slow = client.begin_call("get_slowly", {"seconds": 30})
    assert "exited with code 3" in get_result_text(client.call("get_crash"))
    assert "outcome is unknown" in get_result_text(client.wait_for_response(slow))
    assert not is_error(client.call("get_echo"))
    methods = [json.loads(frame)["method"] for frame in gateway.read_received_frames()]
    assert methods[-5:] == [
        "initialize",
        "notifications/initialized",
        "resources/subscribe",
        "tools/list",
        "tools/call",
    ]
    assert [call.outcome for call in gateway.read_history()] == [
        "ran",
        "unknown",
        "unknown",
        "ran",
    ]  # the subscription first


def test_a_server_that_keeps_dying_is_not_started_in_a_tight_loop(gateway):
    client = gateway.start(build_server_settings("notes", [sys.executable, "-I", "-S", "-c", "input()"])).connect()
    answers = [client.request("ping")["error"]["message"] for _ in range(9)]
    assert "keeps failing" in answers[-1]
    assert wait_until(lambda: gateway.get_daemon_status().servers[0].state == "failed")


@pytest.fixture(params=["pipes handed over", "frames copied"])
def connect(request, gateway):
    """A shim copies frames on Windows, and wherever its two streams are one socket."""
    return partial(gateway.connect, one_socket=request.param == "frames copied" and sys.platform != "win32")


def test_when_the_bridge_dies_open_requests_fail_and_the_connection_goes_on(gateway, connect):
    gateway.start(gateway.build_scripted_settings())
    client = connect().initialize()
    running, held = client.begin_call("get_slowly", {"seconds": 30}), client.begin_call("write_note")
    gateway.wait_for_card()
    client.input.write(b'{"jsonrpc":"2.0","id":"torn","method":"tools/call","params":{"name":"get_')
    client.input.flush()
    gateway.wait_for_history(2)
    psutil.Process(gateway.get_daemon_status().bridge_pid).kill()
    assert all("unknown" in client.wait_for_response(request_id)["error"]["message"] for request_id in (running, held))
    client.send(b'echo"}}')
    assert client.wait_for_response("torn")
    gateway.expect_output("needs no answer")
    assert not is_error(client.call("get_echo"))
    assert sum(b'"initialize"' in frame for frame in gateway.read_received_frames()) == 2
    assert [call.outcome for call in gateway.read_history()][:2] == ["unknown", "withdrawn"]
    assert client.close() == 0 and not gateway.read_received_calls("write_note")


def test_quitting_the_daemon_mid_question_runs_nothing_and_it_stays_quit(gateway, connect):
    gateway.start(gateway.build_scripted_settings())
    client = connect().initialize()
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    gateway.stop()
    assert is_error(client.wait_for_response(held)) and not gateway.read_received_calls()
    assert client.close() == 0
    assert gateway.is_stopped()


def test_requests_piped_in_are_answered_before_the_shim_exits(gateway):
    gateway.start(gateway.build_scripted_settings())
    lines = b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n'
    lines += b'{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"get_echo"}}'
    done = subprocess.run([get_shim_path(), "notes"], input=lines, capture_output=True, timeout=30)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [1, 2] and done.returncode == 0


def test_a_client_that_stops_reading_holds_up_only_itself(gateway):
    gateway.start(gateway.build_scripted_settings())
    with subprocess.Popen(
        gateway.build_shim_command("notes"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as stalled_shim:
        params = {"name": "get_size", "arguments": {"size": 4 << 20}}
        for number in range(60):
            stalled_shim.stdin.write(
                json.dumps({"id": number, "method": "tools/call", "params": params}).encode() + b"\n"
            )
        stalled_shim.stdin.flush()
        gateway.wait_for_history(60)
        # While this connection transfers 120 MiB, the stalled one would buffer as much if it had no backpressure.
        client = gateway.connect().initialize()
        assert not any(is_error(client.call("get_size", {"size": 1 << 20})) for _ in range(120))
        assert psutil.Process(gateway.get_daemon_status().bridge_pid).memory_info().rss < 120 << 20
        assert [json.loads(stalled_shim.stdout.readline())["id"] for _ in range(60)] == list(range(60))


def test_fifty_connections_work_at_once(gateway):
    gateway.start(gateway.build_scripted_settings())
    clients = [RawClient([get_shim_path(), "notes"]) for _ in range(50)]
    with ThreadPoolExecutor(10) as pool:
        servers = set(pool.map(lambda client: read_server_environment(client.initialize())["pid"], clients))
        assert len(servers) == 50 and set(pool.map(RawClient.close, clients)) == {0}
    assert wait_until(lambda: all(map(has_exited, servers)))


def test_a_home_too_long_for_a_socket_address_works(gateway, home, monkeypatch):
    monkeypatch.setenv("DOORLATCH_HOME", str(home / ("long name é " * 9).strip()))
    assert not is_error(gateway.start(gateway.build_scripted_settings()).connect().initialize().call("get_echo"))
    gateway.close()
