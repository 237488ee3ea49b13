import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.database import NOTE, STARTED, archive_history, connect_history, get_history_path
from doorlatch_core.history.exporters import cursor
from doorlatch_core.history.exporters.cursor import CursorStore, ExportCursor, find_first_needed_seq, read_batch
from doorlatch_core.history.exporters.file import append_records
from doorlatch_core.history.writer import HistoryWriter, append_entry


def add_calls(*texts, outcome="running"):
    call = {"time": 1.5, "app": "Claude", "server": "notes", "tool": "write", "outcome": outcome, "decided_by": "rule"}
    with closing(HistoryWriter()) as writer:
        return writer.append([(None, call | {"arguments": {"text": text}}) for text in texts])


def execute_statement(statement, *values):
    with closing(connect_history()) as connection:
        connection.execute(statement, values)


def read_all_records(position):
    records = []
    while True:
        batch = read_batch(position)
        records, position = records + batch.records, batch.end
        if batch.is_last:
            return records, position


def get_texts(records):
    return [item["arguments"]["text"] for item in records if item["event"] == "call"]


def test_each_record_is_the_whole_call_as_it_then_stood():
    first = add_calls("a", "b", outcome="waiting")
    append_entry(first, outcome="running", decided_by="Dana")
    append_entry(NOTE, note="Settings accepted.")
    append_entry(first, outcome="ran", duration_ms=3)
    add_calls("c")
    append_entry(STARTED)
    append_entry(STARTED)
    records, position = read_all_records(ExportCursor())
    assert [(item.get("id"), item.get("outcome"), item.get("decided_by")) for item in records] == [
        (1, "waiting", "rule"),
        (2, "waiting", "rule"),
        (1, "running", "Dana"),
        (None, None, None),
        (1, "ran", "Dana"),
        (6, "running", "rule"),
        (2, "withdrawn", "rule"),
        (6, "unknown", "rule"),
    ]
    assert get_texts(records) == list("abaacbc") and records[3]["note"] == "Settings accepted."
    assert records[4] | {"app": "Claude", "server": "notes", "tool": "write", "duration_ms": 3} == records[4]
    assert len({item["record"] for item in records}) == 8 and all(item["computer"] for item in records)
    assert read_all_records(position)[0] == [] and read_all_records(ExportCursor())[0] == records


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["call", "call", "outcome", "copy", "set aside", "prune"]), max_size=20))
def test_every_entry_is_copied_once_and_in_order(tmp_path_factory, monkeypatch, steps):
    monkeypatch.setenv("DOORLATCH_HOME", str(tmp_path_factory.mktemp("copies")))
    monkeypatch.setattr(cursor, "BATCH_RECORDS", 2)
    cursor_store, written, copied, open_calls = CursorStore("a place"), [], [], []
    cursor_store.load()
    for number, step in enumerate(steps):
        if step == "call":
            open_calls.append((add_calls(str(number)), str(number)))
            written.append(str(number))
        elif step == "outcome" and open_calls:
            call, text = open_calls.pop(0)
            append_entry(call, outcome="ran")
            written.append(text)
        elif step == "copy":
            batch = read_batch(cursor_store.load())
            copied += batch.records
            cursor_store.save(batch.end)
        elif step == "set aside":
            archive_history()
            open_calls.clear()
        elif step == "prune":
            with closing(connect_history()) as connection:
                stays = min([find_first_needed_seq(connection, cursor_store.load()), *(call for call, _ in open_calls)])
            execute_statement("DELETE FROM entries WHERE seq < min(?, (SELECT max(seq) FROM entries))", stays)
    assert get_texts(copied + read_all_records(cursor_store.load())[0]) == written


def test_a_replaced_changed_or_damaged_history_does_not_stop_the_exporter():
    add_calls("a", "b")
    position = read_all_records(ExportCursor())[1]
    get_history_path().unlink()
    add_calls("c", "d", "e")
    execute_statement("UPDATE entries SET body = x'ff00' WHERE seq = 2")
    append_entry(STARTED)
    records, position = read_all_records(position)
    assert get_texts(records) == ["c", "e", "c", "e"] and "Entry 2 of the history was changed" in records[1]["note"]

    add_calls(*(f"{number} {'x' * 500}" for number in range(100)))
    kept = archive_history()
    kept.write_bytes(kept.read_bytes()[:-8192] + b"\xff" * 8192)
    add_calls("after")
    records, _ = read_all_records(position)
    assert len(records) > 50 and "is damaged" in records[-2]["note"] and get_texts(records)[-1] == "after"


def test_a_new_exporter_skips_old_histories_and_a_cursor_has_a_version():
    add_calls("before")
    archive_history()
    add_calls("now")
    assert get_texts(read_all_records(CursorStore("a place").load())[0]) == ["now"]
    (file,) = Path(get_state_path("copies")).iterdir()
    file.write_text("{torn")
    assert get_texts(read_all_records(CursorStore("a place").load())[0]) == ["before", "now"]
    file.write_text('{"version": 2}')
    with pytest.raises(DoorlatchError, match="newer Doorlatch"):
        CursorStore("a place").load()


def test_a_write_that_was_cut_off_anywhere_is_completed_without_repeats(tmp_path):
    add_calls("one", "two\n\u2028\x1b[31m\ud83d", "three")
    records, file = read_all_records(ExportCursor())[0], tmp_path / "logs" / "audit.jsonl"
    append_records(file, records)
    whole = file.read_bytes()
    assert whole.isascii() and get_texts(map(json.loads, whole.splitlines())) == get_texts(records)
    assert json.loads(whole.splitlines()[0])["time"] == "1970-01-01T00:00:01.500+00:00"
    for cut in (*range(0, len(whole), 37), whole.index(b"\n"), whole.index(b"\n") + 1, len(whole)):
        file.write_bytes(whole[:cut])
        append_records(file, records)
        assert file.read_bytes() == whole
    file.write_bytes(b"someone else's torn li")
    append_records(file, records)
    assert file.read_bytes() == b"someone else's torn li\n" + whole
    with pytest.raises(DoorlatchError, match="not an ordinary file"):
        append_records(tmp_path, records)
