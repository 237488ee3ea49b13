"""The seven promises in docs/security.md, each held against the running product."""

import json
import sys
from contextlib import closing, suppress

import psutil

from doorlatch_bridge.ipc.messages import BridgeConfig
from doorlatch_bridge.ipc.rpc import encode_message
from doorlatch_bridge.system.addresses import BRIDGE_SOCKET, DAEMON_SOCKET, connect
from doorlatch_core.approvals.queue import ApprovalAnswer, ApprovalDecision
from doorlatch_core.history.database import get_history_path
from doorlatch_core.history.writer import append_entry
from tests.support.gateway import SCRIPTED_SERVER, build_server_settings, get_result_text, is_error
from tests.support.waiting import wait_until

# Answers each call with the newest call in the history at the moment that it arrives.
WITNESS = """
import json, sqlite3, sys
for request in map(json.loads, sys.stdin):
    newest = sqlite3.connect(sys.argv[1]).execute("SELECT body FROM entries ORDER BY seq DESC LIMIT 9").fetchall()
    tools = [{"name": "get_it"}, {"name": "write_it"}]
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"tools": tools, "seen": newest}}), flush=True)
"""


def test_1_nothing_runs_without_a_rule_or_an_explicit_approval(gateway):
    client = (
        gateway.start("[approvals]\ntimeout_seconds = 2\n" + gateway.build_scripted_settings()).connect().initialize()
    )
    unanswered = client.begin_call("write_note")
    gateway.wait_for_card()
    for invalid_answer in ("", "ok", "yy", "y please"):
        gateway.type_line(invalid_answer)
    assert is_error(client.wait_for_response(unanswered))
    interrupted = client.begin_call("delete_note")
    gateway.expect_output("delete")
    psutil.Process(gateway.get_daemon_status().daemon_pid).kill()
    assert is_error(client.wait_for_response(interrupted)) and not gateway.read_received_calls()


def test_2_only_a_user_approves(gateway):
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    held = client.begin_call("write_note", _meta={"approved": True})
    gateway.wait_for_card()
    call = gateway.read_history()[0].id
    for address in (DAEMON_SOCKET, BRIDGE_SOCKET):
        for message in (ApprovalDecision(call, "allowed", "me"), ApprovalAnswer(True, "me"), BridgeConfig()):
            with closing(connect(address)) as connection, suppress(OSError):
                connection.sendall(b" " + encode_message(1, type(message).__name__, message))
                connection.recv(4096)
    append_entry(call, late="allowed")
    assert gateway.run("replay", call, "--yes").returncode == 1
    assert not is_error(client.call("get_echo")) and not client.has_response(held)
    assert not gateway.read_received_calls("write_note")


def test_3_what_was_shown_is_what_runs_at_most_once(gateway):
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    displayed, other = (client.begin_call("write_note", {"text": text}) for text in ("the first", "the second"))
    assert "the first" in gateway.answer_card("y")
    assert not is_error(client.wait_for_response(displayed))
    assert "the second" in gateway.answer_card("n") and is_error(client.wait_for_response(other))
    again = client.begin_call("write_note", {"text": "the first"})
    gateway.answer_card("n")
    assert is_error(client.wait_for_response(again))
    assert [call["arguments"] for call in gateway.read_received_calls()] == [{"text": "the first"}]


def test_4_a_call_is_recorded_before_it_is_forwarded(gateway):
    client = gateway.start(
        build_server_settings("witness", [sys.executable, "-c", WITNESS, str(get_history_path())])
    ).connect("witness")
    assert "this very call" in str(client.call("get_it", {"text": "this very call"})["result"]["seen"])
    held = client.begin_call("write_it")
    gateway.answer_card("y")
    assert "You, in the terminal" in str(client.wait_for_response(held)["result"]["seen"])


def test_5_what_doorlatch_does_not_stop_it_does_not_alter(gateway):
    gateway.set_server_script(
        tools={"get_echo": {"outputSchema": {"type": "object"}, "_meta": {"a": 1}, "unknown": [None]}}
    )
    through = gateway.start(gateway.build_scripted_settings()).connect()
    with closing(type(through)([sys.executable, SCRIPTED_SERVER, gateway.directory / "server"])) as direct:
        for method, params in [
            ("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}}),
            ("tools/list", {}),
            ("tools/call", {"name": "get_echo", "arguments": {"password": "hunter2!", "text": "é\u202e"}}),
            ("prompts/get", {"name": "a"}),
        ]:
            assert through.begin_request(method, **params) == direct.begin_request(method, **params)
            assert through.read_next_line() == direct.read_next_line()


def test_6_a_stored_secret_appears_nowhere_and_goes_only_to_accepted_settings(keyring, gateway, home):
    secret = "correct-horse-battery"
    gateway.run("secret", "set", "notes", input=secret)
    client = gateway.start(gateway.build_scripted_settings('env = { KEY = "${secret:notes}" }')).connect()
    assert is_error(client.request("ping")) and not gateway.read_received_frames()
    gateway.answer_card("y")
    wait_until(lambda: not is_error(client.request("ping")))
    result = get_result_text(client.call("get_environment"))
    client.call("get_noise", {"text": secret})
    client.begin_call("write_note", {secret: secret})
    gateway.answer_card("n")
    assert '"KEY"' in result and secret not in result + gateway.output + gateway.run("doctor").stdout
    assert not [path for path in home.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_7_every_edit_to_an_apps_settings_can_be_undone(gateway, home):
    file = home / ".cursor" / "mcp.json"
    file.parent.mkdir()
    entry = {"command": sys.executable, "args": [SCRIPTED_SERVER, str(gateway.directory / "server")]}
    file.write_bytes(
        before := b'\xef\xbb\xbf{\r\n  // Mine.\r\n  "mcpServers": {"notes": %s}\r\n}' % json.dumps(entry).encode()
    )
    assert gateway.run("init", "--yes").returncode == 0 and b"doorlatch-shim" in file.read_bytes()
    assert not is_error(gateway.connect().initialize().call("get_echo"))
    assert gateway.run("undo", "--yes").returncode == 0 and file.read_bytes() == before
