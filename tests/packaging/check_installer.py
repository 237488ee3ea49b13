"""Install what was built, use it, upgrade it and remove it. `dev.py package` runs these, in this order."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from doorlatch_consent.banner.screenshot import RENDER_TIMEOUT_SECONDS
from doorlatch_consent.constants import SCOPES
from doorlatch_consent.operator_settings import DATABASE_VARIABLE
from doorlatch_core.base import directories
from doorlatch_core.install import autostart, locations
from doorlatch_desktop import cli
from tests.packaging.installations import WindowsInstallation, create_installation, run_command
from tests.packaging.screens import real_screen
from tests.support import gateway as gateway_support
from tests.support.apps import TOKEN, find_home_files_containing, read_server_entries, write_app_config
from tests.support.consent_site import FixtureSite, build_shop
from tests.support.consent_workspace import BROWSER
from tests.support.gateway import RawClient, get_result_text, has_exited, is_error
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.waiting import wait_until

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it checks the Windows installer")


@pytest.fixture(scope="module")
def unpacked(request, tmp_path_factory):
    made = create_installation(request.config.getoption("installer"), tmp_path_factory.mktemp("installed"))
    yield made
    with pytest.MonkeyPatch.context() as patch:
        for name in ("DOORLATCH_HOME", "HOME", "USERPROFILE"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        made.discard()


@pytest.fixture
def installed(unpacked, gateway, monkeypatch):
    if not unpacked.is_present():
        unpacked.install()
    monkeypatch.setattr(gateway_support, "DOORLATCH", unpacked.program())
    monkeypatch.setattr(gateway_support, "SHIM", unpacked.command(locations.get_shim_path()))
    return unpacked


@pytest.fixture
def any_keyring(request):
    """A scratch home on macOS has no Keychain."""
    return None if sys.platform == "darwin" else request.getfixturevalue("keyring")


def test_every_command_loads(installed):
    for command in cli.COMMANDS:
        assert f"doorlatch {command}" in run_command(*installed.program(command, "--help"))


def test_the_demo_plays_through(installed):
    assert run_command(*installed.program("demo", "--headless")).count("\nok ") >= 10


def test_both_built_in_servers_work_through_the_shim(installed, gateway):
    scopes = [word for scope in SCOPES for word in ("--scope", scope)]
    token = max(
        run_command(*installed.program("consent", "token", "create", "--name", "Check", *scopes)).split(), key=len
    )
    with FixtureSite() as site:
        build_shop(site, pages=1)
        gateway.start(
            f'[servers.cookies]\nbuiltin = "cookies"\noptions.allowedOrigins = ["{site.url}"]\npolicy = "allow"\n'
            f'[servers.consent]\nbuiltin = "consent"\nenv.DOORLATCH_CONSENT_TOKEN = "{token}"\npolicy = "allow"\n'
        )
        cookies, consent = (gateway.connect(name).initialize() for name in ("cookies", "consent"))
        assert not is_error(answer := cookies.call("cookieguard_scan", {"url": site.url})), answer
        assert not is_error(answer := consent.call("create_site", {"domain": site.url, "confirm": True})), answer
        if BROWSER and installed.has_python:  # the bare Debian has no browser either

            def preview():
                answer = consent.call("update_banner", {"changes": {"privacy_url": "/privacy"}})
                return [block["type"] for block in answer["result"]["content"]]

            # A preview waits only five seconds for its picture, and the drawing goes on for a later one.
            wait_until(lambda: preview() == ["text", "image"], RENDER_TIMEOUT_SECONDS)


def test_the_consent_workspace_reaches_postgresql(installed, postgres_url):  # noqa: F811
    environment = os.environ | {DATABASE_VARIABLE: postgres_url}
    run_command(
        *installed.program("consent", "token", "create", "--name", "Check", "--scope", "sites:read"), env=environment
    )
    assert "Check" in run_command(*installed.program("consent", "token", "list"), env=environment)


def test_servers_inherit_none_of_the_bundles_library_paths(any_keyring, installed, gateway, home, monkeypatch):
    if not installed.has_python:
        pytest.skip("the server that reports its environment needs Python")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home / "own-libraries"))
    settings = gateway.build_scripted_settings()
    if any_keyring:  # such a server gets the daemon's environment, not the app's
        gateway.run("secret", "set", "key", input=TOKEN)
        settings += gateway.build_scripted_settings('env.KEY = "${secret:key}"', "trusted")
    gateway.write_default_settings(settings)
    if any_keyring:
        gateway.start().answer_card("y")
        wait_until(lambda: gateway.get_daemon_status().settings.servers)
        gateway.stop()
    with subprocess.Popen(installed.app("background"), env=os.environ | {"DISPLAY": ":offscreen"}):
        wait_until(lambda: not gateway.is_stopped())
        try:
            for server in reversed(gateway.get_daemon_status().settings.servers):
                seen = json.loads(get_result_text(gateway.connect(server).initialize().call("get_environment")))["env"]
                leaked = {name for name, value in seen.items() if installed.directory.parent.name in value}
                assert leaked | {name for name in seen if re.match("_PYI|.*_ORIG$", name)} == set()
            assert sys.platform != "linux" or seen["LD_LIBRARY_PATH"] == str(home / "own-libraries")
        finally:
            gateway.stop()


def test_the_notices_name_what_is_bundled(installed):
    root = getattr(installed, "root", Path(installed.directory.anchor))
    notices = next(
        (root / installed.directory.relative_to(installed.directory.anchor)).rglob("THIRD-PARTY-NOTICES.txt")
    )
    for name in ("GNU LESSER GENERAL PUBLIC LICENSE", "PYTHON SOFTWARE FOUNDATION", "Node.js", "sqlglot", "OpenSSL"):
        assert name in notices.read_text(encoding="utf-8")


@windows_only
def test_windows_lists_it_starts_it_at_login_and_opens_no_console(installed):
    import pefile

    assert WindowsInstallation.is_listed() and WindowsInstallation.shortcut().is_file() and autostart.is_enabled()
    assert b"doorlatchw.exe" in autostart._get_registry_value(autostart.RUN_KEY)
    for name in ("doorlatchw.exe", "doorlatch-shim.exe"):
        with closing(pefile.PE(installed.directory / name, fast_load=True)) as program:
            assert program.OPTIONAL_HEADER.Subsystem == pefile.SUBSYSTEM_TYPE["IMAGE_SUBSYSTEM_WINDOWS_GUI"]


def test_protect_answer_a_card_upgrade_and_remove(any_keyring, installed, gateway, home, monkeypatch):
    note = gateway.directory / "note.txt"
    note.write_text("before")
    command, *arguments = installed.program("sample", gateway.directory)
    if not installed.has_python:
        command, *arguments = str(installed.directory / "doorlatch"), "sample", str(gateway.directory)
    path = write_app_config(
        "Claude Desktop", {"notes": {"command": command, "args": arguments, "env": {"API_KEY": TOKEN}}}
    )
    original = path.read_bytes()
    run_command(*installed.program("init", "--yes"))
    entry = read_server_entries("Claude Desktop")["notes"]
    if any_keyring:
        assert TOKEN not in path.read_text() and any_keyring.read_entries() and find_home_files_containing(TOKEN) == []

    with ExitStack() as stack:
        allow = stack.enter_context(real_screen(home, monkeypatch))
        stack.callback(gateway.stop)

        def start_as_app():
            client = RawClient(installed.command(entry["command"], *entry["args"]), env=os.environ | entry["env"])
            return stack.enter_context(closing(client)).initialize()

        def read(client):
            return get_result_text(client.call("read_text_file", {"path": "note.txt"}))

        held = start_as_app()  # which starts the tray app
        assert read(held) == "before"
        if allow:
            change = held.begin_call("write_file", {"path": "note.txt", "content": "after"})
            allow(lambda: note.read_text() == "after")
            assert not is_error(held.wait_for_response(change))

        old = gateway.get_daemon_status()
        installed.install()
        wait_until(lambda: has_exited(old.daemon_pid) and has_exited(old.bridge_pid) and not gateway.is_stopped())
        assert held.process.poll() is None
        assert read(held) == read(start_as_app()) == note.read_text()
        assert read_server_entries("Claude Desktop")["notes"] == entry
        new = gateway.get_daemon_status()
        if sys.platform == "linux":
            mapped = [
                mapping.path
                for pid in (new.daemon_pid, new.bridge_pid)
                for mapping in psutil.Process(pid).memory_maps()
            ]
            assert not [name for name in mapped if "_internal" in name and name.endswith("(deleted)")]

        autostart.set_enabled(True)
        installed.remove()
        wait_until(lambda: has_exited(new.daemon_pid) and not installed.is_present())

    assert path.read_bytes() == original
    assert not autostart.is_enabled() and not Path(locations.get_fallback_uninstaller_path()).exists()
    assert "notes" in Path(directories.get_settings_path()).read_text() and len(gateway.read_history()) >= 3
    assert sys.platform != "win32" or not WindowsInstallation.shortcut().exists()
