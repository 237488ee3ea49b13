"""Tracks an exporter's position and reads the records after it, across archived and pruned histories."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from doorlatch_core.base import codec
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import write_atomically
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.history.database import (
    CHAIN_START,
    SQLITE_ERRORS,
    ChainPosition,
    HistoryError,
    is_damage_error,
    list_archives,
)
from doorlatch_core.history.exporters.records import build_note_record, build_records
from doorlatch_core.history.reader import open_history
from doorlatch_core.history.salvage import connect_read_only, list_damaged_predecessors, open_salvaged
from doorlatch_core.tool import Json

FORMAT_VERSION = 1
BATCH_RECORDS = 1000
BATCH_BYTES = 512 << 10


class ExportCursor(Struct, frozen=True):
    """How far the history has been exported to one destination."""

    version: int = FORMAT_VERSION
    finished: tuple[str, ...] = ()  # names of the archives that are fully exported
    last: ChainPosition = CHAIN_START  # the last exported entry of the oldest unfinished history


class ExportBatch(NamedTuple):
    """Records to export, and the cursor to save once they are delivered."""

    records: list[Json]
    end: ExportCursor
    is_last: bool


class CursorStore:
    """Loads and saves the ExportCursor of one destination."""

    def __init__(self, destination: str) -> None:
        self._path = Path(get_state_path("copies", f"{compute_digest(destination)[:32]}.json"))
        self.is_damaged = False  # as of the last `load`

    def load(self) -> ExportCursor:
        """A new destination starts with the whole current history. A corrupt cursor repeats records and skips none."""
        self.is_damaged = False
        try:
            cursor = codec.decode(self._path.read_bytes(), ExportCursor)
        except FileNotFoundError:
            included = list_damaged_predecessors()  # as in an export
            cursor = ExportCursor(finished=tuple(path.name for path in list_archives() if path not in included))
            self.save(cursor)
        except ValueError, RecursionError:
            self.is_damaged = True
            return ExportCursor()
        except OSError as error:
            raise DoorlatchError(f"{self._path} cannot be read ({error.strerror}). Check its permissions.") from error
        if cursor.version > FORMAT_VERSION:
            raise DoorlatchError(f"{self._path} was written by a newer Doorlatch. Install the newest version.")
        return cursor

    def save(self, cursor: ExportCursor) -> None:
        try:
            write_atomically(self._path, codec.encode(cursor))
        except OSError as error:
            raise DoorlatchError(f"{self._path} cannot be saved ({error.strerror}). Free some disk space.") from error


class _BatchReader:
    """Reads one batch from a history, and keeps the records read so far if it meets corruption."""

    def __init__(self, after: ChainPosition) -> None:
        self.records: list[Json] = []
        self.last = after

    def read_records(self, connection: sqlite3.Connection) -> bool:
        """Append one batch of records from `connection`. Return True if the last entry was reached."""
        connection.text_factory = lambda text: text.decode(errors="replace")
        query = "SELECT seq, call, CAST(body AS TEXT), CAST(hash AS BLOB) FROM entries WHERE seq > ? ORDER BY seq"
        size = 0
        for seq, call, body, entry_hash in connection.execute(query, (_find_resume_seq(connection, self.last),)):
            if entry_hash is None or body is None:
                raise sqlite3.DataError(f"entry {seq} has a NULL column")
            new_records = list(build_records(connection, seq, call, body, entry_hash))
            self.records += new_records
            self.last = ChainPosition(seq, entry_hash)
            size += sum(len(str(record)) for record in new_records)
            if len(self.records) >= BATCH_RECORDS or size > BATCH_BYTES:
                return False
        return True


def read_batch(cursor: ExportCursor) -> ExportBatch:
    """Return the batch after `cursor`. The history must not be archived during the call."""
    if unfinished := _list_unfinished_archives(cursor):
        return _read_archived_batch(unfinished[0], cursor)
    reader = _BatchReader(cursor.last)
    with open_history() as history:
        is_last = reader.read_records(history.connection)
    return ExportBatch(reader.records, structs.replace(cursor, last=reader.last), is_last)


def find_first_needed_seq(connection: sqlite3.Connection, cursor: ExportCursor) -> int:
    """Return the first `seq` of the current history that is not yet exported, or that such an entry updates."""
    after = 0 if _list_unfinished_archives(cursor) else _find_resume_seq(connection, cursor.last)
    # The unary + stops SQLite from using the `call` index, which would scan the whole history.
    (call,) = connection.execute("SELECT min(+call) FROM entries WHERE seq > ? AND +call > 0", (after,)).fetchone()
    return min(after + 1, call or after + 1)


def _read_archived_batch(path: Path, cursor: ExportCursor) -> ExportBatch:
    reader = _BatchReader(cursor.last)
    try:
        with closing(connect_read_only(path)) as connection:
            is_at_end = reader.read_records(connection)
    except SQLITE_ERRORS as error:
        if not is_damage_error(error):
            raise HistoryError(error, path) from error
        text = f"{path.name} is damaged after entry {reader.last.seq}. Only its readable entries were copied."
        damage_note = build_note_record(f"{path.stem}-{reader.last.seq}", path.stat().st_mtime, text)
        with open_salvaged(path) as connection:
            is_at_end = reader.read_records(connection)
        reader.records.append(damage_note)
    end = (
        ExportCursor(finished=(*cursor.finished, path.name)) if is_at_end else structs.replace(cursor, last=reader.last)
    )
    return ExportBatch(reader.records, end, is_last=False)


def _find_resume_seq(connection: sqlite3.Connection, last: ChainPosition) -> int:
    """Return `last.seq`, or 0 if that entry was pruned or the history was replaced."""
    row = connection.execute("SELECT CAST(hash AS BLOB) FROM entries WHERE seq = ?", (last.seq,)).fetchone()
    return last.seq if row == (last.hash,) else 0


def _list_unfinished_archives(cursor: ExportCursor) -> list[Path]:
    return [path for path in list_archives() if path.name not in cursor.finished]
