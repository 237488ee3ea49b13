"""The QApplication's life cycle: opening the display, handling POSIX signals and reporting a start-up failure."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PySide6.QtCore import QSocketNotifier, Qt, QTimer, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication, QMessageBox

from doorlatch_bridge.system.environment import get_process_environment
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.install.locations import build_command
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.frontend import GuiFrontend
from doorlatch_desktop.gui.memory import Unlocker
from doorlatch_desktop.gui.startup import NO_DISPLAY_MESSAGE, StartupTask
from doorlatch_desktop.gui.widgets.icons import get_logo_icon
from doorlatch_desktop.gui.widgets.theme import follow_system_theme

FAILURE_DIALOG_SECONDS = 30


def run_application(
    config_file: Path | None, unlock: Unlocker, show_window: bool, startup_task: StartupTask | None
) -> Exception | None:
    """Run until the app quits. Return the exception that ended the daemon, or None after a requested exit."""
    application = _open_display(in_background=not show_window and startup_task is None)
    daemon = DaemonThread(config_file, unlock)
    daemon.ended.connect(lambda: application.exit(), Qt.ConnectionType.QueuedConnection)
    frontend = GuiFrontend(daemon, show_window)
    if sys.platform == "darwin":  # where opening a running app starts no second process, but only activates it
        application.applicationStateChanged.connect(frontend.on_application_state_changed)
    with _quit_on_signals(daemon):
        daemon.start((lambda api: startup_task(api, daemon.page_requested.emit)) if startup_task else None)
        application.exec()
        frontend.close()
        daemon.stop()
    return daemon.failure


def _open_display(in_background: bool) -> QApplication:
    messages: list[str] = []

    def on_qt_message(kind: QtMsgType, _context: object, message: str) -> None:
        messages.append(message)
        if kind != QtMsgType.QtFatalMsg:  # after that one, Qt aborts
            return
        if in_background and sys.platform == "linux":  # an AI app is waiting, and its reads can still pass
            command = build_command("background")
            os.execve(command[0], command, get_process_environment() | {"DISPLAY": "", "WAYLAND_DISPLAY": ""})
        print(f"{NO_DISPLAY_MESSAGE}\n({messages[0]})", file=sys.stderr, flush=True)
        os._exit(1)

    if in_background and sys.platform == "darwin":  # else Qt takes the keyboard from the AI app as it starts
        os.environ["QT_MAC_DISABLE_FOREGROUND_APPLICATION_TRANSFORM"] = "1"
    qInstallMessageHandler(on_qt_message)
    application = QApplication(["doorlatch"])
    qInstallMessageHandler(None)
    application.setApplicationName("Doorlatch")
    application.setDesktopFileName("doorlatch")
    application.setQuitOnLastWindowClosed(False)
    follow_system_theme(application)
    application.setWindowIcon(get_logo_icon())
    return application


@contextmanager
def _quit_on_signals(daemon: DaemonThread) -> Iterator[None]:
    """Quit on SIGINT, SIGTERM or SIGHUP.

    Python handlers run only when the interpreter does, so a wakeup socket interrupts Qt's event loop.
    """
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(lambda: reader.recv(64))
        signal.set_wakeup_fd(writer.fileno())
        numbers = [number for name in ("SIGINT", "SIGTERM", "SIGHUP") if (number := getattr(signal, name, None))]
        for number in numbers:
            signal.signal(number, lambda *_arguments: daemon.ended.emit())
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)
            notifier.setEnabled(False)


def report_failure(failure: Exception) -> int:
    if not isinstance(failure, DoorlatchError):
        raise failure
    print(failure, file=sys.stderr, flush=True)
    if sys.stderr is None or not sys.stderr.isatty():
        box = QMessageBox(QMessageBox.Icon.Warning, _("Doorlatch cannot start"), "")
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(escape_invisible(str(failure)))
        QTimer.singleShot(FAILURE_DIALOG_SECONDS * 1000, box.reject)  # a script may be waiting for the exit code
        box.exec()
    return failure.exit_code
