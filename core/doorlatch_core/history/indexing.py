"""Updates the search index. This is slow, so it runs in a subprocess."""

import sqlite3
from itertools import takewhile

from doorlatch_core.history.activity import count_decisions
from doorlatch_core.history.database import SQLITE_ERRORS
from doorlatch_core.history.index import (
    MAX_INDEXED_PREFIX_LENGTH,
    IndexPart,
    build_tag,
    list_parts,
    open_index,
    read_entry_hash,
    remove_index,
)
from doorlatch_core.history.reader import CallRecord, HistoryReader, open_history
from doorlatch_core.history.terms import extract_call_terms, get_possible_categories

BATCH_SIZE = 5000
PREFIX_LENGTHS = " ".join(str(length + 1) for length in range(MAX_INDEXED_PREFIX_LENGTH))
TABLE_DEFINITION = (
    f"USING fts5(words, content='', detail=none, columnsize=0, tokenize=ascii, prefix='{PREFIX_LENGTHS}')"
)
ADD_COUNT_STATEMENT = "INSERT INTO counts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"


def update_index() -> None:
    with open_history() as history:
        try:
            _update_parts(history)
        except SQLITE_ERRORS:
            remove_index()  # if the history itself is corrupt, the second attempt raises again
            _update_parts(history)


def _update_parts(history: HistoryReader) -> None:
    with open_index(create=True) as index:
        parts = list_parts(history.connection, index)
        stored = {number for (number,) in index.execute("SELECT part FROM parts")}
        for number in stored - {part.number for part in parts if part.is_indexed}:
            with index:
                index.execute("BEGIN IMMEDIATE")
                index.execute(f"DROP TABLE words_{number:d}")
                index.execute("DELETE FROM parts WHERE part = ?", (number,))
                index.execute("DELETE FROM counts WHERE part = ?", (number,))
        index.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so that no dropped term remains in the WAL
        for part in parts:
            for after in range(part.through, part.last, BATCH_SIZE):
                _extend_part(history, index, part, after, min(after + BATCH_SIZE, part.last))
            if part is not parts[0] and part.through < part.last:
                index.execute(f"INSERT INTO {part.table} ({part.table}) VALUES ('optimize')")


def _extend_part(history: HistoryReader, index: sqlite3.Connection, part: IndexPart, after: int, through: int) -> None:
    rows = [
        (call.id, _format_terms(call)) for call in takewhile(lambda call: call.id <= through, history.iter_calls(after))
    ]
    counts = [(quarter, part.number, *rest) for quarter, *rest in count_decisions(history.connection, after, through)]
    progress = (part.number, part.first, through, read_entry_hash(history.connection, through))
    with index:
        index.execute("BEGIN IMMEDIATE")
        index.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS {part.table} {TABLE_DEFINITION}")
        index.executemany(f"INSERT INTO {part.table} (rowid, words) VALUES (?, ?)", rows)
        index.executemany(ADD_COUNT_STATEMENT, counts)
        index.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?)", progress)


def _format_terms(call: CallRecord) -> str:
    return " ".join(
        (
            *extract_call_terms(call),
            build_tag("server", call.server),
            *(build_tag("kind", category) for category in get_possible_categories(call)),
        )
    )
