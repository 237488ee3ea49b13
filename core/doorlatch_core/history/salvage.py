"""Confirm that a history is damaged, and read the entries on both sides of the damage."""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from doorlatch_core.history.database import (
    DAMAGED_SUFFIX,
    SCHEMA,
    SQLITE_ERRORS,
    HistoryError,
    check_structure,
    connect_history,
    get_history_path,
    is_damage_error,
    list_archives,
)
from doorlatch_core.history.reader import CallRecord, HistoryReader, open_history, parse_body

LINEAR_PROBE_COUNT = 20_000  # then the step doubles, since the first `seq` after retention may be any number
MAX_SEQ = 1 << 62
ROW_QUERY = """SELECT seq, call, coalesce(CAST(body AS TEXT), ''), coalesce(CAST(hash AS BLOB), x'')
    FROM entries WHERE seq >= ? ORDER BY seq LIMIT 1"""


def is_history_damaged() -> bool:
    """Reads the whole history. Raises HistoryError if it is merely locked or unreadable."""
    try:
        with closing(connect_history()) as connection:
            check_structure(connection)
            for (body,) in connection.execute("SELECT body FROM entries"):
                parse_body(body)
            reader = HistoryReader(connection)
            reader.list_notes(MAX_SEQ)
            for _call in reader.iter_calls():
                pass
    except SQLITE_ERRORS as error:
        if not is_damage_error(error):
            raise HistoryError(error) from error
        return True
    except HistoryError as error:
        if not error.is_damaged:
            raise
        return True
    return False


def list_damaged_predecessors() -> list[Path]:
    """Return the histories archived as corrupt since the user last started a new one, oldest first."""
    return list(takewhile(lambda path: path.stem.endswith(DAMAGED_SUFFIX), reversed(list_archives())))[::-1]


def read_all_calls(on_damage: Callable[[Path], object]) -> Iterator[CallRecord]:
    """Every readable call, oldest first. `on_damage` receives each file from which calls may be missing."""
    known_paths = list_archives()
    for path in list_damaged_predecessors():
        on_damage(path)
        yield from salvage_calls(path)
    last_id = 0
    try:
        with open_history() as history:
            final_id = max(
                (call.id for call in history.list_newest_calls(1)), default=0
            )  # ignore later calls, so that this terminates
            for call in takewhile(lambda call: call.id <= final_id, history.iter_calls()):
                yield call
                last_id = call.id
    except HistoryError as error:
        if not error.is_damaged:
            raise
        # The daemon may have archived the file meanwhile.
        path = next((path for path in list_archives() if path not in known_paths), get_history_path())
        on_damage(path)
        yield from salvage_calls(path, last_id)


def salvage_calls(path: Path, after: int = 0) -> Iterator[CallRecord]:
    with open_salvaged(path) as connection:
        reader = HistoryReader(connection)
        for (call_id,) in connection.execute("SELECT seq FROM entries WHERE call IS NULL AND seq > ?", (after,)):
            with suppress(sqlite3.DataError):
                yield reader.read_salvaged_call(call_id)


@contextmanager
def open_salvaged(path: Path) -> Iterator[sqlite3.Connection]:
    """A temporary database with every row of `path` that SQLite can still reach. `path` is not modified."""
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as copy:
            copy.executescript(f"{SCHEMA} BEGIN")
            with closing(connect_read_only(path)) as source:
                source.execute("PRAGMA writable_schema = ON")  # otherwise SQLite reads nothing from a truncated file
                copy.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", _read_reachable_rows(source))
            yield copy
    except sqlite3.Error as error:
        raise HistoryError(error, path) from error


def connect_read_only(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def _read_reachable_rows(source: sqlite3.Connection) -> Iterator[Any]:
    """One query for each row, because a cursor that fails on the next row discards the current one."""
    row: Any = None

    def is_reachable(seq: int) -> bool:
        nonlocal row
        try:
            row = source.execute(ROW_QUERY, (seq,)).fetchone()
            # A corrupt key, which a second lookup does not find, must not skip the rows in between.
            return (
                row is None or row[0] == seq or (row[0] > seq and row == source.execute(ROW_QUERY, row[:1]).fetchone())
            )
        except SQLITE_ERRORS as error:
            if not is_damage_error(error):
                raise
            return False

    seq, failure_count, step = 1, 0, 1
    while seq < MAX_SEQ:
        if not is_reachable(seq):
            failure_count += 1
            step *= 2 if failure_count > LINEAR_PROBE_COUNT else 1
            seq += step
        elif step > 1:
            skipped = range(seq - step + 1, seq + 1)
            seq, failure_count, step = skipped[bisect_left(skipped, True, key=is_reachable)], 0, 1
        elif row is None:
            return
        else:
            yield row
            seq, failure_count = row[0] + 1, 0
