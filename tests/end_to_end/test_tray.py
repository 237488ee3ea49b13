"""The tray app on a real display, answered with a real mouse and keyboard."""

import sys
from contextlib import suppress

import pytest

from doorlatch_daemon.client import DaemonNotRunningError
from tests.support.display import CARD_TITLE, TRAY_ICON_POSITION, WINDOW_TITLE, display  # noqa: F401

# ruff: noqa: F811
from tests.support.gateway import (
    build_patched_command,
    build_server_settings,
    get_node_server_command,
    get_result_text,
    has_exited,
    is_error,
)
from tests.support.waiting import wait_until

# With Allow enabled at once, a key that does not approve is ignored because of the key, not because of the delay.
NO_ACTIVATION_DELAY = """
from doorlatch_desktop.gui.card import allow
assert allow.ACTIVATION_DELAY_MS
allow.ACTIVATION_DELAY_MS = 0
"""


@pytest.fixture
def launch(display, gateway):
    started = []

    def is_ready():
        with suppress(DaemonNotRunningError):
            return gateway.get_daemon_status()

    def start(settings, **options):
        (gateway.directory / "settings.toml").write_text(settings)
        started.append(app := display.launch_doorlatch("--config", gateway.directory / "settings.toml", **options))
        wait_until(lambda: is_ready() or app.poll() is not None)
        return app

    yield start
    for app in started:
        app.terminate()
        assert "Traceback" not in app.communicate(timeout=30)[1]


def test_a_click_on_allow_writes_the_file_and_a_click_on_deny_does_not(display, gateway, launch):
    documents = gateway.directory / "Documents"
    documents.mkdir()
    (documents / "Offer.txt").write_text("Price: 100\n")
    app = launch(build_server_settings("files", [*get_node_server_command("server-filesystem"), str(documents)]))
    client = gateway.connect("files").initialize()

    assert get_result_text(client.call("read_text_file", {"path": str(documents / "Offer.txt")})) == "Price: 100\n"
    assert not display.find_window(CARD_TITLE)

    call = client.begin_call("write_file", {"path": str(documents / "Allowed.txt"), "content": "Hello"})
    allow_position = display.click_until("yes", (documents / "Allowed.txt").exists)
    assert not is_error(client.wait_for_response(call)) and (documents / "Allowed.txt").read_text() == "Hello"
    wait_until(lambda: not display.find_window(CARD_TITLE))

    call = client.begin_call("write_file", {"path": str(documents / "Offer.txt"), "content": "Price: 1\n" * 40})
    wait_until(
        lambda: display.point_at_button("yes", display.wait_for_window(CARD_TITLE)) == allow_position
    )  # a taller card, with its buttons where they were
    display.click_until("no", lambda: not display.find_window(CARD_TITLE))
    assert is_error(client.wait_for_response(call)) and (documents / "Offer.txt").read_text() == "Price: 100\n"

    assert [(call.tool, call.outcome, call.decided_by) for call in gateway.read_history() if not call.via] == [
        ("read_text_file", "ran", "server policy approve-writes"),
        ("write_file", "ran", "You"),
        ("write_file", "denied", "You"),
    ]
    bridge = gateway.get_daemon_status().bridge_pid
    app.terminate()
    assert app.wait(30) == 0 and has_exited(bridge)


def test_the_card_leaves_the_keyboard_alone_and_only_ctrl_enter_allows(display, gateway, launch):
    launch(gateway.build_scripted_settings('policy = "approve"'), command=build_patched_command(NO_ACTIVATION_DELAY))
    client = gateway.connect().initialize()
    tool = client.list_tool_names()[0]

    call = client.begin_call(tool, {"text": "first"})
    card = display.wait_for_window(CARD_TITLE)
    display.sync_window_manager(card)
    assert display.get_focused_window() != card
    display.press_keys(card, "Return", "space", "KP_Enter", "Escape")
    assert is_error(client.wait_for_response(call)) and not gateway.read_received_calls()
    wait_until(lambda: not display.find_window(CARD_TITLE))

    call = client.begin_call(tool, {"text": "second"})
    card = display.wait_for_window(CARD_TITLE)
    display.press_keys(card, "ctrl+Return")
    wait_until(lambda: gateway.read_received_calls() or display.run_xdotool("key", "ctrl+Return", "sleep", 0.2))
    assert not is_error(client.wait_for_response(call)) and len(gateway.read_received_calls()) == 1


def test_bad_settings_are_shown_and_exit_2(display, gateway):
    (gateway.directory / "settings.toml").write_text("[approvals]\ntimeout_second = 5\n")
    app = display.launch_doorlatch("--config", gateway.directory / "settings.toml")
    dialog = display.wait_for_window("Doorlatch cannot start")
    display.press_keys(dialog, "Return")
    assert "timeout_seconds" in app.communicate()[1] and app.returncode == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_with_no_display_the_message_names_the_terminal_command(gateway):
    result = gateway.run()
    assert result.returncode == 1 and "doorlatch start" in result.stderr


def test_the_tray_icon_and_a_second_launch_show_the_one_window(display, gateway, launch):
    app = launch(gateway.build_scripted_settings())
    for reopen in (
        lambda: display.run_xdotool("mousemove", *TRAY_ICON_POSITION, "click", 1),
        lambda: display.launch_doorlatch().communicate(),
    ):
        window = display.wait_for_window(WINDOW_TITLE)
        display.press_keys(window, "ctrl+w")
        wait_until(lambda: not display.find_window(WINDOW_TITLE))
        assert app.poll() is None
        reopen()
    display.wait_for_window(WINDOW_TITLE)
    assert gateway.get_daemon_status().daemon_pid == app.pid


def test_a_shim_starts_the_tray_app_and_a_dead_display_still_lets_reads_pass(display, gateway):
    gateway.write_default_settings(gateway.build_scripted_settings())
    client = gateway.connect(env=display.environment()).initialize()
    call = client.begin_call("write_note")
    display.click_until("yes", gateway.read_received_calls)
    assert not is_error(client.wait_for_response(call))
    client.close()
    gateway.stop()

    dead = display.environment() | {"DISPLAY": "no display"}
    assert not is_error(gateway.connect(env=dead).initialize().call("get_echo"))
