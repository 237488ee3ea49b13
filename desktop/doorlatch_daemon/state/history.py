"""Sign the checkpoint of the history's hash chain, verify the chain, and rotate a damaged history."""

import asyncio
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from doorlatch_bridge.ipc.messages import HistoryFailed
from doorlatch_bridge.system.retry import FailureTracker, retry_until_success
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.history import damage_reports, integrity
from doorlatch_core.history.database import (
    CHAIN_START,
    NOTE,
    ChainPosition,
    HistoryError,
    archive_history,
    get_history_path,
    read_chain_head,
)
from doorlatch_core.history.integrity import CHECKPOINT_NAME, ChainCheckpoint
from doorlatch_core.history.reader import open_history
from doorlatch_core.history.retention import find_last_expired
from doorlatch_core.history.salvage import is_history_damaged
from doorlatch_core.history.writer import append_entry
from doorlatch_core.secrets.masking import mask_text
from doorlatch_core.secrets.signed_files import SignedFile
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.runtime.events import HealthIssues, Notifier, Signal
from doorlatch_daemon.state.keys import KeyStore

UNUSABLE_ISSUE_KEY, ALTERED_ISSUE_KEY = "history unusable", "history altered"
MAX_PENDING_NOTES = 1000
CLOSE_TIMEOUT_SECONDS = 2


