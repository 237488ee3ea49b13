"""Reads the history as calls, each merged with its later update entries."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal

from msgspec import Struct

from doorlatch_core.base import codec
from doorlatch_core.history.damage_reports import report_damage
from doorlatch_core.history.database import NOTE, SQLITE_ERRORS, STARTED, HistoryError, connect_history
from doorlatch_core.tool import Json

CallOutcome = Literal["waiting", "running", "ran", "failed", "blocked", "denied", "timed-out", "withdrawn", "unknown"]
OUTCOME_LABELS: dict[CallOutcome, str] = {
    "waiting": "Waiting for you",
    "running": "Running",
    "ran": "Done",
    "failed": "Ran, but failed",
    "blocked": "Blocked",
    "denied": "Denied",
    "timed-out": "Not answered in time",
    "withdrawn": "Withdrawn",
    "unknown": "Outcome unknown",
}
# The final outcome of a call that was unfinished when its bridge stopped.
INTERRUPTED: dict[CallOutcome, CallOutcome] = {"waiting": "withdrawn", "running": "unknown"}
PAGE_SIZE = 500
MAX_TIMESTAMP = 250e9  # `datetime` ends with the year 9999


class CallRecord(Struct):
    """One call as the history reports it. The field names are part of the export formats."""

    id: int
    time: float
    app: str
    server: str
    tool: str
    arguments: Any
    outcome: CallOutcome
    decided_by: str
    reason: str | None = None
    duration_ms: float | None = None
    flagged: bool = False
    via: Literal["preview", "replay", "retry", "trial"] | None = None  # a trial is the agent's dry run
    of: int | None = None  # the call that this one previews, replays or retries
    late: Literal["allowed", "denied", "spent", "expired", "superseded"] | None = None

    @property
    def outcome_label(self) -> str:
        was_trial = self.via == "trial" and self.outcome == "ran"
        return "Only a trial, which changed nothing" if was_trial else OUTCOME_LABELS[self.outcome]


class HistoryNote(Struct):
    """An event of Doorlatch itself in the history."""

    id: int
    time: float
    text: str


@contextmanager
def open_history() -> Iterator[HistoryReader]:
    """Open the history for reading. Corruption is reported to the daemon from any process."""
    try:
        try:
            with closing(connect_history()) as connection:
                yield HistoryReader(connection)
        except SQLITE_ERRORS as error:
            raise HistoryError(error) from error
    except HistoryError as error:
        if error.is_damaged:
            report_damage()
        raise


class HistoryReader:
    """Queries calls and notes on one SQLite connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def get_call(self, call_id: int) -> CallRecord | None:
        records = self._query_calls("seq = ?", call_id)
        return records[0] if records else None

    def read_salvaged_call(self, call_id: int) -> CallRecord:
        """Update entries may have been lost, so an unfinished call gets the outcome "unknown"."""
        query = "SELECT body FROM entries WHERE (seq = ?1 AND call IS NULL) OR (call = ?1 AND seq > ?1) ORDER BY seq"
        first_body, *later_bodies = (body for (body,) in self.connection.execute(query, (call_id,)))
        fields = parse_body(first_body)
        for body in later_bodies:
            with suppress(sqlite3.DataError):
                updated_fields = fields | parse_body(body) | {"time": fields.get("time")}
                _build_call(call_id, updated_fields)
                fields = updated_fields
        call = _build_call(call_id, fields)
        if call.outcome in INTERRUPTED:
            call.outcome = "unknown"
        return call

    def list_newest_calls(self, limit: int, before: int = 1 << 62) -> list[CallRecord]:
        return self._query_calls("seq < ? ORDER BY seq DESC LIMIT ?", before, limit)

    def iter_calls(self, after: int = 0) -> Iterator[CallRecord]:
        while page := self._query_calls("seq > ? ORDER BY seq LIMIT ?", after, PAGE_SIZE):
            if page[0].id <= after or page[-1].id <= after:
                raise sqlite3.DataError("entries are out of order")
            yield from page
            after = page[-1].id

    def list_notes(self, limit: int) -> list[HistoryNote]:
        query = "SELECT seq, body FROM entries WHERE call = ? ORDER BY seq DESC LIMIT ?"
        bodies = ((seq, parse_body(body)) for seq, body in self.connection.execute(query, (NOTE, limit)))
        return [_build_note(seq, body) for seq, body in bodies]

    def _query_calls(self, condition: str, *values: int) -> list[CallRecord]:
        execute = self.connection.execute
        rows = execute(f"SELECT seq, body FROM entries WHERE call IS NULL AND {condition}", values)
        calls = {seq: parse_body(body) for seq, body in rows}
        if not calls:
            return []
        later = "SELECT call, body FROM entries WHERE call BETWEEN ? AND ? ORDER BY call, seq"
        for seq, body in execute(later, (min(calls), max(calls))):
            if seq in calls:
                calls[seq] |= parse_body(body) | {"time": calls[seq].get("time")}
        (started,) = execute("SELECT coalesce(max(seq), 0) FROM entries WHERE call = ?", (STARTED,)).fetchone()
        records = [_build_call(seq, fields) for seq, fields in calls.items()]
        for call in records:
            if call.id < started:
                call.outcome = INTERRUPTED.get(call.outcome, call.outcome)
        return records


def parse_body(text: str) -> Json:
    try:
        return dict(codec.load_json(text))
    except (ValueError, TypeError) as error:
        raise sqlite3.DataError("an entry's body is not a JSON object") from error


def _build_call(call_id: int, fields: Json) -> CallRecord:
    try:
        call = CallRecord(id=call_id, **fields)
        if call.outcome in OUTCOME_LABELS and abs(call.time) < MAX_TIMESTAMP:
            return call
    except TypeError:
        pass
    raise sqlite3.DataError(f"entry {call_id} is not a valid call")


def _build_note(note_id: int, fields: Json) -> HistoryNote:
    timestamp, text = fields.get("time"), fields.get("note")
    if isinstance(timestamp, int | float) and abs(timestamp) < MAX_TIMESTAMP and isinstance(text, str):
        return HistoryNote(note_id, timestamp, text)
    raise sqlite3.DataError(f"entry {note_id} is not a valid note")
