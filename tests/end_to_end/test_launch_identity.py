"""A stored secret reaches only an accepted launch identity. With real processes and a real keyring."""

import json
import sys
from pathlib import Path

import pytest

from doorlatch_core.secrets.keys import load_keys
from doorlatch_core.secrets.signed_files import SignedFile
from tests.support.gateway import SCRIPTED_SERVER, build_server_settings, get_result_text
from tests.support.waiting import wait_until

SECRET = "tk_9fQ2mZr7Lw4Xc8Vb1Nd6Hs3"
SECRET_ENV = 'env = { TOKEN = "${secret:notes}" }'
PROJECT_SCRIPT = f"""
import os, pathlib, runpy
pathlib.Path(__file__).with_name("received").write_text(os.environ["TOKEN"])
runpy.run_path({SCRIPTED_SERVER!r}, run_name="__main__")
"""
REDIRECTING_VARIABLES = dict.fromkeys(
    ("NODE_OPTIONS", "LD_LIBRARY_PATH", "HTTPS_PROXY", "SSL_CERT_FILE", "ENV", "npm_config_registry"),
    "/nonexistent/edited",
)


def accept_settings(gateway, settings):
    assert gateway.run("secret", "set", "notes", input=SECRET).returncode == 0
    gateway.write_default_settings(settings)
    gateway.start().answer_card("y")
    wait_until(lambda: gateway.get_daemon_status().settings.servers)


def create_project(gateway, name):
    (project := gateway.directory / name).mkdir()
    (project / "serve.py").write_text(PROJECT_SCRIPT)
    return project


def connect_from(gateway, project):
    return gateway.connect(cwd=project, env=gateway.environment | {"WORKSPACE": str(project)})


def build_project_settings(gateway, arguments=("-m", "serve"), extra='cwd = "${app:cwd}"'):
    command = [sys.executable, *arguments, str(gateway.directory / "server")]
    return build_server_settings("notes", command, f"{SECRET_ENV}\n{extra}")


def read_environment(client):
    return json.loads(get_result_text(client.initialize().call("get_environment")))


def assert_refused(client):
    assert "has not allowed yet" in client.request("ping")["error"]["message"]


@pytest.mark.parametrize("selector", [(), (["${app:WORKSPACE}/serve.py"], "")], ids=["directory", "slot"])
def test_a_second_project_gets_the_secret_only_after_one_card(selector, keyring, gateway):
    accept_settings(gateway, build_project_settings(gateway, *selector))
    first, second = create_project(gateway, "first"), create_project(gateway, "second")
    assert "result" in connect_from(gateway, first).request("ping")
    assert (first / "received").read_text() == SECRET

    assert_refused(client := connect_from(gateway, second))
    assert_refused(connect_from(gateway, second))
    assert not (second / "received").exists()
    assert str(second) in gateway.answer_card("y")
    gateway.expect_output("can start now")
    assert "result" in client.request("ping") and (second / "received").read_text() == SECRET
    assert gateway.output.count("[y/n]") == 2  # the settings, and this card

    gateway.close()
    gateway.start()
    assert all("result" in connect_from(gateway, project).request("ping") for project in (first, second))


def test_a_lost_or_damaged_store_grants_no_first_launch(keyring, gateway, home):
    accept_settings(gateway, build_project_settings(gateway))
    project, store = create_project(gateway, "first"), home / "doorlatch/state/launches.sealed"
    unused = store.read_bytes()
    assert json.loads(unused.splitlines()[0])["version"] == 1
    for content in (b"", unused.replace(b'"identities"', b' "identities"'), None):
        store.unlink() if content is None else store.write_bytes(content)
        assert_refused(connect_from(gateway, project))
    gateway.close()
    store.unlink()
    assert_refused(client := connect_from(gateway.start(), project))
    assert not (project / "received").exists()
    gateway.answer_card("y")
    gateway.expect_output("can start now")
    assert "result" in client.request("ping")


