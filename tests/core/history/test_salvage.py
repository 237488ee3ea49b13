"""Damage is detected, reported and read around; a file that is merely inaccessible is not damaged."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from doorlatch_core.history import salvage
from doorlatch_core.history.damage_reports import is_damage_reported
from doorlatch_core.history.database import HistoryError, archive_history, get_history_path, list_archives
from doorlatch_core.history.export import export_history
from doorlatch_core.history.exporters.cursor import CursorStore, read_batch
from doorlatch_core.history.index import IndexAccessError, get_index_path
from doorlatch_core.history.indexing import update_index
from doorlatch_core.history.salvage import is_history_damaged, read_all_calls
from doorlatch_core.history.search import HistoryQuery, search_history
from tests.support.history_damage import DAMAGE, PAGE_SIZE, damage_history, overwrite_page, record_numbered_calls


@pytest.fixture(autouse=True)
def calls(home, monkeypatch):
    monkeypatch.setattr(salvage, "LINEAR_PROBE_COUNT", 100)
    record_numbered_calls()


def export_texts(path):
    export_history(path, "jsonl")
    texts = [json.loads(line)["arguments"]["text"] for line in path.read_text().splitlines()]
    return [text for text in texts if text != "\ufffd" * 9]  # a call is kept with its invalid bytes replaced


@pytest.mark.parametrize("kind", DAMAGE)
def test_every_surviving_call_is_exported_before_and_after_the_file_is_archived(tmp_path, kind):
    assert not is_history_damaged()
    expected_texts = damage_history(kind)
    assert is_history_damaged()
    assert export_texts(tmp_path / "before") == expected_texts and is_damage_reported()
    kept_file = archive_history(is_damaged=True)
    content = kept_file.read_bytes()
    record_numbered_calls(1)
    assert export_texts(tmp_path / "after") == [*expected_texts, "call-0."]
    assert kept_file.read_bytes() == content
    archive_history()
    assert export_texts(tmp_path / "afresh") == []


@pytest.mark.parametrize("kind", ["garbage page", "index page", "invalid UTF-8"])
def test_an_exporter_continues_past_the_damage(kind):
    expected_texts = damage_history(kind)
    archive_history(is_damaged=True)
    batch, records = read_batch(CursorStore("a new destination").load()), []
    while not batch.is_last:
        records += batch.records
        batch = read_batch(batch.end)
    texts = {record["arguments"]["text"] for record in records if record.get("arguments")}
    assert texts >= set(expected_texts)
    assert len({record["record"] for record in records}) == len(records)


def test_a_large_unreadable_range_is_skipped():
    content = get_history_path().read_bytes()
    for number in range(200):
        if (offset := content.rfind(b"call-%d." % number)) >= 0:
            content = overwrite_page(content, offset)
    get_history_path().write_bytes(content)
    expected_texts = [text for number in range(600) if (text := f"call-{number}.").encode() in content]
    assert [call.arguments["text"] for call in read_all_calls(print)] == expected_texts


def test_random_damage_never_stops_an_export(tmp_path):
    content, generator = get_history_path().read_bytes(), random.Random(1)
    for _ in range(25):
        offset, size = generator.randrange(2 * PAGE_SIZE, len(content)), generator.choice([1, 8, 300, 4096])
        get_history_path().write_bytes(content[:offset] + generator.randbytes(size) + content[offset + size :])
        assert export_history(tmp_path / "calls.csv", "csv") > 550


def test_a_locked_history_is_not_damaged():
    with closing(sqlite3.connect(get_history_path())) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        with pytest.raises(HistoryError, match="locked") as raised:
            is_history_damaged()
    assert not raised.value.is_damaged and not is_damage_reported()


def test_archived_files_keep_their_order_when_the_clock_goes_back(monkeypatch):
    first_file = archive_history()
    record_numbered_calls(1)
    monkeypatch.setattr("time.time_ns", lambda: 5)
    assert [first_file, archive_history()] == list_archives()


def test_an_inaccessible_index_is_kept_and_search_still_works():
    get_index_path().mkdir()
    with pytest.raises(IndexAccessError, match="is a folder"):
        update_index()
    assert len(search_history(HistoryQuery("call"), 5).entries) == 5 and get_index_path().is_dir()


def test_an_index_with_damaged_search_pages_is_rebuilt():
    update_index()
    with closing(sqlite3.connect(get_index_path())) as index:
        (root_page,) = index.execute("SELECT rootpage FROM sqlite_master WHERE name = 'words_0_data'").fetchone()
        (page_size,) = index.execute("PRAGMA page_size").fetchone()
    get_index_path().write_bytes(overwrite_page(get_index_path().read_bytes(), (root_page - 1) * page_size))
    assert len(search_history(HistoryQuery("call"), 5).entries) == 5
    assert not get_index_path().exists() and not is_damage_reported()
