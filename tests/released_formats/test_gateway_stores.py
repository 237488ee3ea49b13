"""The gateway's stores, as commit a378098 wrote them, opened by the current code."""

import hashlib
import json
import os
import shlex
import sys
import time
from pathlib import Path

import pytest

from doorlatch_core.base import directories
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.history.index import list_parts, open_index
from doorlatch_core.history.reader import open_history
from doorlatch_core.history.search import HistoryQuery, search_history
from doorlatch_core.secrets.keys import SERVICE, get_system_keyring
from doorlatch_daemon.services.slack.posted_messages import SlackMessageStore
from doorlatch_desktop.gui.actions.window_state import load_window_state
from tests.released_formats import notes_server
from tests.support.gateway import PROMPT, get_result_text, is_error
from tests.support.released_formats import FIXTURE_HOME, FIXTURES, assert_preserved, install_fixture
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fixtures name Linux paths and commands")
ORIGINAL_APP_FILE = (FIXTURES / "keyring/mcp.original.json").read_bytes()
PROTECTED_APP_FILE = (FIXTURES / "keyring/mcp.protected.json").read_bytes()


@pytest.fixture(autouse=True)
def server_command(home, monkeypatch):
    command = home / "bin/example-notes-server"
    command.parent.mkdir()
    command.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-I', '-S', notes_server.__file__])}\n")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", f"{command.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def expected(keyring, home):
    values = install_fixture("keyring")
    get_system_keyring().set_password(
        SERVICE, directories.get_home_override(), (FIXTURES / "keyring/keyring-entry.json").read_text()
    )
    journal = Path(directories.get_state_path("setup.json"))
    journal.write_text(journal.read_text().replace(FIXTURE_HOME, str(home)))
    (cursor,) = Path(directories.get_state_path("copies")).iterdir()
    assert cursor.stem == compute_digest(f"{FIXTURE_HOME}/audit.jsonl")[:32]
    cursor.rename(cursor.with_stem(compute_digest(str(home / "audit.jsonl"))[:32]))
    (home / ".cursor").mkdir()
    (home / ".cursor/mcp.json").write_bytes(PROTECTED_APP_FILE)
    return values


@pytest.fixture
def fixture_clock(expected, monkeypatch):
    """Set this process's clock to just after the fixture was made, since the inbox keeps a request for 24 hours."""
    get_real_time = time.time
    offset = expected["created_at"] - get_real_time()
    monkeypatch.setattr(time, "time", lambda: get_real_time() + offset)


def read_verified_history(gateway):
    result = gateway.run("history", "--json", "--verify")
    assert (result.returncode, result.stderr) == (0, "The history is intact.\n")
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_pins_match(gateway):
    client = gateway.connect("notes", cwd="/").initialize(name="cursor-vscode")
    assert client.initialized["result"]["instructions"] == notes_server.INSTRUCTIONS
    assert client.request("tools/list")["result"]["tools"] == notes_server.TOOLS
    return client


def test_settings_secrets_pins_inbox_and_slack_cards_keep_every_field(expected, fixture_clock):
    for case in expected["inbox"]:
        del case["identity"]  # a digest of the other fields, which is computed again; the replay test covers it
    for _start_count in range(2):  # the second start reads whatever the first one migrated
        with run_threaded_daemon() as desktop:
            assert_preserved(desktop.run_on_daemon(lambda daemon: daemon.settings.current), expected["settings"])
            assert_preserved(desktop.run_on_daemon(lambda daemon: daemon.settings.accepted), expected["accepted"])
            assert_preserved(desktop.run_on_daemon(lambda daemon: daemon.keys.vault.values), expected["secrets"])
            assert_preserved(desktop.run_on_daemon(lambda daemon: daemon.pins.current), expected["pins"])
            assert_preserved(desktop.run_on_daemon(lambda daemon: daemon.approvals.list_inbox()), expected["inbox"])
            postings = desktop.run_on_daemon(
                lambda daemon: list(
                    SlackMessageStore(
                        daemon.approvals, daemon.keys.require_signing_key(), with_previews=True
                    ).open_messages.values()
                )
            )
            assert_preserved(postings, expected["slack_cards"])
            assert desktop.run_on_daemon(lambda daemon: daemon.http_access.token) == expected["http_token"]
            assert desktop.run_on_daemon(lambda daemon: daemon.oauth.is_signed_in("remote"))
            assert sorted(prompt.kind for prompt in desktop.get_view().prompts) == ["allowed late", "missed"]
    assert Path(directories.get_settings_path()).read_text(encoding="utf-8") == expected["accepted"]["text"]


