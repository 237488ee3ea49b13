"""Draw the docs' pictures from the real widgets, in a scratch home. Needs GNOME Keyring and ImageMagick.

python docs/render_pictures.py             those that the docs show, into docs/pictures
python docs/render_pictures.py DIRECTORY   every screen, light and dark, to look through
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from msgspec import structs
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QFont, QPainter, QPainterPath, QPixmap
from PySide6.QtWidgets import QApplication

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import picture_scenes as scenes

from doorlatch_bridge.ipc.messages import ConnectionOpened, ServerState
from doorlatch_core.app_setup.sign_in_check import ProbeResult
from doorlatch_core.app_setup.status import record_connection
from doorlatch_core.approvals.grants import Grant
from doorlatch_core.policy.managed import ManagedRules, ManagedServerRule
from doorlatch_core.settings.model import ToolSettings
from doorlatch_desktop.gui.widgets.theme import apply_theme, follow_system_theme, get_colour
from tests.desktop.gui.driver import GuiDriver, list_clipped_text, process_events, record_calls, wait_until
from tests.support.apps import write_app_config
from tests.support.keyring import run_keyring

DOCUMENTED_SCREENSHOTS = ("card", "card-database-dark", "welcome", "home", "inbox", "history", "server")
SCREEN = {"name": "screen", "x": 0, "y": 0, "width": 3200, "height": 2000, "logicalDpi": 96, "logicalBaseDpi": 96}
SNIPPET = (
    '{"mcpServers": {"notes": {"command": "npx", "args": ["notes", "/path/to/notes"], "env": {"API_KEY": "<key>"}}}}'
)


class ScreenshotRecorder:
    """Saves light and dark screenshots of widgets."""

    def __init__(self, output_directory, selected_names):
        self.output_directory, self.selected_names = output_directory, selected_names

    def capture_widget(self, name, widget):
        for dark, file in ((True, f"{name}-dark"), (False, name)):
            if self.selected_names is None or {name, f"{name}-dark"} & set(self.selected_names):
                apply_theme(QApplication.instance(), dark)
                process_events(0.35)
            if self.selected_names is None or file in self.selected_names:
                assert not list_clipped_text(widget), (name, list_clipped_text(widget))
                add_border(widget.grab()).save(path := str(self.output_directory / f"{file}.png"))
                subprocess.run(["convert", path, "+dither", "-colors", "160", "-strip", f"PNG8:{path}"], check=True)


def add_border(picture):
    result, outline = QPixmap(picture), QPainterPath()
    result.fill(Qt.GlobalColor.transparent)
    outline.addRoundedRect(
        QRectF(picture.rect().topLeft(), picture.deviceIndependentSize()).adjusted(0.5, 0.5, -0.5, -0.5), 9, 9
    )
    with QPainter(result) as painter:
        painter.setClipPath(outline)
        painter.drawPixmap(0, 0, picture)
        painter.setClipping(False)
        painter.setPen(get_colour("edge"))
        painter.drawPath(outline)
    return result


def capture_first_run(app, recorder):
    app.open_page()
    app.wait_for_text("Claude Desktop")
    recorder.capture_widget("welcome", app.active_window)
    app.click("Protect 3 servers")
    recorder.capture_widget("welcome-practice-card", app.wait_for_card("practice"))
    recorder.capture_widget("welcome-practice", app.active_window)
    app.click("Allow once", app.popup)
    recorder.capture_widget("welcome-done", app.active_window)
    app.click("Done")
    recorder.capture_widget("home-restart", app.active_window)
    app.open_page("inbox")
    recorder.capture_widget("inbox-empty", app.active_window)


def inject_sample_state(daemon):
    """Inject the servers' tools and states, so that no server is started or contacted."""
    daemon.pins.get_pinned_tools = lambda _server: scenes.TOOLS
    daemon.connections["1"] = ConnectionOpened("1", "Claude", "files")
    scope = "“write file” inside ~/Documents"
    daemon.approvals.queue.grants[1] = Grant(1, "1", "Claude", "files", "write_file", "", None, scope, 0, None)
    for app, servers in scenes.APPS.items():
        record_connection(app, next(iter(servers)))
    daemon.views.schedule_update()


