"""Append to the history. Several processes may do so at once."""

import sqlite3
import time
from collections.abc import Collection
from contextlib import closing, suppress

import msgspec

from doorlatch_core.base import codec
from doorlatch_core.history.database import (
    SQLITE_ERRORS,
    ChainPosition,
    HistoryError,
    compute_entry_hash,
    connect_history,
    read_chain_head,
)
from doorlatch_core.tool import Json

HistoryEntry = tuple[int | None, Json]
# sqlite3 searches for an adapter for every None or bytes that it binds, but not for text or a bytearray.
INSERT = "INSERT INTO entries VALUES (?, nullif(?, ''), ?, ?)"
_encode = msgspec.json.Encoder(enc_hook=codec.encode_exact_number).encode


class HistoryWriter:
    """Appends hash-chained entries to the history."""

    def __init__(self) -> None:
        self._connection = connect_history()
        self._cursor = self._connection.cursor()
        self._read_lock_cursor: sqlite3.Cursor | None = None
        try:
            self.head = read_chain_head(self._connection)
        except SQLITE_ERRORS as error:
            self.close()
            raise HistoryError(error) from error

    def append(self, entries: Collection[HistoryEntry]) -> int:
        """Store `entries` in one transaction, and return the first one's id. They survive a crash of this process."""
        try:
            if len(entries) == 1:
                # One statement is the cheapest transaction. It fails if another writer has moved the head.
                try:
                    return self._insert_entries(entries)
                except sqlite3.IntegrityError:
                    pass
                except sqlite3.OperationalError:
                    if not self._read_lock_cursor:  # a read lock disables the busy timeout and pins a snapshot
                        raise
            self.release_read_lock()
            return self._insert_with_lock(entries)
        except SQLITE_ERRORS as error:
            raise HistoryError(error) from error

    def append_durably(self, entries: Collection[HistoryEntry]) -> int:
        """Like `append`, but `entries` also survive a power failure."""
        self._connection.execute("PRAGMA synchronous = FULL")
        try:
            return self.append(entries)
        finally:
            self._connection.execute("PRAGMA synchronous = NORMAL")

    def acquire_read_lock(self) -> None:
        """Saves four of each append's six locking system calls. Release it soon, because it blocks WAL checkpoints."""
        with suppress(sqlite3.Error):  # the next append reports it
            self._read_lock_cursor = self._connection.execute("SELECT 1 FROM sqlite_master")

    def release_read_lock(self) -> None:
        if self._read_lock_cursor:
            self._read_lock_cursor.close()
            self._read_lock_cursor = None

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.close()

    def _insert_with_lock(self, entries: Collection[HistoryEntry]) -> int:
        before = self.head
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                # Never move the head backwards: the gap left by deleted entries must remain detectable.
                before = self.head = max(self.head, read_chain_head(self._connection))
                return self._insert_entries(entries)
        except sqlite3.Error:
            self.head = before
            raise

    def _insert_entries(self, entries: Collection[HistoryEntry]) -> int:
        seq, previous = self.head
        first = seq + 1
        rows = []
        for call, fields in entries:
            seq += 1
            try:
                body = _encode(fields).decode()
            except UnicodeEncodeError:  # a lone surrogate is valid JSON only as an escape
                body = codec.dump_json(fields)
            previous = compute_entry_hash(previous, seq, call, body)
            rows.append((seq, "" if call is None else call, body, bytearray(previous)))
        self._cursor.executemany(INSERT, rows)
        self.head = ChainPosition(seq, previous)
        return first


def append_entry(call: int, **fields: object) -> None:
    """Append and flush one entry on a new connection, for a process that seldom writes."""
    with closing(HistoryWriter()) as writer:
        writer.append_durably([(call, {"time": time.time(), **fields})])
