"""The history's SQLite file: one append-only table in which each entry's hash covers the previous hash.

The `call` column gives the entry's type: NULL for a call, whose id is its `seq`; a call's id for an update to that
call; STARTED, NOTE or HEARTBEAT for internal events. `body` is a JSON object.
"""

import os
import sqlite3
import time
from hashlib import blake2s
from pathlib import Path
from typing import NamedTuple

from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import make_private_directory
from doorlatch_core.base.i18n import _

FORMAT_VERSION = 1
STARTED = 0
NOTE = -1
HEARTBEAT = -2  # evidence of elapsed time, for retention
DAMAGED_SUFFIX = "-damaged"
SQLITE_ERRORS = (sqlite3.Error, UnicodeDecodeError)  # the second when an error message quotes a corrupt schema
LOCK_TIMEOUT_SECONDS = 1.0
SCHEMA = f"""
PRAGMA page_size = 2048;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (seq INTEGER PRIMARY KEY, call INTEGER, body TEXT NOT NULL, hash BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_call ON entries (call) WHERE call IS NOT NULL;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class HistoryError(DoorlatchError):
    """The history is corrupt, locked or inaccessible."""

    def __init__(self, cause: Exception, path: Path | None = None) -> None:
        self.is_damaged = is_damage_error(cause)
        if self.is_damaged:  # `cause` may quote raw bytes of the file
            text = _(
                "Doorlatch cannot use its history, because the file is damaged. Doorlatch sets it aside when it runs, "
                "and starts a new one. The calls that can still be read are in: doorlatch history --json"
            )
        else:
            text = _("Doorlatch cannot use its history {reason}").format(
                reason=explain_access_error(path or get_history_path(), cause)
            )
        super().__init__(text)


def is_damage_error(error: Exception) -> bool:
    """False for a file that is merely locked, unreadable or on a full disk."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    messages = ("Could not decode", "malformed JSON", "no such table", "no such column", "unsupported file format")
    return (
        code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or isinstance(error, sqlite3.DataError | UnicodeDecodeError)
        or (isinstance(error, sqlite3.OperationalError) and str(error).startswith(messages))
    )


def explain_access_error(path: Path, error: Exception) -> str:
    """Return the cause in parentheses, then the remediation. SQLite's message omits the file and the OS error."""
    for file in (path.parent, path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        if os.path.exists(file) and not os.access(file, os.R_OK | os.W_OK):
            return _("(permission denied for {file}). Check its owner and permissions.").format(file=file)
    if os.path.isdir(path):
        return _("({file} is a folder, not a file). Move that folder away.").format(file=path)
    return _("({error}). Free some disk space, and close any program that has the history open.").format(error=error)


class ChainPosition(NamedTuple):
    """The sequence number and hash of one entry in the hash chain."""

    seq: int
    hash: bytes


CHAIN_START = ChainPosition(0, b"")


def compute_entry_hash(previous: bytes, seq: int, call: int | None, body: str) -> bytes:
    """BLAKE2, because going through OpenSSL for SHA-256 adds a tenth to the cost of a small call."""
    return blake2s(previous + f"{seq}|{call}|{body}".encode()).digest()


def get_history_path() -> Path:
    return Path(get_state_path("history.sqlite"))


def connect_history() -> sqlite3.Connection:
    path = get_history_path()
    try:
        make_private_directory(path.parent)
        if not path.exists():  # opening and closing an existing file would drop this process's SQLite locks
            path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    except (sqlite3.Error, OSError) as error:
        raise HistoryError(error) from error
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == 0:
            connection.executescript(SCHEMA)
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512; PRAGMA secure_delete = FAST")
    except SQLITE_ERRORS as error:
        connection.close()
        raise HistoryError(error) from error
    if version > FORMAT_VERSION:
        connection.close()
        raise DoorlatchError("The history was written by a newer Doorlatch. Install the newest version.")
    return connection


def read_chain_head(connection: sqlite3.Connection) -> ChainPosition:
    row = connection.execute(
        "SELECT seq, ifnull(CAST(hash AS BLOB), x'') FROM entries ORDER BY seq DESC LIMIT 1"
    ).fetchone()
    return ChainPosition(*row) if row else CHAIN_START


def check_structure(connection: sqlite3.Connection) -> None:
    """Reads every page, including those of the index, which following the chain does not touch."""
    if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DataError("integrity_check failed")


def list_archives() -> list[Path]:
    """Return the archived history files, oldest first."""
    return sorted(get_history_path().parent.glob("history-set-aside-*.sqlite"))


def archive_history(is_damaged: bool = False) -> Path:
    """Rename the history file so that a new one can start, and return its new path."""
    path = get_history_path()
    # The names give the order, even if the clock has been set back.
    numbers = (int(digits) + 1 for file in list_archives() if (digits := file.stem.split("-")[3]).isdecimal())
    number = max([time.time_ns(), *numbers])
    archive_path = path.with_name(f"history-set-aside-{number:019}{DAMAGED_SUFFIX if is_damaged else ''}.sqlite")
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{archive_path}{suffix}")
    return archive_path
