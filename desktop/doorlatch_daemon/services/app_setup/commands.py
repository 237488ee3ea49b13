"""The daemon's side of `doorlatch init` and `doorlatch undo`. Any process can run these, so the user is notified."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from doorlatch_core.app_setup import formatting
from doorlatch_core.app_setup.journal import queue_notification
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _, format_list
from doorlatch_daemon.messages.setup import ProtectApps, SetupReport, UndoSetup, decode_config_files
from doorlatch_daemon.runtime.events import Notifier
from doorlatch_daemon.services.app_setup.service import AppSetupService
from doorlatch_daemon.state.keys import UNLOCK_TIMEOUT_SECONDS, KeyStore

INIT_ACTOR, UNDO_ACTOR = _("The command `doorlatch init`"), _("The command `doorlatch undo`")


class SetupCommands:
    """Handles ProtectApps and UndoSetup."""

    def __init__(self, setup: AppSetupService, keys: KeyStore, notifier: Notifier) -> None:
        self._setup = setup
        self._keys = keys
        self._notifier = notifier

    async def protect_apps(self, message: ProtectApps) -> SetupReport:
        await self._keys.load(UNLOCK_TIMEOUT_SECONDS)
        if message.source:
            plan = await self._setup.build_plan_from_source(message.source)
        else:
            plan = await self._setup.build_plan(decode_config_files(message.config_files))
        report = SetupReport(formatting.format_plan(plan), not plan.is_empty, bool(plan.error_messages))
        if not report.has_work:
            return report
        self._setup.require_default_settings()
        if message.confirmed_plan not in (None, report.plan):
            raise DoorlatchError(_("Something changed while you were reading, so nothing was done. Run it again."))
        if message.apply:
            with self._capture_notifications() as notices:
                report.outcome = await self._setup.apply_plan(plan, INIT_ACTOR)
            report.outcome.notes += notices
            names = format_list(list(report.outcome.changed) or ["Doorlatch"])
            await self._notify_or_defer(
                _("{command} changed the settings of {names}.").format(command=INIT_ACTOR, names=names)
            )
        return report

    async def undo_setup(self, message: UndoSetup) -> SetupReport:
        await self._keys.load(UNLOCK_TIMEOUT_SECONDS)
        config_files = decode_config_files(message.config_files)
        preview = await self._setup.preview_undo(message.without_tokens, config_files)
        report = SetupReport(
            formatting.format_outcome(preview, _("Put back")), bool(preview.changed), bool(preview.error_messages)
        )
        if message.apply:
            report.outcome = await self._setup.undo(UNDO_ACTOR, message.without_tokens, config_files)
            if apps := list(report.outcome.changed):
                await self._notify_or_defer(
                    _("{command} took Doorlatch out of {names}.").format(command=UNDO_ACTOR, names=format_list(apps))
                )
        return report

    async def _notify_or_defer(self, text: str) -> None:
        if self._notifier.notified.has_listeners:
            self._notifier.notify_user(text)
        else:
            await asyncio.to_thread(queue_notification, _("While Doorlatch was closed: {text}").format(text=text))

    @contextmanager
    def _capture_notifications(self) -> Iterator[list[str]]:
        """Collect notifications for the reply, because a one-shot daemon has no front end to display them."""
        notices: list[str] = []
        self._notifier.notified.connect(notices.append)
        try:
            yield notices
        finally:
            self._notifier.notified.disconnect(notices.append)
