"""Exit when the installed program is replaced or removed, because a frozen program loads its code lazily from there."""

import asyncio
import os
import threading
import time
from contextlib import suppress

from doorlatch_bridge.system.daemon_launcher import start_daemon
from doorlatch_bridge.system.retry import FailureTracker
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.app_setup.journal import read_journal
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.install import locations
from doorlatch_core.install.fallback_uninstaller import install_fallback_uninstaller
from doorlatch_daemon.messages import Quit
from doorlatch_daemon.runtime.events import FrontendRegistry, Notifier
from doorlatch_daemon.runtime.jobs import MAX_RETRY_DELAY_SECONDS
from doorlatch_daemon.state.settings import SettingsStore

POLL_INTERVAL_SECONDS = 1
REMOVED_AFTER_SECONDS = 10  # an installer removes the program briefly
QUIT_TIMEOUT_SECONDS = 20


class UpgradeMonitor:
    """Watches the installed executable, and keeps the fallback uninstaller up to date."""

    def __init__(
        self, settings: SettingsStore, frontends: FrontendRegistry, notifier: Notifier, quitting: asyncio.Event
    ) -> None:
        self._settings = settings
        self._frontends = frontends
        self._notifier = notifier
        self._quitting = quitting
        self._loop = asyncio.get_running_loop()
        self._program = locations.build_command()[0]
        self._should_restart = False
        self._copy_task: asyncio.Task[None] | None = None
        summary = _("The spare copy that can undo set-up is out of date, so undo before you remove Doorlatch.")
        self._copy_failures = FailureTracker(summary, MAX_RETRY_DELAY_SECONDS)
        self._copy_retry: asyncio.TimerHandle | None = None

    def start_watching(self) -> None:
        threading.Thread(target=self._poll_program, args=(self._get_program_fingerprint(),), daemon=True).start()

    def on_quit_requested(self, _message: Quit) -> None:
        self._quit(_("Doorlatch quit, to be updated or removed."))

    def _get_program_fingerprint(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self._program)
            return status.st_ino, status.st_mtime_ns
        return None

    def _poll_program(self, initial_fingerprint: tuple[int, int] | None) -> None:
        last_seen = time.monotonic()
        while (fingerprint := self._get_program_fingerprint()) in (
            initial_fingerprint,
            None,
        ) and time.monotonic() - last_seen < REMOVED_AFTER_SECONDS:
            time.sleep(POLL_INTERVAL_SECONDS)
            last_seen = time.monotonic() if fingerprint else last_seen
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._on_program_replaced if fingerprint else self._on_program_removed)
        # Quitting may need code that is gone, and a daemon that hangs would keep the lock.
        time.sleep(QUIT_TIMEOUT_SECONDS)
        os._exit(1)

    def _on_program_replaced(self) -> None:
        self._should_restart = "tray" in self._frontends.names and self._settings.uses_default_file
        self._quit(
            _("Doorlatch has been updated, and is starting again.")
            if self._should_restart
            else _("Doorlatch has been updated, so it has quit. Start it again.")
        )

    def _on_program_removed(self) -> None:
        self._quit(_("Doorlatch has been moved or removed, so it has quit."))

    def _quit(self, reason: str) -> None:
        self._notifier.notify_and_record(reason)
        self._loop.call_soon(self._quitting.set)

    def schedule_uninstaller_update(self) -> None:
        self._copy_task = create_background_task(self._update_uninstaller(self._copy_task))

    async def _update_uninstaller(self, previous_task: asyncio.Task[None] | None) -> None:
        if previous_task:
            await previous_task
        if self._copy_retry:
            self._copy_retry.cancel()
        try:
            await asyncio.to_thread(_install_uninstaller_if_needed)
        except Exception as error:
            delay_seconds = self._copy_failures.record_failure(error)
            self._copy_retry = self._loop.call_later(delay_seconds, self.schedule_uninstaller_update)
        else:
            self._copy_failures.record_success()

    async def close(self) -> None:
        if self._copy_task:
            await self._copy_task
        if self._should_restart:
            start_daemon()  # it waits for this daemon's lock


def _install_uninstaller_if_needed() -> None:
    with suppress(DoorlatchError):  # AppConfigMonitor reports an unreadable journal
        journal = read_journal()
        if journal.is_incomplete or any(not record.undone for record in journal.records):
            install_fallback_uninstaller()
