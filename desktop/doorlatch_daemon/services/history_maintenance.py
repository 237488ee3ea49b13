"""Apply the history's retention period, and keep the search index up to date."""

import asyncio
import math
import time

from doorlatch_core.base.i18n import _
from doorlatch_core.history.database import HEARTBEAT, SQLITE_ERRORS
from doorlatch_core.history.index import get_index_path, list_parts, open_index
from doorlatch_core.history.reader import open_history
from doorlatch_core.history.retention import is_heartbeat_due
from doorlatch_daemon.runtime.events import Signal
from doorlatch_daemon.runtime.jobs import ScheduledTask, run_subprocess_job
from doorlatch_daemon.state.history import HistoryStore
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

RETENTION_INTERVAL_SECONDS = 6 * 3600
CLOCK_POLL_SECONDS = 600  # timers do not advance while the computer sleeps
INDEX_DELAY_SECONDS = 30
MIN_UNINDEXED_ENTRIES = 400  # a search scans fewer entries without the index


class HistoryMaintenance:
    """Schedules history retention and search indexing."""

    def __init__(self, history: HistoryStore, keys: KeyStore, settings: SettingsStore) -> None:
        self._history = history
        self._keys = keys
        self._settings = settings
        self._keep_days: float | None = None
        self._has_accepted_settings = False
        self._trust_clock_once = False
        self._last_retention_time = -math.inf
        self._retention_task = ScheduledTask(self._apply_retention, _("Old history could not be removed."))
        self.index_task = ScheduledTask(self._update_index, _("Searching the history may miss older calls."))
        self.indexed = Signal[()]()

    async def close(self) -> None:
        await self.index_task.close()
        await self._retention_task.close()

    def on_history_appended(self) -> None:
        self.index_task.schedule_within(INDEX_DELAY_SECONDS)

    def on_settings_changed(self) -> None:
        # A --config file applies without confirmation, so it must not control what is erased.
        days = self._settings.current.history.keep_days if self._settings.uses_default_file else None
        if days != self._keep_days:
            # The user has just agreed to erase what is dated before the new limit.
            is_shorter = (days or math.inf) < (self._keep_days or math.inf)
            self._trust_clock_once = is_shorter and self._has_accepted_settings
            self._keep_days, self._last_retention_time = days, -math.inf
            self._retention_task.schedule_within(1)
        self._has_accepted_settings = self._keys.can_verify_signatures and not self._settings.has_invalid_signature

    async def _apply_retention(self) -> None:
        now = time.time()
        trust_clock, self._trust_clock_once = self._trust_clock_once, False
        if (keep_days := self._keep_days) is None:
            return
        self._retention_task.schedule_within(CLOCK_POLL_SECONDS)
        if await self._history.run_without_rotation(_is_heartbeat_needed):
            self._history.append_record(HEARTBEAT)
        # Without the signing key, the new start could not be signed.
        if self._keys.current.signing_key and abs(now - self._last_retention_time) >= RETENTION_INTERVAL_SECONDS:
            await self._history.remove_older_than(keep_days, trust_clock)
            self._last_retention_time = now if keep_days == self._keep_days else -math.inf
            self.index_task.schedule_within(0)

    async def _update_index(self) -> None:
        if await asyncio.to_thread(_is_index_outdated):
            await run_subprocess_job("update_index", type(None))
            self.indexed.emit()


def _is_heartbeat_needed() -> bool:
    with open_history() as history:
        return is_heartbeat_due(history.connection, time.time())


def _is_index_outdated() -> bool:
    with open_history() as history:
        try:
            with open_index() as index:
                parts = list_parts(history.connection, index)
                (stored,) = index.execute("SELECT count(*) FROM parts").fetchone()
        except SQLITE_ERRORS:
            return get_index_path().exists()
    is_stale = stored > sum(part.is_indexed for part in parts)
    return is_stale or sum(part.last - part.through for part in parts) >= MIN_UNINDEXED_ENTRIES
