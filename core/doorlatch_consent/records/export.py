"""Streams records as CSV or JSON Lines, a page at a time, and signs download links."""

import hashlib
import hmac
import secrets
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Select, func, literal, select, tuple_
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.constants import OPTIONAL_CATEGORIES
from doorlatch_consent.records import cutoff
from doorlatch_consent.records.expiry import load_expiry
from doorlatch_consent.store.models import Site, WorkspaceProperty
from doorlatch_consent.store.operations import ConsentRecord, RecordExport
from doorlatch_consent.store.workspace import ConsentWorkspace
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import open_atomically

ExportFormat = Literal["csv", "jsonl"]
MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
PAGE_ROWS = 5000
FILE_KEEP_DAYS = 7
_SIGNING_KEY_PROPERTY = "export-signing-key"


def iterate_chunks(workspace: ConsentWorkspace, export: RecordExport, *, by_position: bool = False) -> Iterator[bytes]:
    """No transaction stays open between pages, so a slow download blocks no writer.

    With `by_position`, `export.since` and `export.until` are positions (see `cutoff`) instead of timestamps.
    """
    last_at, last_id = export.since, ""
    with workspace.begin_read() as session:
        expiry = load_expiry(session, session.get_one(Site, export.site_id).retention_days)
        is_included = ~expiry.build_condition(ConsentRecord.at)
        if by_position:
            last_at, is_in_range = cutoff.build_position_range(session, export.since, export.until)
            is_included &= is_in_range
    if export.format == "csv":
        yield f"id,time,version,{','.join(OPTIONAL_CATEGORIES)}\r\n".encode()
    columns = select(
        ConsentRecord.at, ConsentRecord.id, ConsentRecord.version, ConsentRecord.granted, ConsentRecord.refused
    )
    query = columns.where(ConsentRecord.site_id == export.site_id, ConsentRecord.at < export.until).order_by(
        ConsentRecord.at, ConsentRecord.id
    )
    encode_line = _encode_csv_line if export.format == "csv" else _encode_json_line
    while True:
        after_last = tuple_(ConsentRecord.at, ConsentRecord.id) > tuple_(literal(last_at), literal(last_id))
        with workspace.connect() as connection:
            rows = _fetch_rows(connection, query.where(after_last, is_included).limit(PAGE_ROWS))
        if not rows:
            return
        yield b"".join(encode_line(*row) for row in rows)
        last_at, last_id = rows[-1][:2]


def _fetch_rows(connection: Connection, query: Select[*tuple[Any, ...]]) -> Sequence[Sequence[Any]]:
    if connection.dialect.name != "postgresql":
        return connection.execute(query).all()
    # With stale statistics PostgreSQL would sort all that is left for each page; and the next page starts from this
    # one's last time, which must therefore come back with every digit.
    connection.exec_driver_sql(
        "SELECT set_config('enable_sort', 'off', true), set_config('extra_float_digits', '3', true)"
    )
    # As one JSON value, because the driver decodes rows in Python, several times slower.
    page = query.subquery()
    in_order = aggregate_order_by(func.json_build_array(*page.c), page.c.at, page.c.id)
    return connection.scalar(select(func.json_agg(in_order))) or []


@cache
def _parse_choices(granted: str, refused: str) -> dict[str, bool]:
    return {name: name in granted for name in OPTIONAL_CATEGORIES if name in granted or name in refused}


@cache
def _format_csv_choices(granted: str, refused: str) -> str:
    labels = {True: "granted", False: "refused", None: ""}
    return ",".join(labels[_parse_choices(granted, refused).get(name)] for name in OPTIONAL_CATEGORIES)


def _encode_csv_line(timestamp: float, record_id: str, version: int, granted: str, refused: str) -> bytes:
    # Intake admits only hex digits and fixed words, so nothing needs quoting, and nothing can be a formula.
    choices = _format_csv_choices(granted, refused)
    return f"{record_id},{clock.format_timestamp(timestamp)},{version},{choices}\r\n".encode()


def _encode_json_line(timestamp: float, record_id: str, version: int, granted: str, refused: str) -> bytes:
    record = {
        "id": record_id,
        "time": clock.format_timestamp(timestamp),
        "version": version,
        "choices": _parse_choices(granted, refused),
    }
    return msgspec.json.encode(record) + b"\n"


def write_file(workspace: ConsentWorkspace, export: RecordExport, path: Path, *, by_position: bool = False) -> None:
    """Write `export` to `path` atomically."""
    try:
        with open_atomically(path) as file:
            file.writelines(iterate_chunks(workspace, export, by_position=by_position))
    except OSError as error:
        raise DoorlatchError(
            f"The export could not be written to {path.parent} ({error.strerror}). "
            "Free some disk space, or check that folder's permissions."
        ) from error


def get_local_path(workspace: ConsentWorkspace, export: RecordExport) -> Path:
    return workspace.directory / "exports" / f"{export.id}.{export.format}"


def create_signed_path(session: Session, export: RecordExport) -> str:
    """Needs a write session. The key is in the database, so every instance can serve the link."""
    if session.get(WorkspaceProperty, _SIGNING_KEY_PROPERTY) is None:
        session.add(WorkspaceProperty(name=_SIGNING_KEY_PROPERTY, value=secrets.token_hex(32)))
    return f"/exports/{export.id}?signature={_compute_signature(session, export)}"


def find_signed_export(session: Session, export_id: str, signature: str) -> RecordExport | None:
    export = session.get(RecordExport, export_id)
    if (
        export is None
        or export.expires_at < clock.now()
        or session.get(WorkspaceProperty, _SIGNING_KEY_PROPERTY) is None
    ):
        return None
    return export if hmac.compare_digest(_compute_signature(session, export).encode(), signature.encode()) else None


def _compute_signature(session: Session, export: RecordExport) -> str:
    key = session.get_one(WorkspaceProperty, _SIGNING_KEY_PROPERTY).value
    return hmac.new(key.encode(), f"{export.id} {int(export.expires_at)}".encode(), hashlib.sha256).hexdigest()
