"""Searching and counting give the same answers with an index, with part of one, and with none."""

import json
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history import index, indexing, search
from doorlatch_core.history.activity import count_activity
from doorlatch_core.history.database import NOTE, archive_history, get_history_path
from doorlatch_core.history.index import get_index_path, remove_index
from doorlatch_core.history.indexing import update_index
from doorlatch_core.history.reader import CallRecord
from doorlatch_core.history.search import HistoryQuery, search_history
from doorlatch_core.history.terms import extract_call_terms, extract_terms, format_call_summary
from doorlatch_core.history.writer import append_entry
from tests.desktop.gui.driver import build_answered_call, record_calls

NAMES = ("Résumé 2024", "budget_final", "会議のメモ", 'a "quoted" NEAR(x) * name', "Straße", "§kind")
DAY = 86_400 * 20_000


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(index, "PART_SIZE", 50)
    monkeypatch.setattr(indexing, "BATCH_SIZE", 20)
    monkeypatch.setattr(search, "SCAN_PAGE_SIZE", 7)


def search_ids(query, limit=1000, **options):
    results = search_history(query, limit, **options)
    assert results.is_complete
    return [entry.id for entry in results.entries]


def generate_calls(seed, count):
    pick = random.Random(seed)
    for _ in range(count):
        call = {"server": pick.choice(("files", "files 2")), "arguments": {"path": f"/docs/{pick.choice(NAMES)}.txt"}}
        outcome = pick.choice(("passed", "blocked", "ran", "denied", "timed-out", "preview"))
        extra = {"passed": {}, "blocked": {"outcome": "blocked", "reason": "off"}, "preview": {"via": "preview"}}
        yield call | extra[outcome] if outcome in extra else build_answered_call(outcome, **call)


@pytest.mark.parametrize("indexed", [False, True])
def test_terms_match_while_being_typed(indexed):
    actual = dict(zip(NAMES, record_calls({"arguments": {"path": f"/docs/{name}.txt"}} for name in NAMES), strict=True))
    (deletion,) = record_calls([build_answered_call("denied", tool="runSql", arguments={"sql": "DELETE FROM orders"})])
    append_entry(NOTE, note="You accepted the settings.")
    if indexed:
        update_index()
    typed = ("  RESUME 20", "final bud", "会議", '"quoted" NEAR(', "strasse", "§kind")
    assert [search_ids(HistoryQuery(text)) for text in typed] == [[actual[name]] for name in NAMES]
    assert (
        search_ids(HistoryQuery("every row"))
        == search_ids(HistoryQuery("sql"))
        == search_ids(HistoryQuery(kind="denied"))
        == [deletion]
    )
    assert search_ids(HistoryQuery("accepted")) == search_ids(HistoryQuery(kind="note")) == [deletion + 2]
    assert (
        search_ids(HistoryQuery("ésumé"))
        == search_ids(HistoryQuery("resume budget"))
        == search_ids(HistoryQuery(since=time.time() + 9))
        == []
    )
    assert len(search_ids(HistoryQuery("* ' \0 -"))) == 8


@pytest.mark.parametrize("endings", [3, 20])
def test_a_prefix_matches_every_term(endings):
    calls = record_calls({"arguments": {"path": f"offer{'s' * n}"}} for n in range(endings))
    record_calls([{"arguments": {"path": "offes offe"}}])
    update_index()
    assert search_ids(HistoryQuery("offer")) == calls[::-1]


def test_an_index_never_changes_an_answer():
    kinds = (None, "allowed", "denied", "missed", "blocked", "preview")
    queries = [
        HistoryQuery(text, kind, server) for text in ("", "bu", "メモ") for kind in kinds for server in (None, "files")
    ]
    record_calls(generate_calls(1, 80))
    update_index()
    record_calls(generate_calls(2, 30))
    partly_indexed = [search_ids(query) for query in queries]
    update_index()
    fully_indexed = [search_ids(query) for query in queries]
    paged = [
        search_ids(query, 3) + (search_ids(query, before=item[2]) if item[2:] else [])
        for query, item in zip(queries, fully_indexed, strict=True)
    ]
    remove_index()
    assert [search_ids(query) for query in queries] == partly_indexed == fully_indexed == paged and sum(
        map(bool, fully_indexed)
    ) > 25


