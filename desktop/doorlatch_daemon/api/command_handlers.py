"""The daemon's handlers for command-line requests."""

import os

from doorlatch_bridge.ipc.messages import ReadLog
from doorlatch_core.base.errors import DoorlatchError, SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.keys import SESSION_BUS
from doorlatch_core.settings.validation import OAUTH_SECRET_PREFIX
from doorlatch_daemon import messages
from doorlatch_daemon.container import Daemon
from doorlatch_daemon.messages import DaemonRole, DaemonStatus, HistoryVerification
from doorlatch_daemon.state.keys import UNLOCK_TIMEOUT_SECONDS


class CommandHandlers:
    """Handles the command messages for status, secrets, history, replay and `check`."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        daemon.commands |= {
            messages.Ping: self._on_ping,
            messages.StepAside: self._on_step_aside,
            messages.ShowWindow: self._on_show_window,
            messages.GetStatus: self._get_status,
            messages.GetServerLog: lambda message: daemon.bridge.call(ReadLog(message.server), str),
            messages.SetSecret: self._set_secret,
            messages.RemoveSecret: self._remove_secret,
            messages.ListSecrets: self._list_secrets,
            messages.VerifyHistory: self._verify_history,
            messages.DescribeReplay: lambda message: daemon.approvals.get_replayable(message.call).card,
            messages.ReplayCall: lambda message: daemon.approvals.replay(message.call),
            messages.CheckCall: daemon.policy_checker.check_call,
        }

    def _on_ping(self, ping: messages.Ping) -> bool:
        lacks_session_bus = ping.has_session_bus and SESSION_BUS not in os.environ
        return not (lacks_session_bus and self._on_step_aside(messages.StepAside()))

    def _on_step_aside(self, _: messages.StepAside) -> bool:
        if is_headless := not self._daemon.notifier.notified.has_listeners:
            self._daemon.quitting.set()
        return is_headless

    def _on_show_window(self, _: messages.ShowWindow) -> bool:
        window_requested = self._daemon.frontends.window_requested
        window_requested.emit()
        return window_requested.has_listeners

    async def _get_status(self, _: messages.GetStatus) -> DaemonStatus:
        daemon = self._daemon
        if daemon.role is DaemonRole.PERSISTENT and daemon.keys.current.backend == "locked":
            await daemon.keys.load(timeout_seconds=1)
        view = daemon.views.get_view()
        return DaemonStatus(
            daemon.role is DaemonRole.PERSISTENT,
            os.getpid(),
            daemon.bridge.pid,
            str(daemon.settings.file),
            view.settings,
            daemon.keys.current.backend,
            list(view.secret_names),
            view.is_stopped,
            list(view.health_issues),
            [prompt.card.headline for prompt in daemon.confirmations.prompts.values()],
            list(view.connections),
            list(view.servers),
            view.cannot_redact,
        )

    async def _set_secret(self, message: messages.SetSecret) -> None:
        await self._daemon.keys.load(UNLOCK_TIMEOUT_SECONDS)
        if message.name.startswith(OAUTH_SECRET_PREFIX):
            raise SettingsError(_("Names that start like that are kept for sign-ins. Choose another name."))
        self._daemon.keys.set_secret(message.name, message.value)
        self._daemon.notifier.notify_and_record(
            _("The token {name} was stored from a terminal.").format(name=message.name)
        )

    async def _remove_secret(self, message: messages.RemoveSecret) -> None:
        if message.name not in await self._list_secrets(messages.ListSecrets()):
            raise DoorlatchError(_("No token of that name is stored. `doorlatch secret list` shows the names."))
        await self._daemon.app_setup.remove_secret(message.name)
        self._daemon.notifier.notify_and_record(
            _("The token {name} was removed from a terminal.").format(name=message.name)
        )

    async def _list_secrets(self, _: messages.ListSecrets) -> list[str]:
        keys = self._daemon.keys
        await keys.load(UNLOCK_TIMEOUT_SECONDS)
        if not keys.can_verify_signatures:
            raise DoorlatchError(keys.vault.error_message)
        return keys.vault.names

    async def _verify_history(self, _: messages.VerifyHistory) -> HistoryVerification:
        return HistoryVerification(await self._daemon.history.verify(), self._daemon.keys.can_verify_signatures)
