"""The full-text search index. It is derived from the history, and can be deleted at any time.

The history is partitioned by entry number. Each part has a contentless FTS5 table, so that retention can drop a whole
part and the newest parts can be built first.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.history.database import explain_access_error

FORMAT_VERSION = 1
PART_SIZE = 40_000
MAX_INDEXED_PREFIX_LENGTH = 3  # FTS5 keeps a prefix index for each length up to this
ACCESS_ERROR_CODES = (
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
)
SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS parts (part INTEGER PRIMARY KEY, first INTEGER, through INTEGER, hash BLOB);
CREATE TABLE IF NOT EXISTS counts (
    quarter INTEGER, part INTEGER, decision TEXT, count INTEGER, PRIMARY KEY (quarter, part, decision)) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class IndexAccessError(DoorlatchError):
    """The index is locked, unreadable or on a full disk. It is not damaged, and must not be removed."""

    def __init__(self, cause: Exception) -> None:
        reason = explain_access_error(get_index_path(), cause)
        super().__init__(_("Doorlatch cannot use its search index {reason}").format(reason=reason))


class IndexPart(NamedTuple):
    """A range of history entries that shares one full-text table."""

    number: int
    first: int
    through: int  # the last indexed entry; later ones, up to `last`, must be read from the history
    last: int

    @property
    def table(self) -> str:
        return f"words_{self.number}"

    @property
    def is_indexed(self) -> bool:
        return self.through >= self.first


def get_index_path() -> Path:
    return Path(get_state_path("history-index.sqlite"))


def remove_index() -> None:
    try:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{get_index_path()}{suffix}").unlink(missing_ok=True)
    except OSError as error:
        raise IndexAccessError(error) from error


@contextmanager
def open_index(create: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the index, or an empty one if there is no file and `create` is False. A reader gets one snapshot."""
    path = get_index_path()
    try:
        if create and not path.exists():
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path if path.exists() else ":memory:", isolation_level=None)) as index:
            (version,) = index.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise DoorlatchError(
                    _("The history's index was made by a newer Doorlatch. Install the newest version.")
                )
            if version == 0:
                index.executescript(SCHEMA)
            index.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL" if create else "BEGIN")
            yield index
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in ACCESS_ERROR_CODES:
            raise IndexAccessError(error) from error
        raise


def list_parts(history: sqlite3.Connection, index: sqlite3.Connection | None) -> list[IndexPart]:
    """Return the parts, newest first. A part indexed from deleted entries or another history counts as unindexed."""
    query = "SELECT (SELECT min(seq) FROM entries), (SELECT max(seq) FROM entries)"
    oldest, newest = history.execute(query).fetchone()
    stored = {number: rest for number, *rest in index.execute("SELECT * FROM parts")} if index else {}
    parts = []
    for number in range(newest // PART_SIZE, oldest // PART_SIZE - 1, -1) if newest else ():
        first, last = max(oldest, number * PART_SIZE), min(newest, (number + 1) * PART_SIZE - 1)
        indexed_first, through, indexed_hash = stored.get(number, (None, None, None))
        if indexed_first != first or indexed_hash != read_entry_hash(history, through):
            through = first - 1
        parts.append(IndexPart(number, first, through, last))
    return parts


def read_entry_hash(history: sqlite3.Connection, seq: int) -> bytes | None:
    row = history.execute("SELECT hash FROM entries WHERE seq = ?", (seq,)).fetchone()
    return row[0] if row else None


@lru_cache(maxsize=256)
def build_tag(name: str, value: str) -> str:
    """Return an index term for a filter. It cannot collide with a word of a call."""
    return f"§{name}{value.encode(errors='surrogatepass').hex()}"
