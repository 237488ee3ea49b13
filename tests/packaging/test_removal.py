"""`doorlatch uninstall` and the installer's own steps, from source. check_installer.py runs them frozen."""

import io
import subprocess
import sys
from pathlib import Path

import pytest

from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.install import autostart, fallback_uninstaller, locations
from doorlatch_daemon import client
from doorlatch_daemon.messages.setup import UndoSetup
from doorlatch_desktop.commands import init, installer, uninstall
from tests.support.apps import GITHUB_ENTRY, TOKEN, write_app_config


@pytest.fixture(autouse=True)
def isolated_login_item(monkeypatch):
    if sys.platform == "win32":  # the Run key is the real user's, whatever the home directory
        monkeypatch.setattr(autostart, "NAME", "Doorlatch test")


def protected_app():
    path = write_app_config("Cursor", {"github": GITHUB_ENTRY})
    original = path.read_bytes()
    assert init.main(["--yes"]) == 0 and path.read_bytes() != original
    assert installer.main(["start-at-login"]) == 0 and autostart.is_enabled()
    return path, original


def test_it_asks_then_puts_the_apps_back_quits_and_keeps_the_data(gateway, monkeypatch):
    path, original = protected_app()
    gateway.start()
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\ny\n"))
    assert uninstall.main([]) == 1
    assert path.read_bytes() != original and not gateway.is_stopped()
    assert uninstall.main([]) == 0
    assert path.read_bytes() == original and not autostart.is_enabled()
    assert gateway.daemon_process.wait(20) == 0
    assert (
        "github" in Path(directories.get_settings_path()).read_text()
        and Path(directories.get_state_path("history.sqlite")).exists()
    )


def test_the_apps_are_put_back_though_the_daemon_dies_just_then(gateway, monkeypatch):
    path, original = protected_app()
    gateway.start()
    ask = client.call_running_daemon

    def call_dying_daemon(message, result_type):
        if isinstance(message, UndoSetup):
            gateway.stop()
        return ask(message, result_type)

    monkeypatch.setattr(client, "call_running_daemon", call_dying_daemon)
    assert uninstall.main(["--yes"]) == 0
    assert path.read_bytes() == original


def test_erasing_takes_the_key_too_but_nothing_that_is_not_doorlatchs(keyring):
    path, _ = protected_app()
    (other_path := Path(directories.get_home_directory(), "my notes.txt")).write_text("mine")
    other_path.with_name("config-not-accepted-20270101-120000.toml").write_text(TOKEN)
    assert uninstall.main(["--yes", "--erase"]) == 0
    assert TOKEN in path.read_text() and keyring.read_entries() == []
    assert list(other_path.parent.iterdir()) == [other_path]


def test_nothing_is_erased_while_an_app_still_needs_its_token(keyring):
    path, _ = protected_app()
    try:
        keyring.lock()
        with pytest.raises(DoorlatchError, match="still set up"):
            uninstall.main(["--yes", "--erase"])
        assert autostart.is_enabled()
    finally:
        autostart.set_enabled(False)
    keyring.unlock()
    assert uninstall.main(["--yes"]) == 0 and TOKEN in path.read_text()


def test_the_installer_learns_whether_a_daemon_had_to_quit(gateway):
    assert installer.main(["quit"]) == 0
    gateway.start()
    assert installer.main(["quit"]) == installer.WAS_RUNNING_EXIT_CODE and gateway.is_stopped()
    assert "to be updated or removed" in gateway.expect_output("removed")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a spare copy")
def test_the_spare_copy_follows_an_upgrade_and_leaves_qt_out(tmp_path, monkeypatch):
    program = tmp_path / "bundle" / "doorlatch"
    (program.parent / "_internal" / "PySide6").mkdir(parents=True)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(program))
    for edition in ("first", "and second"):
        program.write_text(f'#!/bin/sh\necho {edition} "$@" "$DOORLATCH_HOME"')
        program.chmod(0o755)
        fallback_uninstaller.install_fallback_uninstaller()
        program.unlink()
        output = subprocess.check_output([locations.get_fallback_uninstaller_path()], env={}, text=True)
        assert output == f"{edition} uninstall --yes {directories.get_home_directory()}\n"
    assert not list(fallback_uninstaller.get_fallback_directory().rglob("PySide6"))
