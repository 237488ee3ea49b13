"""A real daemon with a damaged or unreadable history, and with a wrong clock."""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.database import get_history_path, list_archives
from doorlatch_core.history.exporters.cursor import ExportCursor, read_batch
from doorlatch_core.history.reader import open_history
from doorlatch_core.history.search import HistoryQuery, search_history
from doorlatch_daemon.runtime.jobs import run_subprocess_job
from doorlatch_daemon.services import history_maintenance
from doorlatch_desktop.gui.actions.window_state import load_window_state, update_window_state
from tests.desktop.gui.driver import record_calls
from tests.support import gateway as gateway_module
from tests.support.gateway import get_result_text, is_error
from tests.support.history_damage import damage_history, record_numbered_calls
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.waiting import wait_until

DAY_SECONDS = 86_400
READERS = {
    "verify": lambda daemon: daemon.history.verify(),
    "search": lambda daemon: asyncio.to_thread(search_history, HistoryQuery("absent"), 5),
    "export": lambda daemon: run_subprocess_job("export", int, get_state_path("..", "calls.csv"), "csv"),
    "indexing": lambda daemon: run_subprocess_job("update_index", type(None)),
    "retention": lambda daemon: daemon.history.remove_older_than(0),
    "copy": lambda daemon: daemon.history.run_without_rotation(lambda: read_batch(ExportCursor())),
}


def parse_texts(output):
    return [json.loads(line)["arguments"].get("text") for line in output.splitlines()]


@pytest.fixture
def damaged_history(gateway):
    """The damage is behind the signed checkpoint, where neither a write nor signing reads it."""
    gateway.write_default_settings(gateway.build_scripted_settings())
    record_numbered_calls()
    with run_threaded_daemon():
        pass
    return damage_history()


@pytest.mark.parametrize("reader", READERS)
def test_damage_is_set_aside_whichever_reader_finds_it(gateway, damaged_history, reader):
    with run_threaded_daemon() as desktop:
        assert not list_archives()
        with suppress(DoorlatchError):
            desktop.run_on_daemon(READERS[reader])
        wait_until(lambda: "It was kept as" in " ".join(desktop.notices))
    assert len(list_archives()) == 1


def test_the_command_prints_the_readable_calls_and_the_next_daemon_sets_the_file_aside(gateway, damaged_history):
    before = gateway.run("history", "--json")
    assert (before.returncode, parse_texts(before.stdout)) == (1, damaged_history) and "is damaged" in before.stderr
    gateway.start().expect_output("It was kept as")
    assert not is_error(gateway.connect().initialize().call("get_echo", {"text": "new"}))
    after = gateway.run("history", "--json")
    assert (after.returncode, parse_texts(after.stdout)) == (0, [*damaged_history, "new"])
    assert parse_texts(gateway.run("history", "--json", "--file", *list_archives()).stdout) == damaged_history


@pytest.mark.skipif(sys.platform != "linux", reason="the test drops Linux capabilities")
def test_an_unreadable_history_is_named_and_not_set_aside(gateway, monkeypatch):
    if os.geteuid() == 0:
        prefix = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
        monkeypatch.setattr(gateway_module, "DOORLATCH", [*prefix, *gateway_module.DOORLATCH])
    record_numbered_calls(2)
    get_history_path().chmod(0)
    client = gateway.start(gateway.build_scripted_settings()).connect().initialize()
    assert f"permission denied for {get_history_path()}" in get_result_text(client.call("get_echo"))
    get_history_path().chmod(0o600)
    assert not is_error(client.call("get_echo"))
    assert len(gateway.read_history()) == 3 and not list_archives()
    wait_until(lambda: not gateway.get_daemon_status().health_issues)


def test_an_emptied_history_is_named_at_the_next_start(damaged_history):
    get_history_path().write_bytes(b"")
    with run_threaded_daemon() as desktop:
        assert "removed or emptied" in " ".join(desktop.get_view().health_issues)


def test_window_state_is_reset_if_damaged_but_not_if_unreadable():
    update_window_state(has_seen_welcome=True)
    file = Path(get_state_path("window.json"))
    file.write_text("[" * 200_000)
    assert not load_window_state().has_seen_welcome
    file.unlink()
    file.mkdir()
    with pytest.raises(DoorlatchError, match="cannot read"):
        update_window_state(has_seen_welcome=True)


def test_a_running_daemon_survives_a_clock_jump_and_still_removes_old_calls(gateway, monkeypatch):
    get_real_time, offset_days, retention_offsets = time.time, 0, []
    monkeypatch.setattr(time, "time", lambda: get_real_time() + offset_days * DAY_SECONDS)
    monkeypatch.setattr(history_maintenance, "CLOCK_POLL_SECONDS", 0.02)
    gateway.write_default_settings(f"[history]\nkeep_days = 3\n{gateway.build_scripted_settings()}")
    record_calls([{}] * 3)

    def count_calls_on_day(day):
        nonlocal offset_days
        retention_offsets.clear()
        offset_days = day
        wait_until(lambda: day in retention_offsets)
        with open_history() as history:
            return len(history.list_newest_calls(9))

    with run_threaded_daemon() as desktop:
        remove_older_than = desktop.daemon.history.remove_older_than

        async def track_retention(*arguments):
            day = offset_days
            await remove_older_than(*arguments)
            retention_offsets.append(day)

        monkeypatch.setattr(desktop.daemon.history, "remove_older_than", track_retention)
        assert [count_calls_on_day(day) for day in (730, 730.5, 1, 2)] == [3, 3, 3, 3]
        assert [count_calls_on_day(day) for day in (3.1, 4)][-1] == 0
        assert desktop.run_on_daemon(lambda daemon: daemon.history.verify()) is None
