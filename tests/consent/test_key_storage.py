"""The workspace's key, in a real keyring."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from doorlatch_consent import api
from doorlatch_consent.constants import DAY
from doorlatch_consent.store import key_storage, vault
from doorlatch_consent.store.key_storage import (
    KEY_VARIABLE,
    ConsentKeyringLockedError,
    KeyUnavailableError,
    get_key_path,
)
from doorlatch_consent.worker.job_worker import JobWorker
from doorlatch_core.secrets.keys import SESSION_BUS, load_keys
from tests.support.consent_workspace import DOORLATCH, only_sqlite
from tests.support.gateway import RawClient, get_result_text, is_error
from tests.support.released_formats import FIXTURES, install_fixture

PASSWORD_VARIABLE = "DOORLATCH_CONSENT_SMTP_PASSWORD"
RELEASED_KEY = (FIXTURES / "consent/doorlatch/state/consent/secrets.key").read_bytes()
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs the session bus")
# Opens the workspace, and exits without any clean-up just after the named function returns.
KILLED_MIGRATION = """
import os, sys
from keyring.backends.SecretService import Keyring
from doorlatch_consent import api
from doorlatch_consent.store import key_storage
owner = Keyring if hasattr(Keyring, sys.argv[1]) else key_storage
original = getattr(owner, sys.argv[1])
setattr(owner, sys.argv[1], lambda *arguments: (original(*arguments), os._exit(9)))
api.list_tokens()
"""


@pytest.fixture
def released(keyring):
    return install_fixture("consent")


def read_password():
    with api.open_workspace() as workspace, workspace.begin_read() as session:
        return vault.get_password(session, PASSWORD_VARIABLE)


def store_password(password):
    api.store_password(PASSWORD_VARIABLE, password, via="a test")


def find_files_containing(directory, content):
    return [path for path in directory.rglob("*") if path.is_file() and content in path.read_bytes()]


@only_sqlite
def test_a_copy_of_the_directory_alone_yields_no_password(keyring, workspace, home, monkeypatch):
    (workspace.directory / "settings.toml").write_text('smtp = { host = "localhost", sender = "a@shop.example" }')
    subprocess.run([*DOORLATCH, "consent", "secret", "set", PASSWORD_VARIABLE], input=b"sesame", check=True)
    assert read_password() == "sesame"
    assert not get_key_path().exists()
    if sys.platform == "linux":
        (key,) = keyring.read_entries()
        assert find_files_containing(home / "doorlatch", key) == []
    monkeypatch.setenv("DOORLATCH_HOME", str(shutil.copytree(home / "doorlatch", home / "copy")))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    with pytest.raises(KeyUnavailableError):
        read_password()


@linux_only
@pytest.mark.parametrize("last_step", ["set_password", "get_password", "save_file", "sync_directory"])
def test_a_kill_during_the_migration_loses_nothing(released, keyring, home, last_step):
    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION, last_step]).returncode == 9
    assert read_password() == released["mail_password"]
    assert keyring.read_entries() == [RELEASED_KEY]
    assert find_files_containing(home / "doorlatch", RELEASED_KEY) == []


@linux_only
def test_a_locked_keyring_delays_the_migration_and_then_refuses_without_loss(released, keyring):
    keyring.lock()
    assert read_password() == released["mail_password"] and get_key_path().exists()
    keyring.unlock()
    assert read_password() == released["mail_password"] and not get_key_path().exists()
    keyring.lock()
    for operation in (read_password, lambda: store_password("newer")):
        with pytest.raises(ConsentKeyringLockedError, match="Unlock the keyring"):
            operation()
    with subprocess.Popen([*DOORLATCH, "consent", "serve", "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            assert b"is serving" in server.stdout.readline()
        finally:
            server.terminate()
    keyring.unlock()
    assert read_password() == released["mail_password"]


@linux_only
@only_sqlite
@pytest.mark.parametrize("state", ["locked", "unreachable"])
def test_no_key_file_is_created_while_the_keyring_is_unavailable(keyring, workspace, state, monkeypatch):
    load_keys()
    keyring.lock() if state == "locked" else monkeypatch.delenv(SESSION_BUS)
    with pytest.raises(ConsentKeyringLockedError), workspace.begin_write() as session:
        vault.encrypt_secret(session, "sesame")
    assert not get_key_path().exists()


@linux_only
def test_a_lost_entry_is_replaced_from_a_backup_of_the_key(released, keyring, monkeypatch):
    read_password()
    keyring.delete_entries()
    with pytest.raises(KeyUnavailableError, match="neither the keyring nor") as raised:
        store_password("newer")
    assert "erase" not in str(raised.value)
    with monkeypatch.context() as service:
        service.setenv(KEY_VARIABLE, RELEASED_KEY.decode())
        service.delenv(SESSION_BUS)
        assert read_password() == released["mail_password"]
    get_key_path().write_bytes(b"\xef\xbb\xbf" + RELEASED_KEY + b"\r\n")
    assert read_password() == released["mail_password"]
    assert keyring.read_entries() == [RELEASED_KEY] and not get_key_path().exists()


@linux_only
@pytest.mark.parametrize("content", [b"", b"another key " * 4])
def test_a_stray_key_file_neither_replaces_nor_hides_the_entry(released, keyring, content):
    read_password()
    get_key_path().write_bytes(content)
    assert read_password() == released["mail_password"]
    assert (keyring.read_entries(), get_key_path().read_bytes()) == ([RELEASED_KEY], content)


@linux_only
def test_a_linked_key_file_stays(released, keyring, home):
    get_key_path().symlink_to(get_key_path().rename(home / "mounted.key"))
    assert read_password() == released["mail_password"]
    assert get_key_path().exists() and keyring.read_entries() == []


@linux_only
def test_erasing_replaces_the_key_but_not_from_a_copy(released, keyring, home, monkeypatch):
    read_password()
    with monkeypatch.context() as copy:
        copy.setenv("DOORLATCH_HOME", str(shutil.copytree(home / "doorlatch", home / "copy")))
        api.erase_secrets(via="a test")
    assert read_password() == released["mail_password"]
    api.erase_secrets(via="a test")
    assert keyring.read_entries() == []
    store_password("newer")
    assert (
        read_password() == "newer" and len(keyring.read_entries()) == 1 and RELEASED_KEY not in keyring.read_entries()
    )


def test_a_keyring_that_never_answers_counts_as_locked(monkeypatch):
    monkeypatch.setattr(key_storage, "KEYRING_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(key_storage, "get_system_keyring", (answered := threading.Event()).wait)
    with pytest.raises(ConsentKeyringLockedError):
        key_storage.store_key("a key")
    answered.set()


@linux_only
@only_sqlite
@pytest.mark.parametrize("runner", ["same worker", "job"])
def test_a_delivery_outlasts_a_locked_keyring(keyring, agent, site, pass_time, runner):
    agent.workspace.settings.allow_private = ["127.0.0.1"]
    (agent.workspace.directory / "settings.toml").write_text('allow_private = ["127.0.0.1"]')
    agent.add_site(site.url)
    site.pages["/hook"] = "Thanks"
    agent.write("create_webhook", url=f"http://127.0.0.1:{site.port}/hook", events=["banner.published"])
    keyring.lock()
    agent.publish()
    worker = JobWorker(agent.workspace)
    for _ in range(15 if runner == "same worker" else 1):
        worker.run_until_idle()
        pass_time(DAY if runner == "same worker" else 0)
    (webhook,) = agent("list_webhooks")["webhooks"]
    assert webhook["waiting_deliveries"] == 1 and "Unlock the keyring" in webhook["last_result"]
    keyring.unlock()
    if runner == "job":
        with subprocess.Popen([*DOORLATCH, "job"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job_process:
            job_process.stdin.write(b'["run_due_jobs", []]\n')
            job_process.stdin.flush()
            assert json.loads(job_process.stdout.readline())[0] == "done"
    else:
        worker.run_until_idle()
    assert len(site.get_requests_for("/hook")) == 1


ROTATION = {"webhook": "Deploys", "rotate_secret": True, "confirm": True}


@linux_only
def test_a_server_with_a_reduced_environment_finds_the_keyring_through_its_app(released):
    read_password()
    names = ("HOME", "PATH", "DOORLATCH_HOME")
    variables = [*(f"{name}={os.environ[name]}" for name in names), f"DOORLATCH_CONSENT_TOKEN={released['token']}"]
    app = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    client = RawClient([*app, "env", "-i", *variables, *DOORLATCH, "consent", "mcp"])
    try:
        response = client.initialize().call("update_webhook", ROTATION)
    finally:
        client.close()
    assert not is_error(response), get_result_text(response)


@linux_only
def test_the_built_in_server_reaches_the_keyring_behind_the_gateway(released, gateway):
    read_password()
    settings = '[servers.consent]\nbuiltin = "consent"\npolicy = "allow"\n'
    gateway.write_default_settings(settings + 'env = { DOORLATCH_CONSENT_TOKEN = "${secret:consent}" }\n')
    assert gateway.run("secret", "set", "consent", input=released["token"]).returncode == 0
    gateway.start().answer_card("y")
    environment = {name: os.environ[name] for name in ("HOME", "PATH", "DOORLATCH_HOME")}
    response = gateway.connect("consent", env=environment).initialize().call("update_webhook", ROTATION)
    assert not is_error(response), get_result_text(response)


@linux_only
def test_uninstalling_with_erase_deletes_the_entry(released, keyring, gateway):
    read_password()
    assert keyring.read_entries() == [RELEASED_KEY]
    assert gateway.run("uninstall", "--yes", "--erase").returncode == 0
    assert keyring.read_entries() == []
