"""Opens the database, migrates it, and provides transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

from doorlatch_consent.operator_settings import OperatorSettings, get_database_path, get_workspace_directory
from doorlatch_consent.store import vault
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.files import make_private_directory
from doorlatch_resources import RESOURCES

SCHEMA_REVISION = "0001"  # the newest migration
_WRITE_LOCK = 0x646F6F72
_URL_OPTIONS = {"sslmode", "sslrootcert", "application_name", "unix_sock"}


class StoreUnavailableError(DoorlatchError):
    """The workspace's database cannot be reached, or failed a statement."""


class ConsentWorkspace:
    """An open consent database, with its operator settings and state directory."""

    def __init__(self, settings: OperatorSettings) -> None:
        self.settings = settings
        self.directory = make_private_directory(get_workspace_directory())
        self.engine = _create_engine(settings.database_url)
        self.worker_wakeup = threading.Event()  # wakes this process's worker before its next poll
        try:
            self._migrate_schema()
            with self.begin_read() as session:
                vault.migrate_key_file(session)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def connect(self, *, writes: bool = False) -> Iterator[Connection]:
        """A transaction that is rolled back unless the caller commits."""
        try:
            with self._acquire_connection() as connection:
                if connection.dialect.name == "sqlite":
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                else:
                    connection.begin()
                yield connection
        except DBAPIError as error:
            raise _build_unavailable_error(error.orig) from error

    def _acquire_connection(self) -> Connection:
        try:
            return self.engine.connect()
        except OSError as error:  # the driver does not wrap a failure of TLS
            raise _build_unavailable_error(error) from error
        except PoolTimeoutError as error:
            raise _build_unavailable_error("every connection is busy") from error

    @contextmanager
    def begin_read(self) -> Iterator[Session]:
        with self.connect() as connection, Session(connection) as session:
            yield session

    @contextmanager
    def begin_write(self, *, commit: bool = True) -> Iterator[Session]:
        """Write transactions are serialized across processes, on either database.

        If `commit` is false, this rolls back.
        """
        with self.connect(writes=True) as connection, Session(connection) as session:
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            yield session
            session.flush()
            if commit:
                connection.commit()
                if session.info.get("queued"):
                    self.worker_wakeup.set()

    def _migrate_schema(self) -> None:
        # Of two that switch a new SQLite file to WAL at once, one fails without waiting.
        with FileLock(self.directory / "opening.lock"), self.connect() as connection:
            revision = _read_schema_revision(connection)
        if revision == SCHEMA_REVISION:
            return
        if revision and revision > SCHEMA_REVISION:
            raise DoorlatchError("A newer Doorlatch made this consent workspace. Update Doorlatch to open it.")
        from alembic import command, config

        with self.begin_write() as session:
            setup = config.Config(attributes={"connection": session.connection()})
            setup.set_main_option("script_location", str(RESOURCES / "consent" / "migrations").replace("%", "%%"))
            command.upgrade(setup, SCHEMA_REVISION)


def _build_unavailable_error(cause: object) -> StoreUnavailableError:
    return StoreUnavailableError(
        f"The consent workspace's database failed ({cause}). "
        "Check that it is running, that its URL is right and that its disk has room, then try again."
    )


def _read_schema_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _create_engine(database_url: str | None) -> Engine:
    error_message = "The database URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    if database_url is None and not get_database_path().exists():
        get_database_path().touch(mode=0o600)
    try:
        url = make_url(database_url) if database_url else URL.create("sqlite", database=str(get_database_path()))
    except ArgumentError, ValueError:
        raise SettingsError(error_message) from None
    # Errors are shown to agents, and a statement's values can be a webhook's secret or a visitor's record.
    options: dict[str, Any] = {"hide_parameters": True, "max_overflow": 40, "json_deserializer": msgspec.json.decode}
    if url.get_backend_name() in ("postgresql", "postgres"):
        if unknown := sorted(url.query.keys() - _URL_OPTIONS):
            raise SettingsError(f"The database URL has {', '.join(unknown)}, which the driver lacks. Take that out.")
        return create_engine(
            url.set(drivername="postgresql+pg8000").difference_update_query(["sslmode", "sslrootcert"]),
            pool_pre_ping=True,
            connect_args={"ssl_context": _build_ssl_argument(url), "timeout": 120},
            **options,
        )
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SettingsError(error_message)
    engine = create_engine(url, connect_args={"isolation_level": None, "timeout": 30}, **options)
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _build_ssl_argument(url: URL) -> Any:
    """Convert libpq's `sslmode`, which hosted databases put in their URLs, to pg8000's `ssl_context`."""
    mode = str(url.query.get("sslmode", "prefer"))
    if mode in ("verify-ca", "verify-full"):
        import ssl

        authority = url.query.get("sslrootcert", "system")
        try:
            context = ssl.create_default_context(cafile=None if authority == "system" else str(authority))
        except OSError as error:
            raise SettingsError(f"The database URL's sslrootcert cannot be read ({error}). Correct it.") from error
        # libpq is not strict, and the certificates from OpenSSL's stock commands lack what strictness asks for.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.check_hostname = mode == "verify-full"
        return context
    unverified = {"disable": False, "allow": None, "prefer": None, "require": True}
    if mode not in unverified:
        raise SettingsError(f"The database URL has an unknown sslmode, {mode}. Use verify-full, require or disable.")
    return unverified[mode]


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # FULL makes a commit outlive a power cut; secure_delete makes expired records really go.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
