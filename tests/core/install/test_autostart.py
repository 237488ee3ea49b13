import configparser
import plistlib
import sys

import pytest

from doorlatch_core.base import directories
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.install import autostart, locations


@pytest.mark.skipif(sys.platform == "win32", reason="the Run key is the real user's, whatever the home directory")
@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_it_is_switched_on_and_off(system, home, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    [path] = autostart.list_autostart_paths()
    assert path.is_relative_to(home)
    for enabled in (False, True, True, False):
        autostart.set_enabled(enabled)
        assert autostart.is_enabled() == path.exists() == enabled


@pytest.mark.skipif(sys.platform != "linux", reason="autostart entries are Linux's")
def test_an_entry_disabled_by_the_desktop_is_respected():
    autostart.set_enabled(True)
    with autostart.list_autostart_paths()[0].open("a") as file:
        file.write("X-GNOME-Autostart-enabled=false\n")
    assert not autostart.is_enabled()


def test_the_launch_agent_runs_the_background_command():
    agent = plistlib.loads(autostart.build_launch_agent())
    assert (agent["ProgramArguments"], agent["RunAtLoad"]) == (locations.build_command("background"), True)
    assert agent["EnvironmentVariables"] == {"DOORLATCH_HOME": directories.get_home_directory()}


def test_the_desktop_entry_quotes_its_command(monkeypatch):
    monkeypatch.delenv("DOORLATCH_HOME")
    monkeypatch.setattr(sys, "executable", '/My "Apps"/100%/$x/python')
    entry = configparser.ConfigParser(interpolation=None)
    entry.read_string(autostart.build_desktop_entry().decode())
    assert (
        entry["Desktop Entry"]["Exec"]
        == r'"/My \\"Apps\\"/100%%/\\$x/python" "-P" "-m" "doorlatch_desktop" "background"'
    )


@pytest.fixture(params=["linux", "darwin"])
def item_path(request, monkeypatch):
    """A login item that was written by an installation in another directory."""
    if sys.platform == "win32":
        pytest.skip("the Run key is the real user's, whatever the home directory")
    monkeypatch.setattr(sys, "platform", request.param)
    with monkeypatch.context() as previous:
        previous.setattr(sys, "frozen", True, raising=False)
        previous.setattr(sys, "executable", '/Old "Apps"/100%/$x\\y/doorlatch')
        autostart.set_enabled(True)
    return autostart.list_autostart_paths()[0]


def add_setting(path, desktop_line, **agent_keys):
    if path.suffix == ".plist":
        path.write_bytes(plistlib.dumps(plistlib.loads(path.read_bytes()) | agent_keys))
    else:
        path.write_bytes(path.read_bytes() + desktop_line)


def test_repair_follows_a_moved_installation_and_keeps_other_settings(item_path):
    add_setting(item_path, b"X-GNOME-Autostart-Delay=5\n", Nice=5)
    autostart.repair_login_item()
    repaired = item_path.read_bytes()
    autostart.set_enabled(True)
    add_setting(item_path, b"X-GNOME-Autostart-Delay=5\n", Nice=5)
    assert repaired == item_path.read_bytes()
    inode = item_path.stat().st_ino
    autostart.repair_login_item()
    assert item_path.stat().st_ino == inode


def test_repair_does_not_create_an_item(item_path):
    item_path.unlink()
    autostart.repair_login_item()
    assert not item_path.exists()


@pytest.mark.parametrize("case", ["disabled", "other home", "default home", "custom command", "disk image"])
def test_repair_changes_nothing_else(item_path, case, home, monkeypatch):
    match case:
        case "disabled":
            add_setting(item_path, b"Hidden=true\n", Disabled=True)
        case "other home":
            monkeypatch.setenv("DOORLATCH_HOME", str(home / "demo"))
        case "default home":
            monkeypatch.delenv("DOORLATCH_HOME")
        case "custom command":
            item_path.write_bytes(item_path.read_bytes().replace(b"y/doorlatch", b"y/my-wrapper"))
        case "disk image":
            monkeypatch.setattr(sys, "executable", "/Volumes/Doorlatch/doorlatch")
    content = item_path.read_bytes()
    autostart.repair_login_item()
    assert item_path.read_bytes() == content


@pytest.mark.parametrize("item_path", ["linux"], indirect=True)
def test_repair_reads_an_entry_that_the_desktop_has_rewritten(item_path, monkeypatch):
    monkeypatch.delenv("DOORLATCH_HOME")
    monkeypatch.setattr(sys, "executable", "/new/python")
    item_path.write_bytes(b"[Desktop Entry]\r\nExec = env A=1 /old/doorlatch background\r\nName=D\r\n")
    autostart.repair_login_item()
    command = b'"env" "A=1" "/new/python" "-P" "-m" "doorlatch_desktop" "background"'
    assert item_path.read_bytes() == b"[Desktop Entry]\r\nExec = " + command + b"\r\nName=D\r\n"


@pytest.mark.parametrize("item_path", ["darwin"], indirect=True)
def test_a_damaged_launch_agent_is_reported(item_path):
    item_path.write_bytes(item_path.read_bytes()[:200])
    with pytest.raises(DoorlatchError, match="could not update its login item"):
        autostart.repair_login_item()
