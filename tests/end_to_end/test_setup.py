"""`init`, `undo` and `doctor` as a user runs them, with the entries that they write started as an app would."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from doorlatch_core.app_setup.undo import MISSING_TOKEN
from doorlatch_core.history.reader import open_history
from doorlatch_core.install import locations
from tests.support.apps import (
    TOKEN,
    build_scripted_entry,
    find_home_files_containing,
    read_server_entries,
    write_app_config,
)
from tests.support.gateway import PROMPT, RawClient, get_result_text, is_error
from tests.support.remote_server import run_remote_server
from tests.support.waiting import wait_until


@pytest.fixture
def start_as_app(gateway, home):
    clients = []

    def start(entry):
        environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"} if sys.platform != "win32" else dict(os.environ)
        clients.append(
            RawClient([entry["command"], *entry["args"]], env=environment | entry["env"], cwd=gateway.directory)
        )
        return clients[-1].initialize()

    yield start
    for client in clients:
        client.close()


def read_server_environment(client):
    return json.loads(get_result_text(client.call("get_environment")))["env"]


def is_recorded(text):
    with open_history() as history:
        return text in "\n".join(history.connection.iterdump())


def test_with_no_daemon_or_keyring_init_asks_protects_and_undoes(gateway, start_as_app):
    path = write_app_config("Claude Desktop", {"notes": build_scripted_entry(gateway, API_KEY=TOKEN)})
    original = path.read_bytes()
    shared = write_app_config("Claude Code", {"team": build_scripted_entry(gateway)}, gateway.directory / ".mcp.json")

    dry = gateway.run("init", "--dry-run", "--yes")
    assert dry.returncode == 0
    for output in (
        "Protect notes",
        "no keyring",
        "Extensions",
        "Connectors",
        f'--from "{shared}"',
        "Nothing was changed",
    ):
        assert output in dry.stdout
    assert gateway.run("init", input="n\n").returncode == 1
    assert path.read_bytes() == original
    assert not gateway.default_settings_path.exists()

    done = gateway.run("init", input="y\n")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Quit Claude Desktop completely" in done.stdout
    assert TOKEN not in dry.stdout + done.stdout
    assert find_home_files_containing(TOKEN) == []
    protected = path.read_bytes(), gateway.default_settings_path.read_bytes()
    assert "Nothing to change" in gateway.run("init", "--yes").stdout
    assert (path.read_bytes(), gateway.default_settings_path.read_bytes()) == protected

    client = start_as_app(read_server_entries("Claude Desktop")["notes"])
    assert read_server_environment(client)["API_KEY"] == TOKEN
    wait_until(lambda: "Claude Desktop is protected for notes" in gateway.run("doctor").stdout)

    assert gateway.run("undo", input="y\n").returncode == 0
    assert path.read_bytes() == original
    assert is_recorded("`doorlatch init` changed entries in Claude Desktop: notes")
    assert is_recorded("`doorlatch undo` undid the set-up in Claude Desktop: notes")


def test_with_a_running_daemon_tokens_move_to_the_keyring_and_come_back(keyring, gateway, start_as_app):
    path = write_app_config("Cursor", {"notes": build_scripted_entry(gateway, API_KEY=TOKEN)})
    original = path.read_bytes()
    broken = write_app_config("Zed", '{"context_servers": oops}')
    gateway.start()
    done = gateway.run("init", "--yes")
    assert (done.returncode, f"{broken} has a mistake on line 1" in done.stdout) == (1, True)
    gateway.expect_output("`doorlatch init` changed the settings of Cursor")
    assert TOKEN not in path.read_text()
    assert find_home_files_containing(TOKEN) == []
    assert "Cursor has not yet connected" in gateway.run("doctor").stdout

    client = start_as_app(read_server_entries("Cursor")["notes"])
    assert read_server_environment(client)["API_KEY"] == "[secret removed by Doorlatch]"
    call = client.begin_call("write_note", {"text": "hello"})
    assert "Cursor wants to" in gateway.answer_card("n")
    assert is_error(client.wait_for_response(call))

    assert gateway.run("undo", "--yes").returncode == 0
    gateway.expect_output("took Doorlatch out of Cursor")
    assert path.read_bytes() == original
    assert gateway.get_daemon_status().confirmations == []


def test_a_remote_entry_is_reached_through_the_shim_with_its_token(keyring, gateway, start_as_app):
    with run_remote_server() as server:
        server.token = TOKEN
        entry = {"type": "http", "url": server.url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
        path = write_app_config("Claude Code", {"tracker": entry})
        assert gateway.start().run("init", "--yes").returncode == 0
        assert TOKEN not in path.read_text()
        headers = get_result_text(start_as_app(read_server_entries("Claude Code")["tracker"]).call("get_headers"))
        assert "Bearer [secret removed by Doorlatch]" in headers


def test_a_locked_keyring_changes_nothing_and_a_lost_key_still_lets_entries_come_back(keyring, gateway):
    path = write_app_config("Cursor", {"notes": build_scripted_entry(gateway, API_KEY=TOKEN)})
    gateway.run("init", "--yes")
    other = write_app_config("Zed", {"more": build_scripted_entry(gateway, API_KEY="another-token")})
    before = path.read_bytes(), other.read_bytes()

    keyring.lock()
    for command in (("init", "--yes"), ("undo", "--yes"), ("doctor",)):
        result = gateway.run(*command)
        assert (result.returncode, "Unlock the keyring" in result.stdout + result.stderr) == (1, True)
    assert (path.read_bytes(), other.read_bytes()) == before
    assert find_home_files_containing("another-token") == []

    keyring.unlock()
    keyring.delete_entries()
    assert "needs its token again" in gateway.run("undo", "--yes").stdout
    assert read_server_entries("Cursor")["notes"] == build_scripted_entry(gateway, API_KEY=MISSING_TOKEN)


def test_a_new_or_reverted_server_raises_one_notice_with_its_fix(gateway):
    notes = build_scripted_entry(gateway)
    write_app_config("Cursor", {"notes": notes})
    gateway.run("init", "--yes")
    gateway.start()
    wait_until(lambda: "While Doorlatch was closed: The command `doorlatch init`" in gateway.output)

    for _ in range(3):
        write_app_config("Gemini CLI", {"later": notes})  # its directory did not exist when the daemon started
    assert "Gemini CLI has a new server, later, which is not protected" in gateway.answer_card("y")
    gateway.expect_output("Protected. Quit Gemini CLI completely")
    assert read_server_entries("Gemini CLI")["later"]["command"] == locations.get_shim_path()

    write_app_config("Cursor", {"notes": notes})
    assert "notes in Cursor is no longer protected" in gateway.answer_card("n")
    write_app_config("Cursor", {"notes": notes, "socket": {"url": "wss://example.com"}})
    gateway.expect_output("It uses a WebSocket")
    write_app_config("Cursor", {"socket": {"url": "wss://example.com"}})
    wait_until(lambda: not gateway.get_daemon_status().confirmations)
    assert gateway.output.count(PROMPT) == 2


def test_a_daemon_on_other_settings_is_not_set_up(gateway):
    path = write_app_config("Cursor", {"notes": build_scripted_entry(gateway)})
    original = path.read_bytes()
    result = gateway.start("").run("init", "--yes")
    assert (result.returncode, "Quit it" in result.stderr, path.read_bytes()) == (1, True, original)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not on PATH")
def test_init_from_a_cordon_config_applies_its_rules_in_a_running_daemon(gateway):
    server = {"name": "notes", "transport": "stdio", **build_scripted_entry(gateway), "tools": {"get_echo": "block"}}
    (gateway.directory / "cordon.config.ts").write_text(f"export default {json.dumps({'servers': [server]})};")
    assert gateway.start().run("init", "--yes", "--from", "cordon.config.ts").returncode == 0
    client = gateway.connect().initialize()
    assert is_error(client.call("get_echo"))
    assert not is_error(client.call("get_size", {"size": 1}))
    assert gateway.run("init", "--from", "absent.json").returncode == 2


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_doctor_names_each_remediation(gateway):
    assert gateway.run("doctor").returncode == 0
    crashing = {"command": sys.executable, "args": ["-c", "import sys; sys.exit('no such database')"]}
    write_app_config("Cursor", {"absent": {"command": "no-such-program"}, "crashing": crashing})
    gateway.run("init", "--yes")
    gateway.start().connect("crashing").request("initialize", protocolVersion="2025-11-25", capabilities={})
    write_app_config("Zed", {"new": build_scripted_entry(gateway)})
    gateway.default_settings_path.write_text(gateway.default_settings_path.read_text() + 'policy = "allow"\n')
    gateway.default_settings_path.chmod(0o644)
    Path(locations.get_shim_path()).unlink()
    wait_until(lambda: len(gateway.get_daemon_status().confirmations) == 2)

    result = gateway.run("doctor")
    assert result.returncode == 1
    for output in (
        "AI apps cannot start",
        "owner-only file",
        "waits for your answer",
        f"chmod go= {gateway.default_settings_path}",
        "absent needs the program no-such-program",
        "| no such database",
        "new in Zed: not protected. Press Protect",
        "history is intact",
    ):
        assert output in result.stdout
    gateway.run("init", "--yes")
    assert "AI apps can start" in gateway.run("doctor").stdout