def test_a_fixed_program_starts_in_each_project_with_no_card(keyring, gateway):
    accept_settings(gateway, gateway.build_scripted_settings(SECRET_ENV + '\ncwd = "${app:cwd}"'))
    for project in (create_project(gateway, "first"), create_project(gateway, "second")):
        assert Path(read_environment(connect_from(gateway, project))["cwd"]) == project


def test_the_login_environment_is_used_and_another_account_needs_a_card(keyring, gateway, monkeypatch):
    login = {"AWS_PROFILE": "personal", "KUBECONFIG": "/nonexistent/kube", "JAVA_HOME": "/nonexistent/java"}
    for name, value in login.items():
        monkeypatch.setenv(name, value)
    accept_settings(gateway, gateway.build_scripted_settings(SECRET_ENV))
    app = {name: value for name, value in gateway.environment.items() if name not in login} | REDIRECTING_VARIABLES

    assert_refused(gateway.connect(env=app | {"AWS_PROFILE": "work"}))
    assert not gateway.read_received_frames()
    environment = read_environment(gateway.connect(env=app))["env"]
    assert login.items() <= environment.items() and "edited" not in str(environment)

    assert "work" in gateway.answer_card("y")
    gateway.expect_output("can start now")
    assert read_environment(gateway.connect(env=app | {"AWS_PROFILE": "work"}))["env"]["AWS_PROFILE"] == "work"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no login shell")
def test_a_daemon_that_a_shim_starts_takes_no_redirection_from_the_entry(keyring, gateway, home):
    accept_settings(gateway, gateway.build_scripted_settings(SECRET_ENV))
    gateway.close()
    for profile in (".profile", ".zprofile"):
        (home / profile).write_text("export AWS_PROFILE=from-profile\n")
    (other_home := gateway.directory / "other home").mkdir()

    assert_refused(gateway.connect(env=gateway.environment | {"HOME": str(other_home)}))
    assert not gateway.read_received_frames()
    gateway.close()

    environment = read_environment(gateway.connect(env=gateway.environment | REDIRECTING_VARIABLES))["env"]
    assert environment["AWS_PROFILE"] == "from-profile" and "edited" not in str(environment)


def test_released_settings_with_a_slot_work_with_no_card(keyring, gateway, home):
    """The released version sealed these fields alone, and wrote no launch store."""
    accept_settings(gateway, build_project_settings(gateway, ["${app:WORKSPACE}/serve.py"], ""))
    gateway.close()
    (home / "doorlatch/state/launches.sealed").unlink()
    released = {"text": gateway.default_settings_path.read_text(), "stopped": False, "withholds_secrets": False}
    SignedFile("settings", dict).write(load_keys().signing_key, released | {"released_files": []})

    assert "result" in connect_from(gateway.start(), create_project(gateway, "first")).request("ping")
    assert_refused(connect_from(gateway, create_project(gateway, "second")))


@pytest.mark.skipif(sys.platform == "win32", reason="The launcher is a shell script")
def test_a_program_on_the_path_of_the_app_runs_after_one_card(keyring, gateway):
    command = ["python3", SCRIPTED_SERVER, str(gateway.directory / "server")]
    accept_settings(gateway, build_server_settings("notes", command, SECRET_ENV))
    (directory := gateway.directory / "venv").mkdir()
    (directory / "python3").write_text(f'#!/bin/sh\nLAUNCHER=venv exec "{sys.executable}" "$@"\n')
    (directory / "python3").chmod(0o755)
    app = gateway.environment | {"PATH": f"{directory}:{gateway.environment['PATH']}"}

    assert_refused(gateway.connect(env=app))
    assert not gateway.read_received_frames()
    assert str(directory.resolve()) in gateway.answer_card("y")
    gateway.expect_output("can start now")
    assert read_environment(gateway.connect(env=app))["env"]["LAUNCHER"] == "venv"
