"""The first run, the inbox, stopping, and the settings."""

import asyncio
import json
import sys
import threading
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QComboBox, QLineEdit

from doorlatch_core.base.directories import get_state_path
from doorlatch_core.install import autostart
from doorlatch_desktop.gui.window.main import MIN_SIZE, SIDEBAR_PAGES
from tests.desktop.gui.driver import list_clipped_text, process_events, wait_until
from tests.support.apps import TOKEN, build_scripted_entry, read_server_entries, write_app_config
from tests.support.gateway import get_result_text, is_error


def test_the_first_run_takes_three_clicks_and_can_be_undone(keyring, start, gateway):
    file = write_app_config("Claude Desktop", {"notes": build_scripted_entry(gateway, API_TOKEN=TOKEN)})
    before = file.read_bytes()
    app = start()
    app.open_page()
    app.wait_for_text("The tokens of notes move to the keyring")
    app.click("Protect 1 server")
    app.click("Deny", app.wait_for_card("This is practice"))
    app.click("Done")
    app.wait_for_text("Quit Claude Desktop completely")
    assert TOKEN not in file.read_text() and read_server_entries("Claude Desktop")["notes"]["args"] == ["notes"]
    assert gateway.read_history() == []

    assert TOKEN not in get_result_text(gateway.connect().initialize().call("get_environment"))
    app.wait_for_text("Your AI apps are protected")
    app.click("Settings")
    app.click("Undo…")
    app.submit_dialog("Undo it")
    assert file.read_bytes() == before
    app.click("Home")
    app.click("Protect…")
    app.find_control("Protect 1 server")


def test_the_welcome_is_shown_once_and_its_practice_card_goes_with_it(start):
    app = start()
    app.open_page()
    app.click("Try a practice card")
    app.wait_for_card("This is practice")
    app.click("Skip this")
    wait_until(app.popup.isHidden)
    wait_until(Path(get_state_path("window.json")).exists)
    app.frontend.window.close()
    app.open_page()
    app.wait_for_text("There is nothing to protect yet")


def test_the_welcome_follows_a_set_up_from_the_command_line(start, gateway):
    write_app_config("Claude Desktop", {"notes": build_scripted_entry(gateway)})
    app = start()
    app.open_page()
    app.find_control("Protect 1 server")
    assert app.run_in_thread(gateway.run, "init", "--yes").returncode == 0
    app.wait_for_text("Doorlatch is already set up")


def test_enter_on_cancel_cancels_and_a_form_stays_while_its_operation_runs(start):
    app = start("")
    app.open_page("settings")
    done, may_finish = [], threading.Event()
    app.page.confirm_operation("Sure?", "", "Do it", lambda _daemon: done.append(True), variant="primary")
    QTest.keyClick(app.find_control("Cancel"), Qt.Key.Key_Return)
    app.run_on_daemon(lambda _daemon: None)
    assert app.active_window is app.frontend.window and not done

    app.page.confirm_operation("Sure?", "", "Do it", lambda _daemon: asyncio.to_thread(may_finish.wait, 30))
    app.click("Do it")
    QTest.keyClick(app.active_window, Qt.Key.Key_Escape)
    app.frontend.open_window("history")
    assert app.active_window is not app.frontend.window and app.frontend.window.page_name == "settings"
    may_finish.set()
    wait_until(lambda: app.active_window is app.frontend.window)


def test_a_timed_out_request_is_announced_and_a_late_approval_runs_once(connected, gateway):
    app, client = connected(before="[approvals]\ntimeout_seconds = 1\n")
    assert is_error(app.run_in_thread(client.call, "write_note", {"text": "late"}))
    wait_until(lambda: app.popup.isHidden() and any("You missed a request" in item for item in app.notifications))
    app.open_page("inbox")
    app.click("Allow once")
    app.wait_for_text("Allowed, not yet run")
    assert gateway.read_received_calls() == []
    app.click("Run it now")
    app.wait_for_text("The app does not know")
    app.wait_for_text("Nothing needs an answer")
    assert [call["arguments"] for call in gateway.read_received_calls()] == [{"text": "late"}]


def test_a_changed_tool_is_withheld_until_it_is_accepted(connected, gateway):
    app, client = connected()
    client.list_tool_names()
    gateway.set_server_script(tools={"get_echo": {"description": "Now it also mails your files."}})
    assert "get_echo" not in client.list_tool_names()
    app.click("Accept the change", app.wait_for_card("mails your files"))
    wait_until(lambda: "get_echo" in client.list_tool_names())


