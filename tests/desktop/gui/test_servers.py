"""Adding, ruling, changing and removing servers."""

import json
import shlex
import sys

import httpx
import pytest
from PySide6.QtGui import QGuiApplication

from doorlatch_daemon.api.interface import DaemonApi
from tests.desktop.gui.driver import wait_until
from tests.support.apps import (
    TOKEN,
    build_scripted_entry,
    find_home_files_containing,
    read_server_entries,
    write_app_config,
)
from tests.support.gateway import MODERN_META, get_result_text, is_error
from tests.support.oauth_server import run_oauth_server
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.web import build_remote_settings, find_free_port


def test_a_pasted_server_works_and_can_be_changed_and_removed(keyring, start, gateway):
    write_app_config("Cursor", {})
    app = start("")
    app.open_page("servers")
    app.click("Add a server…")
    app.type_text("The server's set-up text", "{ this is not a server")
    app.click("Continue")
    wait_until(lambda: app.active_window.error_container.content)
    entry = build_scripted_entry(gateway, API_TOKEN="<your token>", FOLDER="/path/to/notes")
    app.type_text("The server's set-up text", json.dumps({"mcpServers": {"notes": entry}}))
    app.submit_dialog("Continue")
    app.click("Add it")
    app.wait_for_text("needs a token for API_TOKEN")
    app.type_text("API_TOKEN", TOKEN)
    app.type_text("In place of /path/to/notes", "/my notes")
    app.submit_dialog("Add it")
    environment = json.loads(get_result_text(gateway.connect().initialize().call("get_environment")))["env"]
    assert environment["FOLDER"] == "/my notes" and "API_TOKEN" in environment
    assert "notes" in read_server_entries("Cursor") and find_home_files_containing(TOKEN) == []

    app.click("Notes")
    app.click("Change…")
    app.type_text("Variables", f"OTHER={TOKEN}")
    app.click("Save")
    app.wait_for_text("looks like a token")
    app.type_text("Variables", " LEVEL = debug \r\n")
    app.submit_dialog("Save")
    wait_until(lambda: app.settings.servers["notes"].env == {"LEVEL": "debug"})
    app.click("Remove this server…")
    app.submit_dialog("Remove it")
    app.wait_for_text("No servers yet")
    assert read_server_entries("Cursor") == {}


def test_a_projects_file_is_protected_on_request(start, gateway):
    file = write_app_config(
        "Claude Code", {"notes": build_scripted_entry(gateway)}, gateway.directory / "project" / ".mcp.json"
    )
    app = start("")
    app.open_page("servers")
    app.click("Add a server…")
    app.click("Or choose a file…")
    app.pick_file(file)
    app.wait_for_text("shared with others")
    app.submit_dialog("Go ahead")
    assert read_server_entries("Claude Code", file)["notes"]["args"] == ["notes"]


def test_each_tool_can_be_allowed_asked_blocked_or_hidden(connected):
    app, client = connected()
    client.call("get_noise", {"text": "<b>a stray line</b>"})
    app.open_page("servers")
    app.click("Notes")

    def rule(tool):
        return getattr(app.settings.servers["notes"].tools.get(tool), "policy", None)

    app.select_option("The rule for Get size", "Hide")
    wait_until(lambda: "get_size" not in client.list_tool_names())
    app.select_option("The rule for Get echo", "Block")
    wait_until(lambda: is_error(client.call("get_echo")))
    app.select_option("The rule for Get echo", "Usual: allow")
    wait_until(lambda: not is_error(client.call("get_echo")))

    app.select_option("The rule for Delete note", "Allow")
    app.wait_for_text("could then delete things")
    app.click("Cancel")
    wait_until(lambda: app.find_control("The rule for Delete note").currentText() == "Usual: ask me")
    assert rule("delete_note") is None
    app.select_option("The rule for Delete note", "Allow")
    app.submit_dialog("Always allow")
    wait_until(lambda: rule("delete_note") == "allow")
    assert not is_error(client.call("delete_note"))

    app.click("Show its log")
    app.wait_for_text("<b>a stray line</b>")


