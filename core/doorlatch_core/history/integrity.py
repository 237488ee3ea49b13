"""Detects a modified or truncated history.

The hash chain reveals a modified entry. Anyone can recompute a chain, so its endpoints are also stored in a signed
file.
"""

import sqlite3
import time

import msgspec
from msgspec import Struct, structs

from doorlatch_core.history.database import (
    CHAIN_START,
    ChainPosition,
    check_structure,
    compute_entry_hash,
    read_chain_head,
)

CHECKPOINT_NAME = "history-head"


class ChainCheckpoint(Struct, frozen=True):
    """The first and last verified positions of the hash chain, and any integrity error detected so far."""

    start: ChainPosition = CHAIN_START  # the last entry that retention removed
    head: ChainPosition = CHAIN_START
    integrity_error: str | None = msgspec.field(
        default=None, name="fault"
    )  # permanent, so that later entries cannot hide it


def advance_checkpoint(connection: sqlite3.Connection, checkpoint: ChainCheckpoint) -> ChainCheckpoint:
    """Verify the entries after `checkpoint.head`, and return the checkpoint to sign next."""
    newest, integrity_error = _verify_chain(connection, checkpoint.head)
    if integrity_error or not _has_checkpoint_head(connection, checkpoint):
        error_message = (
            f"The history was changed or shortened; this was noticed on {time.strftime('%Y-%m-%d at %H:%M')}."
        )
        return ChainCheckpoint(
            checkpoint.start, read_chain_head(connection), checkpoint.integrity_error or error_message
        )
    return structs.replace(checkpoint, head=newest)


def verify_history(connection: sqlite3.Connection, checkpoint: ChainCheckpoint) -> str | None:
    """Return the integrity error, or None if the history is intact."""
    check_structure(connection)
    if integrity_error := checkpoint.integrity_error or _verify_chain(connection, checkpoint.start)[1]:
        return integrity_error
    if not _has_checkpoint_head(connection, checkpoint):
        return f"The history was shortened or rewritten: entry {checkpoint.head.seq} is not the one that was sealed."
    return None


def delete_entries_through(connection: sqlite3.Connection, start: ChainPosition) -> None:
    """Delete the entries up to `start`, in small batches so that writers are not blocked for long."""
    query = "DELETE FROM entries WHERE seq IN (SELECT seq FROM entries WHERE seq <= ? LIMIT 2000)"
    while connection.execute(query, (start.seq,)).rowcount:
        time.sleep(0.02)


def _has_checkpoint_head(connection: sqlite3.Connection, checkpoint: ChainCheckpoint) -> bool:
    row = connection.execute("SELECT hash FROM entries WHERE seq = ?", (checkpoint.head.seq,)).fetchone()
    return checkpoint.head == CHAIN_START or row == (checkpoint.head.hash,)


def _verify_chain(connection: sqlite3.Connection, start: ChainPosition) -> tuple[ChainPosition, str | None]:
    seq, previous_hash = start
    for stored_seq, call, body, stored_hash in connection.execute(
        "SELECT * FROM entries WHERE seq > ? ORDER BY seq", (seq,)
    ):
        seq += 1
        if stored_seq != seq:
            return start, f"Entry {seq} was removed from the history."
        previous_hash = compute_entry_hash(previous_hash, seq, call, body)
        if previous_hash != stored_hash:
            return start, f"Entry {seq} of the history was changed."
    return ChainPosition(seq, previous_hash), None