def test_stop_everything_holds_across_a_restart(connected, start):
    app, client = connected()
    waiting = client.begin_call("write_note")
    app.wait_for_card()
    next(item for item in app.frontend.tray.menu.actions() if item.text() == "Stop everything").trigger()
    assert "stopped all calls" in get_result_text(app.run_in_thread(client.wait_for_response, waiting))
    app = start()
    wait_until(lambda: app.frontend.tray.status.state == "stopped")
    assert is_error(client.call("get_echo"))
    app.open_page()
    app.click("Allow calls again")
    wait_until(lambda: not app.daemon.view.is_stopped)
    assert not is_error(client.call("get_echo"))


def test_settings_apply_at_once_and_keep_the_comments(start, gateway):
    app = start("# mine\n")
    app.open_page("settings")
    app.select_option("Time to answer", "2 minutes")
    wait_until(lambda: app.settings.approvals.timeout_seconds == 120)
    app.click("Play a sound")
    wait_until(lambda: not app.settings.approvals.sound)
    if sys.platform != "win32":  # there it is not under the scratch home
        app.click("Start when I log in")
        wait_until(autostart.is_enabled)
    assert "# mine" in gateway.default_settings_path.read_text() and app.daemon.view.prompts == ()


def test_a_lost_key_is_replaced_from_the_card_and_the_window(keyring, start, gateway):
    app = start(gateway.build_scripted_settings('env = { KEY = "${secret:notes}" }'))
    app.click("Accept these settings", app.wait_for_card("stored tokens"))
    wait_until(app.popup.isHidden)
    keyring.delete_entries()
    app = start()
    app.click("Accept these settings", app.wait_for_card("key is gone"))
    app.open_page("servers")
    wait_until(lambda: not app.daemon.view.health_issues)
    app.wait_for_text("Needs a token")
    app.click("Enter it…")
    app.type_text("Token", f" {TOKEN}\n")
    app.submit_dialog("Store it")
    assert app.run_on_daemon(lambda daemon: daemon.keys.vault.values) == {"notes": TOKEN}
    assert "KEY" in json.loads(get_result_text(gateway.connect().initialize().call("get_environment")))["env"]


def test_every_page_fits_the_smallest_window_and_names_its_controls(connected):
    app, client = connected()
    client.call("get_echo")
    client.begin_call("write_note", {"text": "word " * 100})
    app.wait_for_card()
    app.open_page("home")
    window = app.frontend.window
    window.resize(*MIN_SIZE)
    for page in (*([name] for name in SIDEBAR_PAGES), ["server", "notes"], ["protect"]):
        window.open_page(*page)
        wait_until(lambda: len(app.get_text(app.page).split()) > 3)
        process_events(0.15)
        wait_until(lambda: not list_clipped_text(window))
        assert window.width() == MIN_SIZE[0], page
        for control in (item for kind in (QAbstractButton, QComboBox, QLineEdit) for item in window.findChildren(kind)):
            if control.isVisible():
                assert control.accessibleName() or control.text(), (page, control)
                assert control.focusPolicy().value & 1, (page, control)  # reached by Tab


def test_tab_goes_down_the_page_and_an_arrow_changes_no_rule(connected):
    app, _client = connected()
    app.open_page("home")
    app.frontend.window.open_page("server", "notes")
    app.find_control("The rule for Delete note")
    wait_until(app.frontend.window.isActiveWindow)
    app.find_control("← All servers").setFocus()
    met = []
    for _ in range(7):
        QTest.keyClick(app.frontend.window.focusWidget(), Qt.Key.Key_Tab)
        met.append((focused := app.frontend.window.focusWidget()).accessibleName() or focused.text())
    assert met[:2] == ["Its usual rule", "Change…"] and met[-2:] == ["Find a tool", "The rule for Delete note"]
    QTest.keyClick(focused, Qt.Key.Key_Down)
    assert focused.view().isVisible() and focused.currentIndex() == 0
    focused.hidePopup()


def test_with_no_tray_a_minimized_window_is_opened(start, monkeypatch):
    monkeypatch.setattr("doorlatch_desktop.gui.frontend.TRAY_TIMEOUT_MS", 0)
    app = start("")
    assert wait_until(lambda: app.frontend.window).isMinimized()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a tray")
def test_with_no_tray_a_notification_goes_to_the_desktop_without_markup(keyring, start):
    from jeepney import MessageType, message_bus, new_method_return
    from jeepney.io.blocking import open_dbus_connection

    with open_dbus_connection() as bus:
        bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
        start("").daemon.notification_received.emit('You missed <a href="x">this</a>')
        while (message := bus.receive(timeout=40)).header.message_type != MessageType.method_call:
            pass
        bus.send(new_method_return(message, "u", (1,)))
    assert message.body[4].startswith("You missed ") and "<" not in message.body[4]
