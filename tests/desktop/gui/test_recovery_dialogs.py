"""The window's dialogs when a token or the accepted settings would be lost."""

from pathlib import Path

from doorlatch_core.base.directories import get_state_path
from tests.desktop.gui.driver import wait_until
from tests.support.apps import GITHUB_ENTRY, write_app_config


def test_the_window_neither_removes_a_needed_token_nor_undoes_without_it(keyring, start, gateway):
    path = write_app_config("Cursor", {"github": GITHUB_ENTRY})
    gateway.run("init", "--yes")
    protected = path.read_bytes()
    app = start()
    app.open_page("servers")
    app.click("Remove…")
    app.wait_for_text("Remove the token")
    app.click("Remove it")
    app.wait_for_text("it is needed by github in Cursor")
    app.active_window.reject()

    Path(get_state_path("secrets.encrypted")).unlink()
    app = start()
    app.open_page("settings")
    app.click("Undo…")
    app.wait_for_text("The set-up cannot be undone yet")
    assert path.read_bytes() == protected


def test_lost_accepted_settings_are_explained_on_the_card(start, gateway):
    write_app_config("Cursor", {"github": GITHUB_ENTRY})
    gateway.run("init", "--yes")
    Path(get_state_path("settings.sealed")).unlink()
    app = start()
    card = app.wait_for_card("is missing or damaged")
    app.click("Accept the change", card)
    wait_until(lambda: "github" in app.settings.servers)
