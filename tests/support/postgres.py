"""A real PostgreSQL server on a free loopback port, in a temporary directory.

Import both fixtures, `postgres` and `postgres_url`, into a conftest.py or a test module.
"""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pg8000.native
import pytest

from tests.support.web import find_free_port

USER = "doorlatch"


def find_binaries():
    """Debian keeps the server's programs off PATH."""
    debian_paths = Path("/usr/lib/postgresql").glob("*/bin/initdb") if os.name == "posix" else ()  # Wine sees them too
    initdb_path = shutil.which("initdb") or max(debian_paths, default=None)
    return Path(initdb_path).resolve().parent if initdb_path else None


class PostgresServer:
    """Connects to a running PostgreSQL server."""

    def __init__(self, port):
        self.port = port
        self.reused_url = None

    def connect(self, database="postgres"):
        return pg8000.native.Connection(USER, host="127.0.0.1", port=self.port, database=database)

    def create_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.run(f"CREATE DATABASE {name}")
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{name}"


@contextmanager
def run_postgres(durable=False, certificate=None):
    """Only a benchmark needs `durable`: without it, commits outlive a killed client but not a power cut.

    `certificate`, with its key and as PEM, turns TLS on.
    """
    binaries, port = find_binaries(), find_free_port()
    # PostgreSQL refuses to run as root, and the postgres user cannot enter pytest's directories.
    owner = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="doorlatch-postgres-") as directory:
        if owner:
            shutil.chown(directory, owner)

        def run(program, *arguments):
            command = [binaries / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=owner, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", USER, "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        with open(f"{directory}/data/postgresql.conf", "a") as settings:
            settings.write(f"port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
            settings.write(f"fsync = {'on' if durable else 'off'}\n")
            if certificate:
                pem = Path(directory, "data", "server.pem")
                pem.touch(mode=0o600)
                pem.write_bytes(certificate)
                if owner:
                    shutil.chown(pem, owner)
                settings.write("ssl = on\nssl_cert_file = 'server.pem'\nssl_key_file = 'server.pem'\n")
        run("pg_ctl", "-l", f"{directory}/log", "--wait", "start")
        try:
            yield PostgresServer(port)
        finally:
            run("pg_ctl", "-m", "immediate", "--wait", "stop")


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        pytest.skip("PostgreSQL is not installed")
    with run_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database. Emptying one is several times quicker than making and later deleting another."""
    postgres.reused_url = postgres.reused_url or postgres.create_database()
    name = postgres.reused_url.rpartition("/")[2]
    with postgres.connect(name) as connection:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
        connection.run(f"SELECT pg_terminate_backend(pid) {others}; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres.reused_url
