"""Writes call records to the history."""

import asyncio
import time
from collections.abc import Callable, Collection

from doorlatch_bridge.ipc.messages import FLUSH_DELAY_SECONDS, HistoryAppended, HistoryFailed
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.database import STARTED, HistoryError
from doorlatch_core.history.writer import HistoryEntry, HistoryWriter
from doorlatch_core.tool import Json

NOTIFY_DELAY_SECONDS = 0.25
RETRY_DELAY_SECONDS = 2
MAX_DEFERRED_ENTRIES = 50_000


class HistoryRecorder:
    """Appends to the history: `write` commits before it returns, and `write_deferred` batches outcome records."""

    def __init__(self, notify_daemon: Callable[[object], None]) -> None:
        self._notify_daemon = notify_daemon
        self._loop = asyncio.get_running_loop()
        self._writer: HistoryWriter | None = None
        self._deferred_entries: list[HistoryEntry] = []
        self._flush_timer: asyncio.TimerHandle | None = None
        self._notify_timer: asyncio.TimerHandle | None = None

    def write(self, entries: Collection[HistoryEntry], durably: bool = False) -> int:
        """Commit `entries` and return the id of the first. If it raises HistoryError, the call must not run."""
        try:
            writer = self._writer or self.open()
            first_id = writer.append_durably(entries) if durably else writer.append(entries)
        except HistoryError as error:
            self._notify_daemon(HistoryFailed(str(error), error.is_damaged))
            raise
        if self._notify_timer is None:
            self._notify_timer = self._loop.call_later(NOTIFY_DELAY_SECONDS, self._notify_appended)
        return first_id

    def open(self) -> HistoryWriter:
        writer = HistoryWriter()
        writer.append([(STARTED, {"time": time.time()})])
        self._writer = writer
        return writer

    def write_deferred(self, history_id: int | None, fields: Json) -> None:
        if len(self._deferred_entries) < MAX_DEFERRED_ENTRIES:
            self._deferred_entries.append((history_id, fields))
        if self._flush_timer is None:
            self._flush_timer = self._loop.call_later(FLUSH_DELAY_SECONDS, self.flush)
            if self._writer:
                self._writer.acquire_read_lock()

    def flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        self._flush_timer = None
        if self._writer:
            self._writer.release_read_lock()
        try:
            if self._deferred_entries:
                self.write(self._deferred_entries)
            self._deferred_entries = []
        except DoorlatchError:
            self._flush_timer = self._loop.call_later(RETRY_DELAY_SECONDS, self.flush)

    def _notify_appended(self) -> None:
        self._notify_timer = None
        self._notify_daemon(HistoryAppended())