def test_a_late_approval_can_be_replayed_once(expected, fixture_clock, gateway):
    call_id = expected["inbox"][0]["request"]["id"]
    with run_threaded_daemon():
        replay = gateway.run("replay", call_id, "--yes")
        assert replay.returncode == 0 and "Saved" in replay.stdout, replay.stderr
        assert gateway.run("replay", call_id, "--yes").returncode == 1


def test_the_history_its_index_and_the_window_state_keep_every_field(expected, gateway):
    with open_history() as history, open_index() as index:
        assert_preserved(history.list_notes(100), expected["notes"])
        assert [part.through for part in list_parts(history.connection, index)] == [expected["notes"][0]["id"]]
    assert [call.arguments["path"] for call in search_history(HistoryQuery("june"), 10).entries] == [
        "/notes/missed.txt"
    ]
    assert_preserved(read_verified_history(gateway), expected["history"])
    assert_preserved(load_window_state(), {"welcomed": True, "declined": [["notes", "write_file"]]})


def test_a_pinned_server_gets_its_token_and_the_audit_file_resumes(expected, fixture_clock, gateway, home):
    assert gateway.run("secret", "list").stdout.split() == expected["secret_names"]
    audit_file = home / "audit.jsonl"
    with run_threaded_daemon() as desktop:
        digests = assert_pins_match(gateway).call("get_environment_digests")["result"]["structuredContent"]
        assert digests == {
            "token": hashlib.sha256(expected["secrets"]["notes-github-token"].encode()).hexdigest(),
            "organisation": hashlib.sha256(b"Blue Harbour Ltd").hexdigest(),
        }
        assert sorted(prompt.kind for prompt in desktop.get_view().prompts) == ["allowed late", "missed"]
        wait_until(lambda: audit_file.exists() and "get_environment_digests" in audit_file.read_text())
    assert "/notes/allowed.txt" not in audit_file.read_text()


def test_undo_restores_the_app_file_from_its_backup_byte_for_byte(expected, gateway, home):
    assert gateway.run("undo", "--yes").returncode == 0
    assert (home / ".cursor/mcp.json").read_bytes() == ORIGINAL_APP_FILE


def test_undo_restores_an_entry_from_the_journal_when_the_app_file_has_changed(expected, gateway, home):
    app_file = home / ".cursor/mcp.json"
    app_file.write_bytes(PROTECTED_APP_FILE.replace(FIXTURE_HOME.encode(), bytes(home)).replace(b"//", b"// Edited."))
    assert gateway.run("undo", "--yes").returncode == 0
    environment = {"GITHUB_TOKEN": expected["secrets"]["notes-github-token"], "ORG_NAME": "Blue Harbour Ltd"}
    restored = json.loads(app_file.read_bytes().replace(b"// Edited. Added by hand", b""))
    assert restored == {"mcpServers": {"notes": {"command": "example-notes-server", "env": environment}}}


@pytest.mark.parametrize("has_keyring", [False, True])
def test_stores_signed_with_the_key_file_open_with_or_without_a_keyring(has_keyring, request):
    if has_keyring:
        request.getfixturevalue("keyring")
    gateway = request.getfixturevalue("gateway")
    expected = install_fixture("no_keyring")
    gateway.start(None, "--port", "0")
    gateway.expect_output(expected["http_token"])
    assert_preserved(read_verified_history(gateway), expected["history"])
    response = assert_pins_match(gateway).call("read_file", {"path": "/notes/a.txt"})
    assert not is_error(response) and "Salary" in get_result_text(response)
    assert PROMPT not in gateway.output
