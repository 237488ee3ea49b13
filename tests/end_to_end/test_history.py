"""A call is recorded before it is forwarded, and a changed or shortened history is detected."""

import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from doorlatch_core.history.database import NOTE, compute_entry_hash, get_history_path
from doorlatch_core.history.export import format_csv_row
from doorlatch_core.history.writer import append_entry
from doorlatch_desktop.gui.actions.history import build_history_row
from tests.support.gateway import get_result_text, is_error
from tests.support.waiting import wait_until


@pytest.fixture
def client(gateway):
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    for number in range(3):
        client.call("get_echo", {"text": f"call {number}"})
    gateway.read_history()
    return client


def execute_sql(statement, *values):
    with closing(sqlite3.connect(get_history_path())) as database, database:
        return database.execute(statement, values).fetchall()


def rewrite_with_a_new_chain():
    execute_sql("UPDATE entries SET body = replace(body, 'call 1', 'call 9')")
    previous = b""
    for seq, call, body in execute_sql("SELECT seq, call, body FROM entries ORDER BY seq"):
        previous = compute_entry_hash(previous, seq, call, body)
        execute_sql("UPDATE entries SET hash = ? WHERE seq = ?", previous, seq)


TAMPERING = {
    "change": lambda: execute_sql("UPDATE entries SET body = replace(body, 'call 1', 'call 9')"),
    "remove the first": lambda: execute_sql("DELETE FROM entries WHERE seq = 1"),
    "remove the last": lambda: execute_sql("DELETE FROM entries WHERE seq = (SELECT max(seq) FROM entries)"),
    "rewrite": rewrite_with_a_new_chain,
    "delete the file": lambda: [path.unlink() for path in get_history_path().parent.glob("history.sqlite*")],
    "delete both": lambda: [path.unlink() for path in get_history_path().parent.glob("history*")],
    "delete the seal": lambda: get_history_path().with_name("history-head.sealed").unlink(),
}


@pytest.mark.parametrize("tampering", TAMPERING)
def test_tampering_is_detected_and_later_calls_do_not_cover_it_up(gateway, client, tampering):
    gateway.close()
    assert gateway.run("history", "--verify").returncode == 0
    TAMPERING[tampering]()
    assert gateway.run("history", "--verify").returncode == 1
    later = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    assert not any(is_error(later.call("get_echo")) for _ in range(8))
    gateway.close()
    assert gateway.run("history", "--verify").returncode == 1


def test_a_removed_checkpoint_is_noticed_even_if_the_history_is_locked_at_the_start(gateway, client):
    gateway.close()
    TAMPERING["delete the seal"]()
    with closing(sqlite3.connect(get_history_path())) as database:
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        gateway.start(gateway.build_scripted_settings())
    assert not is_error(gateway.connect().initialize().call("get_echo"))
    gateway.close()
    assert "seal on the history was removed" in gateway.run("history", "--verify").stdout


def test_the_head_is_signed_while_the_daemon_runs_and_other_writers_keep_the_chain(gateway, client):
    append_entry(NOTE, note="Another process wrote this.")
    checkpoint_path = get_history_path().with_name("history-head.sealed")
    client.call("get_echo")
    gateway.read_history()
    wait_until(
        lambda: b'"head":[%d,' % execute_sql("SELECT max(seq) FROM entries")[0][0] in checkpoint_path.read_bytes()
    )
    assert gateway.run("history", "--verify").returncode == 0
    TAMPERING["remove the last"]()
    assert "shortened" in gateway.run("history", "--verify").stdout


def test_large_values_are_cut_and_secrets_masked(gateway, client):
    token = "ghp_" + "a1B2" * 9
    client.call(
        "get_echo", {"text": "y" * 1010 + f" {token} " + "z" * 300_000, "password": "hunter2-x", "many": [0] * 5000}
    )
    arguments = gateway.read_history()[-1].arguments
    assert "301052 characters, sha256" in arguments["text"] and "5000 items" in arguments["many"][-1]
    stored = str(execute_sql("SELECT body FROM entries"))
    assert "a1B2" not in stored and "hunter2" not in stored and len(stored) < 6000


def test_a_call_that_cannot_be_recorded_does_not_run(gateway, client):
    held = client.begin_call("write_note")
    gateway.wait_for_card()
    with closing(sqlite3.connect(get_history_path())) as database:
        database.execute("BEGIN IMMEDIATE")
        assert "cannot use its history" in get_result_text(client.call("get_echo"))
        gateway.submit_choice("y")
        assert is_error(client.wait_for_response(held))
    assert len(gateway.read_received_calls()) == 3
    assert not is_error(client.call("get_echo"))
    wait_until(
        lambda: gateway.read_history()[3].outcome == "withdrawn" and not gateway.get_daemon_status().health_issues
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process's file size")
def test_with_a_full_disk_nothing_runs_until_there_is_room(gateway, client):
    bridge = psutil.Process(gateway.get_daemon_status().bridge_pid)
    bridge.rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
    assert (
        "Free some disk space" in get_result_text(client.call("get_echo")) and len(gateway.read_received_calls()) == 3
    )
    bridge.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    assert not is_error(client.call("get_echo")) and gateway.run("history", "--verify").returncode == 0


def test_a_damaged_history_is_set_aside_never_overwritten(gateway, client):
    gateway.close()
    get_history_path().write_bytes(b"not a database" * 100)
    assert gateway.run("history").returncode == 1
    gateway.start(gateway.build_scripted_settings()).expect_output("It was kept as")
    assert not is_error(gateway.connect().initialize().call("get_echo"))
    (kept,) = get_history_path().parent.glob("history-set-aside-*.sqlite")
    assert kept.read_bytes() == b"not a database" * 100
    assert "damaged" in gateway.run("history", "--verify").stdout


def test_the_first_step_of_a_two_step_tool_does_not_read_as_done(gateway):
    rules = 'tools.write_note = { policy = "allow", preview_with = { confirm = false } }'
    client = gateway.start(gateway.build_scripted_settings(rules)).connect().initialize()
    for confirm in (False, True):
        client.call("write_note", {"confirm": confirm})
    trial, real = gateway.read_history()
    assert build_history_row(trial).summary.startswith("Only a trial") and build_history_row(real).summary.startswith(
        "Done"
    )
    assert "Only a trial, which changed nothing" in format_csv_row(trial) and "Done" in format_csv_row(real)
    printed = gateway.run("history").stdout.splitlines()
    assert "Only a trial" in printed[-2] and "Done" in printed[-1]
