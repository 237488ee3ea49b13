"""`doorlatch installer STEP`: the steps that the Windows installer runs."""

import argparse
import time
from contextlib import suppress

from filelock import BaseFileLock

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.install import autostart
from doorlatch_daemon.client import acquire_daemon_lock, call_running_daemon
from doorlatch_daemon.messages import Quit

WAS_RUNNING_EXIT_CODE = 10  # tells the installer to restart Doorlatch
QUIT_TIMEOUT_SECONDS = 30


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch installer")
    parser.add_argument("step", choices=("quit", "start-at-login"))
    if parser.parse_args(argv).step == "start-at-login":
        autostart.set_enabled(True)
        return 0
    lock, was_running = stop_daemon_and_lock()
    lock.release()
    return WAS_RUNNING_EXIT_CODE if was_running else 0


def stop_daemon_and_lock() -> tuple[BaseFileLock, bool]:
    """Make any running daemon quit. Return the daemon lock and whether a daemon was running."""
    deadline, was_running = time.monotonic() + QUIT_TIMEOUT_SECONDS, False
    while (lock := acquire_daemon_lock()) is None:
        if time.monotonic() > deadline:
            raise DoorlatchError(_("Doorlatch did not quit. Quit it from its tray icon, then try again."))
        was_running = True
        with suppress(DoorlatchError):  # the daemon may exit before it replies
            call_running_daemon(Quit(), type(None))
        time.sleep(0.2)
    return lock, was_running
