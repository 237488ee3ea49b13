import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from doorlatch_consent.operator_settings import OperatorSettings, get_database_path, load_settings
from doorlatch_consent.store.models import ConsentModel
from doorlatch_consent.store.workspace import ConsentWorkspace, StoreUnavailableError
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from tests.support.consent_workspace import only_sqlite
from tests.support.postgres import USER, find_binaries, run_postgres
from tests.support.tls import create_private_authority


def test_the_migrations_make_exactly_the_models(workspace):
    with workspace.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), ConsentModel.metadata) == []


def test_a_newer_format_is_refused(workspace):
    with workspace.connect(writes=True) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        connection.commit()
    with pytest.raises(DoorlatchError, match="newer Doorlatch"):
        ConsentWorkspace(workspace.settings)


def test_several_can_make_the_workspace_at_once(database):
    with ThreadPoolExecutor(4) as pool:
        opened = list(pool.map(ConsentWorkspace, [load_settings()] * 4))
    for workspace in opened:
        with workspace.connect() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM alembic_version").scalar() == 1
        workspace.close()


def test_writers_take_turns(agent):
    agent.add_site()

    def publish(number):
        agent("add_service", name=f"Service {number}", category="analytics", confirm=True)
        return agent.publish()["version"]["number"]

    with ThreadPoolExecutor(4) as pool:
        numbers = set(pool.map(publish, range(8)))
    assert numbers == set(range(1, agent("list_versions")["total"] + 1))
    assert agent("get_banner")["same_as_production"]


@only_sqlite
@pytest.mark.skipif(sys.platform == "win32", reason="no file modes")
def test_the_database_is_private(workspace):
    assert get_database_path().stat().st_mode & 0o077 == 0


def test_with_no_workspace_sqlalchemy_is_not_imported():
    script = (
        "import sys; from doorlatch_consent import api as d;"
        "assert (d.run_due_jobs(), d.list_sites(), d.read_audit_log(), d.list_tokens()) == (None, [], [], []);"
        "assert 'sqlalchemy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not get_database_path().parent.exists()


def test_settings_as_people_save_them(tmp_path, monkeypatch):
    file = tmp_path / "settings.toml"
    monkeypatch.setenv("DOORLATCH_CONSENT_SETTINGS", str(file))
    file.write_bytes(b"\xef\xbb\xbf# Ours\r\n[limits]\r\nsites = 3\r\n")
    assert load_settings().limits.sites == 3
    file.write_text("[limits]\nsite = 3")
    with pytest.raises(SettingsError, match="unknown field `site`"):
        load_settings()


def test_a_bad_database_url_does_not_show_its_password():
    with pytest.raises(SettingsError) as raised:
        ConsentWorkspace(OperatorSettings(database_url="mysql://me:hunter2@localhost/db"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [("channel_binding=require", "channel_binding"), ("sslmode=verify-full&sslrootcert=absent.pem", "sslrootcert")],
)
def test_a_database_option_that_cannot_work_is_named(options, cause):
    with pytest.raises(SettingsError, match=cause):
        ConsentWorkspace(OperatorSettings(database_url=f"postgresql://me@localhost/db?{options}"))


@pytest.mark.skipif(not find_binaries(), reason="PostgreSQL is not installed")
def test_a_private_authority_is_trusted_as_libpq_trusts_it(tmp_path):
    def connect(host, authority, mode="verify-full"):
        url = f"postgresql://{USER}@{host}:{server.port}/postgres?sslmode={mode}&sslrootcert={tmp_path / authority}"
        ConsentWorkspace(OperatorSettings(database_url=url)).close()

    create_private_authority(tmp_path / "other.pem", "localhost")
    with run_postgres(certificate=create_private_authority(tmp_path / "ours.pem", "localhost")) as server:
        connect("localhost", "ours.pem")
        connect("127.0.0.1", "ours.pem", "verify-ca")
        with pytest.raises(StoreUnavailableError, match="mismatch"):
            connect("127.0.0.1", "ours.pem")
        for mode in ("verify-full", "verify-ca"):
            with pytest.raises(StoreUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
                connect("localhost", "other.pem", mode)
