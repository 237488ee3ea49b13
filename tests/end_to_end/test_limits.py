"""Each limit in docs/security.md, just within it and past it, with the bridge's memory and processor time capped."""

import json
import sys

import psutil
import pytest

from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap a running process")

MIB = 1 << 20
CPU_SECONDS = 30


@pytest.fixture
def capped(gateway):
    """Connects to a bridge that may grow by this much, and must still be the same process at the end."""
    bridges = []

    def connect(megabytes, settings=""):
        client = gateway.start(gateway.build_scripted_settings(settings)).connect().initialize()
        bridges.append(bridge := psutil.Process(gateway.get_daemon_status().bridge_pid))
        bridge.rlimit(psutil.RLIMIT_DATA, (bridge.memory_info().data + megabytes * MIB,) * 2)
        bridge.rlimit(psutil.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        return client

    yield connect
    assert [bridge.pid for bridge in bridges] == [gateway.get_daemon_status().bridge_pid]
    assert "MemoryError" not in gateway.output


def build_call_frame(request_id, tool, arguments=b"{}"):
    start = b'{"jsonrpc":"2.0","id":%s,"method":"tools/call",' % json.dumps(request_id).encode()
    return start + b'"params":{"name":"%s","arguments":%s}}' % (tool.encode(), arguments)


def get_refusal_text(response):
    assert is_error(response)
    return response["error"]["message"] if "error" in response else get_result_text(response)


def test_the_size_of_a_message(capped):
    client = capped(400)
    assert not is_error(client.call("get_size", {"size": 1, "text": "x" * (63 * MIB)}))
    assert len(get_result_text(client.call("get_size", {"size": 63 * MIB}))) == 63 * MIB
    assert "64 MiB" in get_refusal_text(client.call("get_size", {"size": 65 * MIB}))
    client.input.write(b'{"jsonrpc":"2.0","id":"endless","method":"tools/call","params":{"text":"')
    for _ in range(500):
        client.input.write(b"x" * MIB)
    client.send(b'"}}')
    assert "64 MiB" in get_refusal_text(client.wait_for_response("endless"))


def test_the_values_in_a_message(capped):
    client = capped(300)
    client.send(build_call_frame("within", "get_size", b'{"size":1,"rows":[%s0]}' % (b"{}," * 499_000)))
    assert not is_error(client.wait_for_response("within"))
    client.send(build_call_frame("past", "get_size", b'{"size":1,"rows":[%s0]}' % (b"{}," * 20_000_000)))
    assert "1,000,000 values" in get_refusal_text(client.wait_for_response("past"))
    assert not is_error(client.call("get_size", {"size": 1, "text": "a,[{b," * 2_000_000}))


@pytest.mark.parametrize("past", [129, 100_000])
def test_nesting(capped, past):
    client = capped(50)
    for levels in (128, past):
        lists = levels - 3  # the message, its params and its arguments
        client.send(build_call_frame(levels, "get_size", b'{"size":1,"a":%s%s}' % (b"[" * lists, b"]" * lists)))
    assert not is_error(client.wait_for_response(128))
    assert "128 levels" in get_refusal_text(client.wait_for_response(past))


@pytest.mark.parametrize("past", [257, 5_000, 100_000])
def test_nesting_in_a_servers_answer(capped, past):
    def answer_with(levels):
        lists = levels - 2  # the message and its result
        frame = '{"jsonrpc":"2.0","id":ID,"result":{"a":' + "[" * lists + "]" * lists + "}}"
        return client.call("get_raw", {"frame": frame})

    client = capped(50)
    assert "too deeply" in get_refusal_text(answer_with(past))
    assert not is_error(answer_with(256))


def test_the_length_of_an_id_and_of_a_name(gateway, capped):
    name = "get_" + "n" * 508
    gateway.set_server_script(tools={name: {}, f"{name}n": {}})
    client = capped(50)
    for length in (200, 201):
        client.send(build_call_frame("i" * length, "get_echo"))
    assert not is_error(client.wait_for_response("i" * 200))
    assert "200 characters" in get_refusal_text(client.wait_for_response("i" * 201))
    client.send(build_call_frame("é" * 40, "get_echo"))  # as JSON spells it, since the shim's ledger keeps it so
    assert "200 characters" in get_refusal_text(client.wait_for_response("é" * 40))
    assert not is_error(client.call(name))
    assert "512 characters" in get_refusal_text(client.call(f"{name}n"))


def test_open_requests(capped):
    client = capped(100)
    never_answered = [client.begin_request("subscriptions/listen") for _ in range(16_383)]
    assert not is_error(client.call("get_echo"))
    client.begin_request("subscriptions/listen")
    assert "16,384 requests" in get_refusal_text(client.call("get_echo"))
    client.notify("notifications/cancelled", requestId=never_answered[0])
    wait_until(lambda: not is_error(client.call("get_echo")))


def test_calls_that_wait_for_the_user(gateway, capped):
    client = capped(100)
    calls = [client.begin_call("write_note", {"text": str(number)}) for number in range(1001)]
    assert "Too many calls" in get_refusal_text(client.wait_for_response(calls[-1]))
    assert not is_error(client.call("get_echo"))
    assert not any(map(client.has_response, calls)) and not gateway.read_received_calls("write_note")


def test_the_bytes_that_wait_for_the_user(gateway, capped):
    client = capped(900)
    padding = "x" * (60 * MIB)
    calls = [client.begin_call("write_note", {"text": str(number)}, _meta={"a": padding}) for number in range(5)]
    assert "256 MiB" in get_refusal_text(client.wait_for_response(calls[-1]))
    assert not any(map(client.has_response, calls)) and not gateway.read_received_calls()


def test_the_paths_in_a_call(capped):
    client = capped(200)
    assert not is_error(client.call("get_size", {"size": 1, "paths": [f"/srv/{n}" for n in range(100_000)]}))
    deep = [f"/srv{'/' * 30_000}{n}/a" for n in range(17)]  # each level is one of the 500,000 look-ups
    assert not is_error(client.call("get_size", {"size": 1, "paths": deep[:16]}))
    assert "paths" in get_refusal_text(client.call("get_size", {"size": 1, "paths": deep}))


@pytest.mark.parametrize(("tools", "page_size", "output"), [(20_001, 30_000, "20,000"), (1001, 1, "1,000 pages")])
def test_the_tools_of_a_server(gateway, capped, tools, page_size, output):
    gateway.set_server_script(tools={f"get_{number}": {} for number in range(tools)}, page_size=page_size)
    assert output in get_refusal_text(capped(100).call("get_echo"))
    assert not gateway.read_received_calls()


def test_a_servers_log(capped):
    client = capped(50)
    assert not is_error(client.call("get_noise", {"text": "x" * 100_000, "times": 1000}))
