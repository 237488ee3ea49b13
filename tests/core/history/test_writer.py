import sqlite3
from contextlib import closing

import pytest

from doorlatch_core.history import integrity
from doorlatch_core.history.database import LOCK_TIMEOUT_SECONDS, NOTE, connect_history, read_chain_head
from doorlatch_core.history.writer import HistoryWriter, append_entry

ENTRY = [(NOTE, {"note": "a fact"})]


@pytest.fixture
def writer():
    with closing(HistoryWriter()) as writer:
        writer.append(ENTRY)
        writer.acquire_read_lock()
        yield writer


@pytest.fixture
def other_connection(writer):
    with closing(connect_history()) as connection:
        yield connection


@pytest.mark.parametrize("append", [HistoryWriter.append, HistoryWriter.append_durably])
def test_an_entry_is_committed_while_the_read_lock_is_kept(writer, other_connection, append):
    assert append(writer, ENTRY) == read_chain_head(other_connection).seq == 2


@pytest.mark.parametrize("count", [1, 3])
def test_a_kept_read_lock_does_not_hide_another_writers_entry(writer, other_connection, count):
    append_entry(NOTE, note="from the daemon")
    assert writer.append(ENTRY * count) == 3
    assert integrity.verify_history(other_connection, integrity.ChainCheckpoint(head=writer.head)) is None


def test_append_with_a_read_lock_retries_when_another_holds_the_write_lock(writer, other_connection):
    other_connection.execute("BEGIN IMMEDIATE")
    statements = []

    def on_statement(statement):
        statements.append(statement.split()[0])
        if statement == "BEGIN IMMEDIATE":
            other_connection.commit()

    assert writer._connection.execute("PRAGMA busy_timeout").fetchone() == (LOCK_TIMEOUT_SECONDS * 1000,)
    writer._connection.set_trace_callback(on_statement)
    assert writer.append(ENTRY) == 2
    assert statements[:3] == ["INSERT", "BEGIN", "SELECT"]  # the first INSERT met the lock


def test_a_released_read_lock_lets_the_log_be_emptied(writer, other_connection):
    writer.release_read_lock()
    assert other_connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (sqlite3.SQLITE_OK, 0, 0)
