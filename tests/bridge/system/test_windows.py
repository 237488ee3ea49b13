"""What only Windows has: the pipe's owner, .cmd files and the Run key."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from doorlatch_bridge.system.addresses import BRIDGE_SOCKET, DAEMON_SOCKET, get_socket_path
from doorlatch_core.base import files
from doorlatch_core.install import autostart
from tests.support.gateway import SCRIPTED_SERVER, build_server_settings, get_result_text
from tests.support.waiting import wait_until
from tests.support.wine import IS_WINE

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="it needs Windows, or Wine")


@pytest.mark.parametrize("name", [BRIDGE_SOCKET, DAEMON_SOCKET])
def test_a_pipe_admits_only_its_owner_and_cannot_be_taken_over(gateway, name):
    import win32api
    import win32security as security

    from doorlatch_bridge.system.windows_pipes import PipeClient, create_pipe

    gateway.start()
    client = PipeClient(get_socket_path(name))
    rules = security.GetSecurityInfo(client._handle, security.SE_KERNEL_OBJECT, security.DACL_SECURITY_INFORMATION)
    client.close()
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    admitted = rules.GetSecurityDescriptorDacl()
    assert [admitted.GetAce(entry)[2] for entry in range(admitted.GetAceCount())] == [
        security.GetTokenInformation(token, security.TokenUser)[0]
    ]
    if not IS_WINE:  # Wine 8 ignores the flag
        with pytest.raises(PermissionError):
            create_pipe(get_socket_path(name), is_first=True)


def test_a_cmd_file_is_found_by_its_bare_name_and_gets_its_arguments(gateway, tmp_path):
    (directory := tmp_path / "my tools").mkdir()
    (directory / "launch.cmd").write_text(f'@"{sys.executable}" -I -S "{SCRIPTED_SERVER}" %*\n')
    expected = tmp_path / "a & b (c)"
    gateway.start(build_server_settings("notes", ["launch", str(expected)]))
    client = gateway.connect(env=os.environ | {"PATH": f"{directory};{os.environ['PATH']}"}).initialize()
    assert json.loads(get_result_text(client.call("get_environment")))["pid"] and (expected / "received").exists()


def test_a_daemon_that_a_shim_starts_has_the_users_environment_and_not_the_apps(keyring, gateway):
    gateway.run("secret", "set", "key", input="a-token-for-the-test")
    gateway.write_default_settings(gateway.build_scripted_settings('env.KEY = "${secret:key}"'))
    gateway.start().answer_card("y")
    wait_until(lambda: gateway.get_daemon_status().settings.servers)
    gateway.stop()
    edited = {"HTTPS_PROXY": "planted", "PATH": f"C:\\planted;{os.environ['PATH']}"}
    seen = get_result_text(gateway.connect(env=os.environ | edited).initialize().call("get_environment"))
    assert "planted" not in seen and "system32" in json.loads(seen)["env"]["PATH"].lower()


def test_the_run_key_is_switched_on_and_off_and_task_managers_switch_is_respected(monkeypatch):
    import winreg

    monkeypatch.setattr(autostart, "NAME", "Doorlatch test")  # the key is the real user's, whatever the home directory
    try:
        autostart.set_enabled(True)
        assert autostart.is_enabled() and b"pythonw.exe" in autostart._get_registry_value(autostart.RUN_KEY)
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, autostart.APPROVED_KEY) as key:
            winreg.SetValueEx(key, autostart.NAME, 0, winreg.REG_BINARY, b"\3" + bytes(11))
        assert not autostart.is_enabled()
        autostart.set_enabled(True)
        assert autostart.is_enabled()
    finally:
        autostart.set_enabled(False)
    assert not autostart.is_enabled()


def test_a_file_that_is_being_read_is_saved_once_it_is_let_go(tmp_path, monkeypatch):
    (file := tmp_path / "config.toml").write_bytes(b"old")
    with file.open() as reader:
        with pytest.raises(files.SaveError):
            files.save_file(file, b"new")
        monkeypatch.setattr(files, "time", SimpleNamespace(sleep=lambda _: reader.close()))
        files.save_file(file, b"new")
    assert file.read_bytes() == b"new" and not list(tmp_path.glob(".doorlatch-*"))
