"""Converts a history entry to a self-contained record: the state of the call as of that entry."""

import getpass
import socket
import sqlite3
from collections.abc import Iterator
from functools import cache

from msgspec import structs

from doorlatch_core.base import codec
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.database import HEARTBEAT, NOTE, STARTED
from doorlatch_core.history.reader import INTERRUPTED, CallRecord
from doorlatch_core.tool import Json

FORMAT_VERSION = 1
NO_CALL = dict.fromkeys(field.name for field in structs.fields(CallRecord)) | {"flagged": False}
# The calls that were unfinished at the STARTED entry ?1 and began after the previous STARTED entry.
_UNFINISHED_QUERY = f"""SELECT seq FROM entries AS first
    WHERE call IS NULL AND seq < ?1
    AND seq > (SELECT coalesce(max(seq), 0) FROM entries WHERE call = {STARTED} AND seq < ?1)
    AND (SELECT CASE WHEN json_valid(body) THEN json_extract(body, '$.outcome') END FROM entries
        WHERE (seq = first.seq OR call = first.seq) AND seq < ?1 ORDER BY seq DESC LIMIT 1)
        IN ('waiting', 'running')"""


class ExportError(DoorlatchError):
    """Records were not delivered. The message gives the cause and the remediation."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds that the destination asked to wait before a retry


def build_records(
    connection: sqlite3.Connection, seq: int, call: int | None, body: str, entry_hash: bytes
) -> Iterator[Json]:
    """Yield the records for one entry. Their `record` ids are deterministic, so a consumer can drop duplicates."""
    fields = _parse_fields(body)
    time, record_id = fields.get("time"), entry_hash[:16].hex()
    if not isinstance(time, int | float) or not 0 <= time < 1 << 33:
        yield build_note_record(record_id, 0, f"Entry {seq} of the history was changed, and cannot be read.")
    elif call == NOTE:
        yield build_note_record(record_id, time, str(fields.get("note")))
    elif call == STARTED:  # the previous bridge's unfinished calls were interrupted
        for (unfinished,) in connection.execute(_UNFINISHED_QUERY, (seq,)).fetchall():
            state = _read_call_state(connection, unfinished, seq)
            if outcome := INTERRUPTED.get(state["outcome"]):
                yield _build_record("call", f"{record_id}-{unfinished}", state | {"time": time, "outcome": outcome})
    elif call is None:
        yield _build_record("call", record_id, NO_CALL | fields | {"id": seq})
    elif call != HEARTBEAT:
        yield _build_record("call", record_id, _read_call_state(connection, call, seq))


def build_note_record(record_id: str, time: float, text: str) -> Json:
    return _build_record("note", record_id, {"time": time, "note": text})


def _build_record(event: str, record_id: str, fields: Json) -> Json:
    return {"version": FORMAT_VERSION, "event": event, **fields, **get_machine_identity(), "record": record_id}


def _read_call_state(connection: sqlite3.Connection, call: int, through: int) -> Json:
    query = "SELECT body FROM entries WHERE (seq = ?1 AND call IS NULL) OR (call = ?1 AND seq <= ?2) ORDER BY seq"
    state: Json = dict(NO_CALL)
    for (body,) in connection.execute(query, (call, through)):
        state |= _parse_fields(body)
    return state | {"id": call}


def _parse_fields(body: str) -> Json:
    try:
        return dict(codec.load_json(body))
    except ValueError, TypeError, RecursionError:
        return {}


@cache
def get_machine_identity() -> dict[str, str]:
    """Return the host name and user name that identify this history within a fleet."""
    try:
        user = getpass.getuser()
    except OSError, KeyError:  # an account with no name
        user = ""
    return {"computer": socket.gethostname(), "user": user}
