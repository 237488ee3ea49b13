"""The position up to which a scheduled export has read. It only increases, and no record is stored behind it.

A record's position is its timestamp. If that is too far behind the cutoff to be shifted, the record keeps its
timestamp and gets an explicit position in `facts`, until every schedule has exported it.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, Double, case, cast, delete, exists, func, literal, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.store.models import WorkspaceProperty
from doorlatch_consent.store.operations import ConsentRecord, Schedule
from doorlatch_consent.store.workspace import ConsentWorkspace

# How far a record's time may be moved: a clock that was once far ahead must not misdate all later records.
MAX_SHIFT_SECONDS = 180
_PROPERTY_NAME = "export-cutoff"
_ADVISORY_LOCK_ID = 0x63757473
_POSITION_PREFIX = "export-position:"
_MIN_STEP_SECONDS = 0.002
_IS_POSITION_PROPERTY = WorkspaceProperty.name.startswith(_POSITION_PREFIX)
_POSITION_RECORD_ID = func.substr(WorkspaceProperty.name, len(_POSITION_PREFIX) + 1)
_POSITION = case((_IS_POSITION_PROPERTY, cast(WorkspaceProperty.value, Double)))  # other properties are not numeric


def advance_cutoff(workspace: ConsentWorkspace, minimum: float = 0) -> float:
    """Waits for the records that are being stored, and returns the new cutoff, which is at least `minimum`."""
    with workspace.begin_write() as session:
        _acquire_advisory_lock(session.connection(), "pg_advisory_xact_lock")
        previous, now = lock_cutoff(session.connection()), clock.now()
        # After the clock was set back, records that are dated beyond `previous` would otherwise wait for their date.
        newest = session.scalar(select(func.max(ConsentRecord.at))) if previous > now + MAX_SHIFT_SECONDS else None
        cutoff = max(max(previous, newest or 0) + _MIN_STEP_SECONDS, now, minimum)
        session.merge(WorkspaceProperty(name=_PROPERTY_NAME, value=repr(cutoff)))
    return cutoff


def lock_cutoff(connection: Connection) -> float:
    """Return the cutoff, which cannot advance until this write transaction ends."""
    _acquire_advisory_lock(connection, "pg_advisory_xact_lock_shared")
    return float(
        connection.scalar(select(WorkspaceProperty.value).where(WorkspaceProperty.name == _PROPERTY_NAME)) or 0
    )


def clamp_timestamp(cutoff: float, timestamp: float) -> float:
    return cutoff if 0 < cutoff - timestamp <= MAX_SHIFT_SECONDS else timestamp


def assign_positions(connection: Connection, cutoff: float, record_ids: Collection[str]) -> None:
    """Positions `record_ids` strictly between `cutoff` and its successor, so that rounding cannot cross either."""
    if record_ids:
        position = repr(cutoff + _MIN_STEP_SECONDS / 2)
        properties = [{"name": _POSITION_PREFIX + record_id, "value": position} for record_id in record_ids]
        statement = (
            (postgresql if connection.dialect.name == "postgresql" else sqlite)
            .insert(WorkspaceProperty)
            .values(properties)
        )
        # A record that is sent again after its deletion may still have a position.
        connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_={"value": position}))


def build_position_range(session: Session, since: float, until: float) -> tuple[float, ColumnElement[bool]]:
    """A lower bound for the timestamps of the records positioned in [`since`, `until`), and their SQL condition."""
    timestamp = select(ConsentRecord.at).where(ConsentRecord.id == _POSITION_RECORD_ID).scalar_subquery()
    earliest = session.scalar(select(func.min(timestamp)).select_from(WorkspaceProperty).where(_IS_POSITION_PROPERTY))
    explicit_position = (
        select(_POSITION)
        .where(WorkspaceProperty.name == literal(_POSITION_PREFIX) + ConsentRecord.id)
        .scalar_subquery()
    )
    position = func.coalesce(explicit_position, ConsentRecord.at)
    # One second of margin, because PostgreSQL may round `earliest`.
    return since if earliest is None else min(since, earliest - 1), (position >= since) & (position < until)


def delete_unused_positions(session: Session) -> None:
    is_pending = exists().where(Schedule.kind == "export", Schedule.exported_until <= _POSITION)
    has_record = exists().where(ConsentRecord.id == _POSITION_RECORD_ID)
    session.connection().execute(delete(WorkspaceProperty).where(_IS_POSITION_PROPERTY, ~(is_pending & has_record)))


def _acquire_advisory_lock(connection: Connection, function: str) -> None:
    if connection.dialect.name == "postgresql":  # SQLite serializes writers
        connection.exec_driver_sql(f"SELECT {function}({_ADVISORY_LOCK_ID})")
