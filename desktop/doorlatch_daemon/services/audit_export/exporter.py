"""Export the history to one destination. The cursor advances only after the records are delivered."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.directories import get_state_path
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.history.exporters.cursor import CursorStore, read_batch
from doorlatch_core.history.exporters.file import append_records
from doorlatch_core.history.exporters.records import ExportError
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_core.settings.validation import LOOPBACK_HOSTS
from doorlatch_core.tool import Json
from doorlatch_daemon.messages.team import AuditDestination, AuditExportState
from doorlatch_daemon.runtime.events import HealthIssues, Notifier, Signal
from doorlatch_daemon.state.history import HistoryStore
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.secret_references import resolve_secrets
from doorlatch_daemon.state.settings import SettingsStore

if TYPE_CHECKING:
    from doorlatch_core.history.exporters.otlp import OtlpExporter

RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 10)  # between the starts of consecutive attempts
MAX_RETRY_SECONDS = 14  # also caps the collector's Retry-After
FAILURES_BEFORE_HEALTH_ISSUE = 3
BATCH_DELAY_SECONDS = 0.5


class AuditExporter:
    """Delivers new history records to one file or OTLP collector, retrying with back-off."""

    def __init__(
        self,
        destination: AuditDestination,
        history: HistoryStore,
        keys: KeyStore,
        settings: SettingsStore,
        notifier: Notifier,
        health_issues: HealthIssues,
    ) -> None:
        self._history = history
        self._keys = keys
        self._settings = settings
        self._notifier = notifier
        self._health_issues = health_issues
        self.changed = Signal[()]()
        self._cursor_store = CursorStore(destination.address)
        self._has_new_records = asyncio.Event()
        self._is_closing = asyncio.Event()
        self._collector: OtlpExporter | None = None
        self._error_message: str | None = None
        self.destination = destination
        with suppress(DoorlatchError):  # create the cursor now, so that a history rotated later is exported
            self._cursor_store.load()
        self._has_new_records.set()
        self._task = create_background_task(self._run())

    @property
    def state(self) -> AuditExportState:
        kind, address = self.destination.kind, self.destination.address
        location = address if kind == "file" else urlsplit(address).netloc.rpartition("@")[2]
        return AuditExportState(kind, sanitize_line(location), self.destination.required, self._error_message)

    def wake(self) -> None:
        self._has_new_records.set()

    def stop(self) -> None:
        self._task.cancel()
        self._health_issues.set_issue(self.destination.address, None)

    async def finish(self, timeout_seconds: float) -> None:
        """Make one last attempt. Records that it does not deliver are exported at the next start."""
        self._is_closing.set()
        self._has_new_records.set()
        await asyncio.wait([self._task], timeout=timeout_seconds)
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        failure_count, is_last_attempt = 0, False
        try:
            while not is_last_attempt:
                await self._has_new_records.wait()
                self._has_new_records.clear()
                start_time, is_last_attempt = time.monotonic(), self._is_closing.is_set()
                try:
                    await self._export_pending()
                    failure_count, delay_seconds = 0, BATCH_DELAY_SECONDS
                    self._report_result(None, failure_count)
                except Exception as error:
                    failure_count, delay_seconds = failure_count + 1, _compute_retry_delay(failure_count, error)
                    self._report_result(error, failure_count)
                    self._has_new_records.set()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_closing.wait(), start_time + delay_seconds - time.monotonic())
        finally:
            if self._collector:
                await self._collector.close()

    async def _export_pending(self) -> None:
        deliver = self._append_to_file if self.destination.kind == "file" else self._send_to_collector
        cursor = self._cursor_store.load()
        if self._cursor_store.is_damaged:
            await asyncio.to_thread(self._cursor_store.save, cursor)
            text = _("The record of what was copied to {place} was damaged, so the history is being copied again.")
            self._notifier.notify_and_record(text.format(place=self.state.location))
        while True:
            batch = await self._history.run_without_rotation(partial(read_batch, cursor))
            if batch.records:
                await deliver(batch.records)
            if batch.end != cursor:
                cursor = batch.end
                await asyncio.to_thread(self._cursor_store.save, cursor)
            if batch.is_last:
                return

    async def _append_to_file(self, records: list[Json]) -> None:
        path = Path(self.destination.address).resolve()
        if path.is_relative_to(Path(get_state_path()).resolve()) or path == self._settings.file.resolve():
            raise ExportError(_("That is one of Doorlatch's own files. Choose another."))
        await asyncio.to_thread(append_records, path, records)

    async def _send_to_collector(self, records: list[Json]) -> None:
        fill = partial(resolve_secrets, self._keys, self._settings, is_managed=self.destination.required)
        endpoint = fill(self.destination.address)
        headers = {name: fill(text) for name, text in self.destination.headers.items()}
        if _has_token(self.destination) and not _is_private_in_transit(endpoint):
            raise ExportError(_("Its token would cross the network unencrypted. Change the address to https://."))
        self._collector = self._collector or await asyncio.to_thread(_create_collector)
        if dropped := await self._collector.send(endpoint, headers, records):
            # Not recorded, since a note about it would be sent and dropped in turn.
            text = _("{place} dropped {count:,} records of the history. Tell whoever runs it.")
            self._notifier.notify_user(text.format(place=self.state.location, count=dropped))
            logging.getLogger(__name__).info("A collector dropped records: %s, count=%d", self.state.location, dropped)

    def _report_result(self, error: Exception | None, failure_count: int) -> None:
        if error and not isinstance(error, DoorlatchError):
            logging.getLogger(__name__).error("The history could not be copied", exc_info=error)
            error = DoorlatchError(_("Doorlatch met a fault of its own. Please report it."))
        text = _("The history is not reaching {place}. {why} Nothing is lost: Doorlatch keeps trying.")
        error_message = (
            self._keys.redactor.redact_text(text.format(place=self.state.location, why=error)) if error else None
        )
        if error_message and failure_count == FAILURES_BEFORE_HEALTH_ISSUE:
            logging.getLogger(__name__).info("The history could not be copied: %s", error_message)
        if error_message != self._error_message:
            self._error_message = error_message
            self.changed.emit()
        self._health_issues.set_issue(
            self.destination.address, error_message if failure_count >= FAILURES_BEFORE_HEALTH_ISSUE else None
        )


def _compute_retry_delay(earlier_failures: int, error: Exception) -> float:
    """Add jitter, as OTLP requires, so that many clients do not retry at the same time."""
    delay_seconds = RETRY_DELAYS_SECONDS[min(earlier_failures, len(RETRY_DELAYS_SECONDS) - 1)] * random.uniform(0.7, 1)
    requested_seconds = error.retry_after if isinstance(error, ExportError) else 0
    return min(max(delay_seconds, requested_seconds), MAX_RETRY_SECONDS)


def _has_token(destination: AuditDestination) -> bool:
    texts = [destination.address, *destination.headers.values()]
    _masked, holds_token = mask_value([destination.address, destination.headers])
    return holds_token or any(map(PLACEHOLDER.search, texts))


def _is_private_in_transit(endpoint: str) -> bool:
    parts = urlsplit(endpoint)
    return parts.scheme == "https" or parts.hostname in LOOPBACK_HOSTS


def _create_collector() -> OtlpExporter:
    from doorlatch_core.history.exporters.otlp import OtlpExporter  # slow to import

    return OtlpExporter()
