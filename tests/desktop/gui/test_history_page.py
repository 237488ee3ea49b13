"""The history in the window: search, detail, export, retention and damage."""

import csv
import sqlite3
import time
from contextlib import closing

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from doorlatch_core.history import search
from doorlatch_core.history.database import get_history_path
from doorlatch_core.history.index import get_index_path
from doorlatch_core.history.indexing import update_index
from tests.desktop.gui.driver import build_answered_call, record_calls, wait_until


def list_sentences(app):
    return [line.sentence for line in app.page.model.rows]


def test_search_filters_paging_detail_and_export(start, gateway, monkeypatch):
    monkeypatch.setattr(search, "MIN_SCANNED_CALLS", 200)
    monkeypatch.setattr(search, "SCAN_SECONDS", 0)
    app = start("")
    reads = [{"arguments": {"path": f"/docs/report{n}.txt"}} for n in range(600)]
    record_calls([build_answered_call("denied", arguments={"path": "/docs/Résumé.txt"}), *reads])
    app.open_page("home")
    app.wait_for_text("600\nwent ahead by rule")
    app.click("See the history")
    app.wait_for_text("History is intact")
    assert len(list_sentences(app)) == 50 and "report599" in list_sentences(app)[0]
    app.page.list_view.scrollToBottom()
    wait_until(lambda: len(list_sentences(app)) == 100 and "report500" in list_sentences(app)[-1])

    app.type_text("Search the history", "resume")
    app.wait_for_text("still being prepared")
    wait_until(lambda: len(list_sentences(app)) == 1 and "Résumé" in list_sentences(app)[0])
    app.page.list_view.setCurrentIndex(app.page.model.index(0))
    QTest.keyClick(app.page.list_view, Qt.Key.Key_Return)
    app.wait_for_text("Decided by\nYou")
    app.click("Close")
    app.select_option("Outcome", "Allowed")
    app.wait_for_text("Nothing matches")

    app.click("Export…")
    app.click("Choose where…")
    app.pick_file(gateway.directory / "out")
    app.wait_for_text("601 calls were saved", app.frontend.window)
    with (gateway.directory / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert len(list(csv.DictReader(file))) == 601


def test_retention_asks_first_keeps_the_chain_and_clears_the_index(start):
    old = [{"time": time.time() - 40 * 86_400, "arguments": {"path": "/docs/zygomatic.txt"}}] * 500
    record_calls([*old, {"arguments": {"path": "/docs/recent.txt"}}])
    update_index()
    assert b"zygomatic" in get_index_path().read_bytes()
    app = start("")
    app.open_page("settings")
    app.select_option("Keep the history", "30 days")
    app.submit_dialog("Erase older")
    wait_until(lambda: b"zygomatic" not in get_index_path().read_bytes())
    app.click("History")
    app.wait_for_text("History is intact")
    assert [sentence for sentence in list_sentences(app) if "asked to" in sentence] == [
        "Claude asked to read recent.txt, in docs."
    ]


def test_an_altered_history_is_reported_and_can_be_rotated(start):
    app = start("")
    (first,) = record_calls([build_answered_call("denied")])
    with closing(sqlite3.connect(get_history_path())) as history, history:
        history.execute("UPDATE entries SET body = replace(body, 'write', 'read') WHERE seq = ?", (first,))
    app.open_page("history")
    app.wait_for_text("History is not intact")
    app.click("Start a new history…")
    app.submit_dialog("Start a new history")
    app.wait_for_text("History is intact")
    assert len(list(get_history_path().parent.glob("history-set-aside-*.sqlite"))) == 1