def test_a_call_that_was_indexed_while_it_waited_is_found_by_its_outcome():
    (call,) = record_calls([{"outcome": "waiting", "reason": "it changes something"}])
    update_index()
    assert search_ids(HistoryQuery(kind="denied")) == []
    append_entry(call, outcome="denied", decided_by="You")
    assert search_ids(HistoryQuery(kind="denied")) == [call] and search_ids(HistoryQuery(kind="allowed")) == []


def test_each_call_is_counted_once_in_its_hour():
    first, second = DAY + 10, DAY + 3600
    record_calls([{"time": first, "outcome": "running", "then": [{"outcome": "ran"}]}] * 40)
    record_calls([build_answered_call(outcome, time=second) for outcome in ("ran", "ran", "denied", "timed-out")])
    record_calls([{"time": second, "via": "preview", "outcome": "running", "then": [{"outcome": "ran"}]}])
    edges, expected = (DAY, second, DAY + 7200), [Counter(passed=40), Counter(allowed=2, stopped=2)]
    assert count_activity(edges) == expected
    update_index()
    update_index()
    assert count_activity(edges) == expected
    archive_history()
    record_calls([{"time": first}] * 200)
    assert count_activity(edges) == [Counter(passed=200), Counter()]


def test_what_left_the_history_leaves_the_index():
    record_calls([{"arguments": {"path": "zygomatic"}}] * 70)
    kept = record_calls([{"arguments": {"path": "kept"}}] * 10)
    update_index()
    with closing(sqlite3.connect(get_history_path())) as history, history:
        history.execute("DELETE FROM entries WHERE seq < ?", (kept[0],))
    assert search_ids(HistoryQuery("zygomatic")) == []
    update_index()
    assert search_ids(HistoryQuery("kept")) == kept[::-1]
    assert not [file for file in get_index_path().parent.glob("history-index*") if b"zygomatic" in file.read_bytes()]


def test_a_damaged_index_is_replaced_and_a_newer_one_refused():
    calls = record_calls([{}] * 3)
    get_index_path().write_bytes(b"not a database" * 100)
    assert search_ids(HistoryQuery("read")) == calls[::-1] and count_activity((0, time.time() + 1000))[0]["passed"] == 3
    update_index()
    with closing(sqlite3.connect(get_index_path())) as stored:
        assert stored.execute("SELECT through FROM parts").fetchall() == [(3,)]
        stored.execute("PRAGMA user_version = 2")
    with pytest.raises(DoorlatchError, match="newer Doorlatch"):
        search_history(HistoryQuery(), 1)


def test_a_search_reports_incomplete_results(monkeypatch):
    monkeypatch.setattr(search, "MIN_SCANNED_CALLS", 10)
    monkeypatch.setattr(search, "SCAN_SECONDS", -1)
    record_calls([{"arguments": {"path": "needle"}}, *[{}] * 100])
    assert not search_history(HistoryQuery("needle"), 5).is_complete
    update_index()
    assert search_ids(HistoryQuery("needle")) == [1]


@pytest.mark.parametrize("value", ["~/Documents/Offer 2.txt", "closed", 7, True])
def test_a_call_is_found_by_every_word_of_its_sentence(shared, value):
    for case in map(json.loads, (shared / "cases" / "tools.jsonl").read_text(encoding="utf-8").splitlines()):
        call = CallRecord(1, 0, "Claude", case["server"], case["name"], dict.fromkeys(case["params"], value), "ran", "")
        assert extract_terms(format_call_summary(call)) <= extract_call_terms(call), format_call_summary(call)