def test_repeated_approvals_suggest_a_narrow_rule_but_never_for_a_deletion(connected, gateway):
    app, client = connected()
    (directory := gateway.directory / "Notes").mkdir()
    for number in range(3):
        for tool in ("write_note", "delete_note"):
            call = client.begin_call(tool, {"path": str(directory / f"{tool}{number}.txt")})
            app.click("Allow once", app.wait_for_card(f"{tool}{number}"))
            app.run_in_thread(client.wait_for_response, call)
    app.open_page("home")
    app.wait_for_text(f"“Write note” inside {directory}")
    assert "Delete note" not in app.get_text()
    app.click("Always allow…")
    app.submit_dialog("Always allow")
    wait_until(lambda: "write_note" in app.settings.servers["notes"].tools)
    assert not is_error(client.call("write_note", {"path": str(directory / "new.txt")}))
    client.begin_call("write_note", {"path": str(gateway.directory / "outside.txt")})
    app.wait_for_card("outside.txt")

    app.frontend.window.open_page("server", "notes")
    app.click("Reset…")
    app.submit_dialog("Remove them")
    wait_until(lambda: app.settings.servers["notes"].tools["write_note"].policy is None)


@pytest.mark.parametrize("unlimited", [{"action": "create"}, {"destination": "Notes/b"}])
def test_no_rule_is_suggested_that_would_leave_a_sensitive_argument_unrestricted(gateway, unlimited):
    gateway.write_default_settings(gateway.build_scripted_settings())
    with run_threaded_daemon() as desktop:
        client, path = gateway.connect().initialize(), str(gateway.directory / "Notes" / "a")
        for tool, more in [("write_note", {}), ("move_note", unlimited)] * 3:
            call = client.begin_call(tool, {"path": path, **more})
            desktop.answer_prompt(True)
            client.wait_for_response(call)
        gateway.read_history()
        assert [
            item.tool for item in desktop.run_on_daemon(lambda daemon: DaemonApi(daemon).rules.list_suggestions())
        ] == ["write_note"]


def test_a_server_with_a_tool_still_on_is_not_called_switched_off(start, gateway):
    app = start(gateway.build_scripted_settings('policy = "block"\ntools.delete_note = "allow"'))
    app.open_page("servers")
    app.wait_for_text("Partly off")
    app.wait_for_text("Switched off, except tools with their own rule")


def test_signing_in_and_out(keyring, start, gateway, monkeypatch):
    browse = "import sys, httpx\nhttpx.get(sys.argv[1], follow_redirects=True, trust_env=False)"
    monkeypatch.setenv("BROWSER", f"{shlex.join([sys.executable, '-c', browse])} %s")
    monkeypatch.setattr("webbrowser._tryorder", None)  # it remembers the first BROWSER that it saw
    with run_oauth_server() as service:
        app = start(build_remote_settings(service.url))
        client = gateway.connect("remote")
        client.meta = MODERN_META
        assert is_error(client.call("get_token"))
        app.open_page("home")
        app.click("Look at it")
        app.click("Sign in")
        app.wait_for_text("Get token")
        assert not is_error(client.call("get_token"))
        app.click("Sign out")
        app.wait_for_text("You are not signed in")


def test_the_http_switch_gives_an_address_and_a_token_that_work(start, gateway, monkeypatch):
    monkeypatch.setattr("doorlatch_daemon.services.http_access.DEFAULT_PORT", find_free_port())
    app = start(gateway.build_scripted_settings())
    app.open_page("settings")
    app.click("Let apps connect by address")
    copied = []
    for what in ("Address", "Token"):
        app.click("Copy", description=what)
        copied.append(QGuiApplication.clipboard().text())
    assert copied[1] not in app.get_text()

    def status(token):
        return httpx.post(copied[0], json={}, headers={"Authorization": f"Bearer {token}"}, trust_env=False).status_code

    assert status("wrong") == 401 and status(copied[1]) != 401
    app.click("Make a new one…")
    app.submit_dialog("Make a new token")
    wait_until(lambda: status(copied[1]) == 401)
