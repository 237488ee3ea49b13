"""Starts the tray app. Qt is imported only after this process has acquired the daemon lock."""

import sys
from pathlib import Path

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_daemon.client import acquire_daemon_lock, call_running_daemon
from doorlatch_daemon.messages import ShowWindow
from doorlatch_desktop.desktop_session import adopt_login_environment, has_display
from doorlatch_desktop.gui.memory import create_unlocker
from doorlatch_desktop.gui.startup import NO_DISPLAY_MESSAGE, StartupTask


def run_tray_app(config_file: str | None, show_window: bool, startup_task: StartupTask | None = None) -> int:
    if not has_display():
        raise DoorlatchError(NO_DISPLAY_MESSAGE)
    lock = acquire_daemon_lock(replace_headless=True)
    if lock is None:
        if show_window and not call_running_daemon(ShowWindow(), bool):
            raise DoorlatchError(_("Doorlatch is already running in a terminal. Quit it there, then try again."))
        if config_file:
            raise DoorlatchError(_("Doorlatch is already running, so that file was not used. Quit Doorlatch first."))
        return 0
    try:
        # An AI app may pass on its terminal, but not the user's environment.
        if not (startup_task or (show_window and sys.stdin and sys.stdin.isatty())):
            adopt_login_environment()
        unlock = create_unlocker()
        from doorlatch_desktop.gui.application import report_failure, run_application

        failure = run_application(Path(config_file) if config_file else None, unlock, show_window, startup_task)
    finally:
        lock.release()
    return report_failure(failure) if failure else 0