def capture_pages(app, recorder):
    def capture_dialog(name, *clicks):
        for item in clicks:
            app.click(item)
        wait_until(lambda: app.active_window is not app.frontend.window)
        recorder.capture_widget(name, app.active_window)
        app.active_window.reject()

    cards = scenes.build_prompts()

    def put_in_inbox(daemon):
        missed = [
            structs.replace(cards["card"], kind="missed", since=time.time() - 600),
            structs.replace(cards["card-mail"], kind="allowed late", since=time.time() - 90),
        ]
        daemon.confirmations.prompts |= {item.id: item for item in (*missed, cards["card-changed-tool"])}
        daemon.server_states["tracker"] = ServerState("tracker", "needs sign-in")
        daemon.views.schedule_update()

    def capture_page(name, page, *arguments):
        app.frontend.window.open_page(page, *arguments)
        process_events(0.6)
        recorder.capture_widget(name, app.active_window)

    record_calls(scenes.build_history())
    app.run_on_daemon(inject_sample_state)
    capture_page("home", "home")
    capture_page("history", "history")
    app.page.list_view.row_activated.emit(app.page.model.rows[0])
    capture_dialog("history-detail")
    capture_dialog("history-export", "Export…")
    app.type_text("Search the history", "nothing like this")
    recorder.capture_widget("history-no-match", app.active_window)
    capture_page("server", "server", "files")
    capture_dialog("server-change", "Change…")
    capture_dialog("server-remove", "Remove this server…")
    app.run_on_daemon(put_in_inbox)
    capture_page("inbox", "inbox")
    capture_page("home-attention", "home")
    capture_page("server-sign-in", "server", "tracker")
    capture_page("servers", "servers")
    app.click("Add a server…")
    recorder.capture_widget("add-server", app.active_window)
    app.click("Continue")
    wait_until(lambda: app.active_window.error_container.content)
    recorder.capture_widget("add-server-error", app.active_window)
    app.type_text("The server's set-up text", SNIPPET)
    app.submit_dialog("Continue")
    capture_dialog("add-server-review")
    capture_page("websites", "websites")
    capture_dialog("cookie-audit", "Set up…")
    app.click("Set up…", description="Consent")
    app.wait_for_text("It needs no account")
    recorder.capture_widget("consent-set-up", app.active_window)
    app.submit_dialog("Set it up")
    app.wait_for_text("Workspace tokens")
    recorder.capture_widget("websites-workspace", app.active_window)
    capture_dialog("consent-token", "Create a token…")
    rule = ManagedServerRule(tools={"delete_*": ToolSettings("block", "Deleting is for the IT desk.")})
    rules = ManagedRules(organisation="Example Ltd", policy="approve-writes", servers={"files": rule})
    with mock.patch("doorlatch_core.policy.managed_file.read_managed_rules", return_value=rules):
        app.run_on_daemon(lambda daemon: daemon.managed_rules.reload_rules())
    capture_page("team", "team")
    capture_dialog("team-slack", "Set up…")
    app.click("Set up…", description="Copies")
    capture_dialog("team-copies")
    app.frontend.window.toast.hide()
    capture_page("server-managed", "server", "files")
    capture_page("settings", "settings")
    capture_dialog("undo", "Undo…")
    app.click("Stop everything")
    capture_page("home-stopped", "home")


def main():
    recorder = (
        ScreenshotRecorder(Path(sys.argv[1]), None)
        if sys.argv[1:]
        else ScreenshotRecorder(Path(__file__).with_name("pictures"), DOCUMENTED_SCREENSHOTS)
    )
    recorder.output_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        (home / "screen.json").write_text(json.dumps({"screens": [SCREEN]}))
        for name in [name for name in os.environ if name.startswith(("XDG_", "CLAUDE_", "CODEX_"))]:
            del os.environ[name]
        os.environ |= {"HOME": directory, "DOORLATCH_HOME": str(home / "doorlatch"), "QT_SCALE_FACTOR": "2"}
        os.environ["QT_QPA_PLATFORM"] = f"offscreen:configfile={home / 'screen.json'}"
        application = QApplication([])
        application.setFont(QFont(["Inter", "Noto Sans", "DejaVu Sans"], 10))
        follow_system_theme(application)
        for name, servers in scenes.APPS.items():
            write_app_config(name, servers)
        # Set-up probes each remote server for sign-in, and the sample URL must not be contacted.
        with run_keyring(home), mock.patch("doorlatch_daemon.oauth.probe.probe_sign_in", return_value=ProbeResult()):
            app = GuiDriver()
            try:
                for name, prompt in scenes.build_prompts().items():
                    app.popup.set_queue_counts(*((12, 12) if name == "card-mail" else (1, 0)), "mail")
                    app.popup.show_prompt(structs.replace(prompt, deadline=time.time() + 50 if prompt.call else None))
                    process_events(1.1)
                    recorder.capture_widget(name, app.popup)
                app.popup.hide_prompt()
                capture_first_run(app, recorder)
                capture_pages(app, recorder)
            finally:
                app.close()


if __name__ == "__main__":
    main()
