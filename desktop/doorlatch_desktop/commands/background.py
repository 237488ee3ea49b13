"""`doorlatch background`: start the daemon on behalf of a shim or a login item."""

import asyncio

from doorlatch_daemon.client import acquire_daemon_lock, run_headless_daemon
from doorlatch_desktop.desktop_session import adopt_login_environment, has_display

IDLE_TIMEOUT_SECONDS = 10


def main(argv: list[str]) -> int:
    if has_display():
        from doorlatch_desktop.gui.app import run_tray_app

        return run_tray_app(None, show_window=False)
    if lock := acquire_daemon_lock():
        adopt_login_environment()
        asyncio.run(run_headless_daemon(IDLE_TIMEOUT_SECONDS))
        lock.release()
    return 0
