"""Record which AI apps have connected since set-up, and report servers that are not protected."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from doorlatch_bridge.ipc.messages import ConnectionOpened
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.app_setup import formatting
from doorlatch_core.app_setup.discovery import AppConfigFile, ServerEntry
from doorlatch_core.app_setup.journal import read_journal, take_pending_notifications
from doorlatch_core.app_setup.plan import SetupPlan
from doorlatch_core.app_setup.status import FIXABLE_STATES, EntryStatus, record_connection, take_unreported_servers
from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardField, TextSpan
from doorlatch_daemon.approvals.confirmations import ConfirmationAction, ConfirmationQueue
from doorlatch_daemon.runtime.events import HealthIssues, Notifier
from doorlatch_daemon.runtime.jobs import ScheduledTask
from doorlatch_daemon.services.app_setup.service import AppSetupService

if TYPE_CHECKING:
    from doorlatch_daemon.runtime.file_watcher import FileWatcher

UNPROTECTED_SERVERS_KEY, HEALTH_ISSUE_KEY = "unprotected servers", "set-up record"
UNPROTECTED_WARNING = _("Until a server is protected, the app can change things through it without asking you.")

type _EntryKey = tuple[Path, tuple[str, ...]]


class AppConfigMonitor:
    """Watches the AI apps' config files and offers to protect each new unprotected server."""

    def __init__(
        self,
        setup: AppSetupService,
        confirmations: ConfirmationQueue,
        notifier: Notifier,
        health_issues: HealthIssues,
        quitting: asyncio.Event,
    ) -> None:
        self._setup = setup
        self._confirmations = confirmations
        self._notifier = notifier
        self._health_issues = health_issues
        self._quitting = quitting
        self._lock = asyncio.Lock()
        self._scan_task = ScheduledTask(self._scan_config_files, _("New servers in your AI apps may go unnoticed."))
        self._config_files: list[AppConfigFile] = []
        self._watcher: FileWatcher | None = None
        self._unprotected_servers: dict[_EntryKey, EntryStatus] = {}  # those that the open confirmation lists
        self._protection_plan = SetupPlan()

    def on_connection_opened(self, connection: ConnectionOpened) -> None:
        create_background_task(self._record_connection(connection))

    async def close(self) -> None:
        self._stop_watching()
        await self._scan_task.close()

    async def _record_connection(self, connection: ConnectionOpened) -> None:
        try:
            if await asyncio.to_thread(record_connection, connection.app, connection.server):
                self._setup.statuses_changed.emit()
        except DoorlatchError as error:
            self._health_issues.set_issue(HEALTH_ISSUE_KEY, str(error))

    def schedule_scan(self) -> None:
        self._scan_task.schedule_within(0)

    async def _scan_config_files(self) -> None:
        async with self._lock:
            try:
                self._watch_config_files(await asyncio.to_thread(lambda: read_journal().list_config_files()))
                for text in await asyncio.to_thread(take_pending_notifications):
                    self._notifier.notify_user(sanitize_line(text))
                await self._report_unprotected(await asyncio.to_thread(take_unreported_servers))
                self._health_issues.set_issue(HEALTH_ISSUE_KEY, None)
            finally:
                self._setup.statuses_changed.emit()

    def _watch_config_files(self, config_files: list[AppConfigFile]) -> None:
        if config_files != self._config_files and not self._quitting.is_set():
            from doorlatch_daemon.runtime.file_watcher import FileWatcher

            self._stop_watching()
            self._config_files, self._watcher = (
                config_files,
                FileWatcher([config_file.path for config_file in config_files], self.schedule_scan),
            )

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()

    async def _report_unprotected(self, new_servers: list[EntryStatus]) -> None:
        if unfixable := [status for status in new_servers if status.state not in FIXABLE_STATES]:
            self._notifier.notify_and_record(formatting.format_unprotected_servers(unfixable))
        if fixable := [status for status in new_servers if status.state in FIXABLE_STATES]:
            self._notifier.record_note(formatting.format_unprotected_servers(fixable))
            self._unprotected_servers |= {(status.file, status.keys): status for status in fixable}
        if not self._unprotected_servers:
            return
        config_files = [
            config_file
            for config_file in self._config_files
            if any(config_file.path == file for file, _keys in self._unprotected_servers)
        ]
        plan = await self._setup.build_plan(
            config_files, lambda entry: _get_entry_key(entry) in self._unprotected_servers
        )
        if plan.error_messages and not plan.changes:
            return  # the file may be partly written
        self._protection_plan = plan
        for entry, reason in plan.skipped_entries:
            if status := self._unprotected_servers.get(_get_entry_key(entry)):
                self._notifier.notify_and_record(
                    formatting.format_unprotected_servers([status._replace(reason=reason)])
                )
        remaining = [_get_entry_key(change.entry) for change in self._protection_plan.changes]
        self._unprotected_servers = {
            key: status for key, status in self._unprotected_servers.items() if key in remaining
        }
        if self._unprotected_servers:
            self._confirmations.request(
                UNPROTECTED_SERVERS_KEY,
                self._build_card(),
                ConfirmationAction(_("Protect"), self._apply_protection_plan),
            )
        else:
            self._confirmations.withdraw(UNPROTECTED_SERVERS_KEY)

    def _build_card(self) -> Card:
        sentence = TextSpan(formatting.format_unprotected_servers(list(self._unprotected_servers.values())))
        fields = (
            CardField(change.entry.config_file.app.name, formatting.format_change(change, self._protection_plan))
            for change in self._protection_plan.changes
        )
        return Card((sentence,), warnings=(UNPROTECTED_WARNING,), fields=tuple(fields))

    async def _apply_protection_plan(self, answer: ApprovalAnswer) -> None:
        plan = self._protection_plan  # the plan that the card displayed
        self._unprotected_servers = {}  # otherwise a scan in progress would ask again
        async with self._lock:
            outcome = await self._setup.apply_plan(plan, answer.by)
        sentences = [_("Protected."), formatting.format_restart_request(outcome.changed)] if outcome.changed else []
        self._notifier.notify_user(" ".join([*sentences, *outcome.error_messages]))
        self.schedule_scan()


def _get_entry_key(entry: ServerEntry) -> _EntryKey:
    return entry.config_file.path, entry.keys
