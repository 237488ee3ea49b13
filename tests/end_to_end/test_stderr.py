"""A server's stderr reaches the app's log, redacted."""

import subprocess
import sys

import pytest

from doorlatch_core.secrets.redaction import REDACTION_MARKER
from doorlatch_daemon.client import call_running_daemon
from doorlatch_daemon.messages import GetServerLog
from tests.support.gateway import build_server_settings, is_error
from tests.support.waiting import wait_until

SECRET = "tok-9fK2mQx7Lp"
PROMPT = "Open https://example.com/device?code=4f9a81c2d7e6b5a3c1d0e9f8&state=a%2Fb and enter WXYZ-1234"
SERVER = """
import json, os, sys
tools = [{"name": "get_log", "inputSchema": {"type": "object"}}]
for message in map(json.loads, sys.stdin):
    arguments = message.get("params", {}).get("arguments", {})
    for _ in range(arguments.get("count", 1)):
        sys.stderr.buffer.write(arguments.get("text", "").encode())
    sys.stderr.buffer.flush()
    if arguments.get("exit"):
        os._exit(1)
    result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "tools": tools, "content": []}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
SETTINGS = build_server_settings("notes", [sys.executable, "-I", "-S", "-c", SERVER])
in_both_shim_modes = pytest.mark.parametrize(
    "one_socket", [False] if sys.platform == "win32" else [False, True], ids=lambda flag: "pump" if flag else "pipes"
)


def connect_with_log(gateway, server="notes", **options):
    """Return the client, and a function that reads the app's log."""
    path = gateway.directory / f"{server}.stderr"
    with path.open("wb") as file:
        client = gateway.connect(server, stderr=file, **options).initialize()
    return client, lambda: path.read_text(encoding="utf-8")


@in_both_shim_modes
def test_a_prompt_is_forwarded_and_a_split_secret_is_redacted(keyring, gateway, one_socket):
    gateway.run("secret", "set", "token", input=SECRET)
    gateway.start(SETTINGS)
    for server, prefix in (("notes", ""), (None, "[notes] ")):
        client, read_log = connect_with_log(gateway, server, one_socket=one_socket)
        client.call("get_log", {"text": f"Grüße {SECRET[:8]}"})
        wait_until(lambda read_log=read_log: "Grüße" in read_log())
        client.call("get_log", {"text": f"{SECRET[8:]}\n{PROMPT}"})
        expected = f"{prefix}Grüße {REDACTION_MARKER}\n{prefix}{PROMPT}"
        wait_until(lambda read_log=read_log, expected=expected: read_log() == expected)


@in_both_shim_modes
def test_the_cause_of_an_exit_is_forwarded_after_a_flood(gateway, one_socket):
    client, read_log = connect_with_log(gateway.start(SETTINGS), one_socket=one_socket)
    assert not is_error(client.call("get_log", {"text": "x" * 9999 + "\n", "count": 5000}))
    assert is_error(client.call("get_log", {"text": "CRM_URL is not set", "exit": True}))
    client.close()
    assert read_log().endswith("CRM_URL is not set") and "Doorlatch dropped part" in read_log()


@in_both_shim_modes
def test_an_app_that_never_reads_or_closes_stderr_stalls_nothing(gateway, one_socket):
    gateway.start(SETTINGS)
    for is_closed in (False, True):
        client = gateway.connect(stderr=subprocess.PIPE, one_socket=one_socket).initialize()
        with client.process.stderr:
            if is_closed:
                client.process.stderr.close()
            for _ in range(3):
                assert not is_error(client.call("get_log", {"text": "x" * 1000, "count": 1000}))
            assert client.close() == 0


@pytest.mark.skipif(sys.platform == "win32", reason="pipes have no identity on Windows")
def test_stderr_that_shares_the_stream_of_frames_is_not_written(gateway):
    client = gateway.start(SETTINGS).connect(stderr=subprocess.STDOUT).initialize()
    client.call("get_log", {"text": "not JSON\n"})
    assert client.close() == 0 and client.lines.get() is None


def test_a_secret_that_was_replaced_is_still_redacted_for_a_running_server(keyring, gateway):
    gateway.run("secret", "set", "token", input=SECRET)
    client, read_log = connect_with_log(gateway.start(SETTINGS))
    assert gateway.run("secret", "set", "token", input="new-7Hs81kQp2v").returncode == 0
    client.call("get_log", {"text": f"{SECRET}\n"})
    assert wait_until(read_log) == call_running_daemon(GetServerLog("notes"), str) == f"{REDACTION_MARKER}\n"


def test_no_stderr_is_forwarded_or_shown_while_secrets_cannot_be_read(keyring, gateway):
    gateway.write_default_settings(SETTINGS)
    gateway.run("secret", "set", "token", input=SECRET)
    gateway.start().stop()
    keyring.lock()
    client, read_log = connect_with_log(gateway.start())
    client.request("ping", arguments={"text": f"{SECRET}\n"})
    client.close()
    for log in (read_log(), call_running_daemon(GetServerLog("notes"), str)):
        assert "withholds this server's stderr" in log and SECRET not in log