class HistoryStore:
    """Appends to the history, and signs, verifies, prunes and rotates it."""

    def __init__(
        self,
        keys: KeyStore,
        bridge: BridgeSupervisor,
        notifier: Notifier,
        health_issues: HealthIssues,
        quitting: asyncio.Event,
        is_read_only: bool,
    ) -> None:
        self._keys = keys
        self._bridge = bridge
        self._notifier = notifier
        self._health_issues = health_issues
        self._quitting = quitting
        self._is_read_only = is_read_only
        self.replaced = Signal[()]()  # the file is being rotated or was replaced, so call ids start again
        self._signed_file = SignedFile(CHECKPOINT_NAME, ChainCheckpoint)
        self._checkpoint_lock = asyncio.Lock()  # held to change the checkpoint
        self._rotation_lock = asyncio.Lock()  # held during long reads, which must not delay signing
        self._is_signing_scheduled = False
        self._inode: int | None = None
        self._checkpoint = ChainCheckpoint()
        self.appended = Signal[()]()
        self.retention_holds: list[Callable[[sqlite3.Connection], int]] = []  # each returns the first seq to retain
        self._loop = asyncio.get_running_loop()
        self._pending_notes: deque[str] = deque(maxlen=MAX_PENDING_NOTES)
        self._signing_failures = FailureTracker(_("The newest calls in the history are not protected against changes."))
        self._signing_retry: asyncio.TimerHandle | None = None
        self._damage_check: asyncio.Task[None] | None = None
        self._damage_check_lock = asyncio.Lock()

    def listen_for_damage(self) -> None:
        """Check the file whenever a reader in this process reports damage, until `close` is called."""
        damage_reports.damage_listeners.append(self._on_damage_report)

    def load(self, skip_verification: bool) -> None:
        keys = self._keys.current
        state, stored = self._signed_file.read(None if skip_verification else keys.signing_key)
        self._checkpoint = stored or ChainCheckpoint()
        if state == "broken" or (
            state == "missing" and keys.signing_key and not (keys.is_first_run or skip_verification)
        ):
            self._checkpoint = ChainCheckpoint(
                integrity_error=_("The seal on the history was removed or changed, so it cannot be trusted.")
            )
        self._health_issues.set_issue(ALTERED_ISSUE_KEY, self._checkpoint.integrity_error)
        try:
            is_empty = _run_with_connection(read_chain_head) == CHAIN_START
        except HistoryError as error:
            if not self._is_read_only:
                self.on_failure(HistoryFailed(str(error), error.is_damaged))
            return
        if was_emptied := is_empty and self._checkpoint.head != CHAIN_START:
            integrity_error = self._checkpoint.integrity_error or _(
                "The history was shortened: its file was removed or emptied."
            )
            self._checkpoint = ChainCheckpoint(integrity_error=integrity_error)
            self._health_issues.set_issue(ALTERED_ISSUE_KEY, integrity_error)
        if (state != "intact" or was_emptied) and not self._is_read_only:
            self._save_checkpoint(self._checkpoint)
        damage_reports.dispatch_damage_report()

    def append_record(self, call: int, **fields: object) -> None:
        append_entry(call, **fields)
        self.on_appended()

    def record_note(self, text: str) -> None:
        """A note that cannot be written now is written once the history is usable again."""
        self._pending_notes.append(mask_text(self._keys.redactor.redact_text(text)))
        self._write_pending_notes()

    def on_appended(self, _: object = None) -> None:
        self._health_issues.set_issue(UNUSABLE_ISSUE_KEY, None)
        self.appended.emit()
        self._schedule_signing()

    def on_failure(self, failure: HistoryFailed) -> None:
        self._health_issues.set_issue(UNUSABLE_ISSUE_KEY, failure.message)
        if failure.damaged:
            self._start_damage_check()

    async def sign_checkpoint(self) -> None:
        async with self._checkpoint_lock:
            self._write_pending_notes()
            self._is_signing_scheduled = False
            if self._signing_retry:
                self._signing_retry.cancel()
            try:
                self._save_checkpoint(
                    await asyncio.to_thread(
                        _run_with_connection,
                        lambda connection: integrity.advance_checkpoint(connection, self._checkpoint),
                    )
                )
                previous_inode, self._inode = self._inode, _get_history_inode()
            except Exception as error:
                self._signing_retry = self._loop.call_later(
                    self._signing_failures.record_failure(error), self._schedule_signing
                )
                return
            self._signing_failures.record_success()
            if previous_inode not in (None, self._inode):  # the bridge is writing to a file that is gone
                self._bridge.restart()
                self.replaced.emit()

    async def verify(self) -> str | None:
        """Return the integrity error, or None if the history is intact. A damaged history is rotated."""
        try:
            integrity_error = await self.run_without_rotation(self._find_integrity_error)
        except HistoryError as error:
            if not error.is_damaged:
                raise
            integrity_error = str(error)
        if (integrity_error or damage_reports.is_damage_reported()) and not self._is_read_only:
            await self._rotate_if_damaged()
            return self._checkpoint.integrity_error or integrity_error
        return integrity_error

    async def run_without_rotation[T](self, work: Callable[[], T]) -> T:
        """Run `work` on a thread. The history is not rotated until it returns."""
        async with self._rotation_lock:
            return await asyncio.to_thread(work)

    async def remove_older_than(self, days: float, trust_clock: bool = False) -> None:
        """The new start is signed first, so that a crash during removal leaves a history that verifies."""
        self._keys.require_signing_key()

        def find_new_start(connection: sqlite3.Connection) -> ChainPosition:
            first_retained_seq = min([self._checkpoint.head.seq, *(hold(connection) for hold in self.retention_holds)])
            return (
                find_last_expired(connection, days, time.time(), first_retained_seq, trust_clock)
                or self._checkpoint.start
            )

        async with self._rotation_lock:  # otherwise one history's start could be signed into the next
            start = await asyncio.to_thread(_run_with_connection, find_new_start)
            if start.seq > self._checkpoint.start.seq:
                # Removing entries must not remove the evidence of an edit to them.
                integrity_error = await asyncio.to_thread(self._find_integrity_error)
                async with self._checkpoint_lock:
                    self._save_checkpoint(
                        structs.replace(
                            self._checkpoint,
                            start=start,
                            integrity_error=self._checkpoint.integrity_error or integrity_error,
                        )
                    )
                self.record_note(_("History older than {days:g} days was removed.").format(days=days))
            await asyncio.to_thread(
                _run_with_connection,
                lambda connection: integrity.delete_entries_through(connection, self._checkpoint.start),
            )

    async def rotate_history(self, damaged: bool = False) -> None:
        """Archive the history file. If `damaged`, the health issue remains until the user rotates the history."""
        async with self._rotation_lock, self._checkpoint_lock, self._bridge.suspend():
            text = (
                _("The history was damaged. It was kept as {file}. Exports include the calls that can still be read.")
                if damaged
                else _("The history was kept as {file}.")
            )
            self.replaced.emit()
            try:
                text = text.format(file=archive_history(damaged))
            except OSError as error:
                raise HistoryError(error) from error
            damage_reports.clear_damage_report()
            self._inode = None
            # Keep an earlier integrity error, or damaging the file would hide that it had been edited.
            self._checkpoint = ChainCheckpoint(
                integrity_error=" ".join(filter(None, (self._checkpoint.integrity_error, text))) if damaged else None
            )
            with suppress(DoorlatchError):  # the next signing retries, and reports the error
                self._save_checkpoint(self._checkpoint)
        self._notifier.notify_and_record(text)

    def _schedule_signing(self) -> None:
        if not self._is_signing_scheduled:
            self._is_signing_scheduled = True
            create_background_task(self.sign_checkpoint())

    def _write_pending_notes(self) -> None:
        try:
            while self._pending_notes:
                self.append_record(NOTE, note=self._pending_notes[0])
                self._pending_notes.popleft()
        except HistoryError as error:
            self.on_failure(HistoryFailed(str(error), error.is_damaged))

    def _on_damage_report(self) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            self._loop.call_soon_threadsafe(self._start_damage_check)

    def _start_damage_check(self) -> None:
        if not self._quitting.is_set() and (self._damage_check is None or self._damage_check.done()):
            summary = _("The history may be damaged, and could not be set aside.")
            self._damage_check = create_background_task(retry_until_success(self._rotate_if_damaged, summary))

    async def _rotate_if_damaged(self) -> None:
        """Confirm the damage first: a report may concern the search index, or a file that is already archived."""
        async with self._damage_check_lock:
            if await self.run_without_rotation(is_history_damaged):
                await self.rotate_history(damaged=True)
            else:
                damage_reports.clear_damage_report()

    async def close(self) -> None:
        damage_reports.damage_listeners.remove(self._on_damage_report)
        if self._damage_check:
            await asyncio.wait([self._damage_check], timeout=CLOSE_TIMEOUT_SECONDS)
            self._damage_check.cancel()

    def _find_integrity_error(self) -> str | None:
        return _run_with_connection(lambda connection: integrity.verify_history(connection, self._checkpoint))

    def _save_checkpoint(self, checkpoint: ChainCheckpoint) -> None:
        if key := self._keys.current.signing_key:
            self._signed_file.write(key, checkpoint)
        self._checkpoint = checkpoint
        self._health_issues.set_issue(ALTERED_ISSUE_KEY, checkpoint.integrity_error)


def _run_with_connection[T](work: Callable[[sqlite3.Connection], T]) -> T:
    with open_history() as history:
        return work(history.connection)


def _get_history_inode() -> int | None:
    return get_history_path().stat().st_ino if get_history_path().exists() else None
