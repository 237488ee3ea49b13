"""`DaemonApi`, the only view of the daemon that a front end has."""

from collections.abc import Callable

from doorlatch_core.approvals.queue import ApprovalAnswer
from doorlatch_daemon.api.approvals import ApprovalOperations
from doorlatch_daemon.api.apps import AppOperations
from doorlatch_daemon.api.consent import ConsentOperations
from doorlatch_daemon.api.history import HistoryOperations
from doorlatch_daemon.api.http import HttpOperations
from doorlatch_daemon.api.rules import RuleOperations
from doorlatch_daemon.api.secrets import SecretOperations
from doorlatch_daemon.api.servers import ServerOperations
from doorlatch_daemon.api.settings import SettingsOperations
from doorlatch_daemon.api.team import TeamOperations
from doorlatch_daemon.container import Daemon
from doorlatch_daemon.messages.view import DaemonView


class DaemonApi:
    """The operations that a front end in the daemon's process may use.

    Call them only on the daemon's event loop, where the callbacks also run. Other processes send the requests in
    `doorlatch_daemon.messages` instead, none of which can approve a call.
    """

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.approvals = ApprovalOperations(daemon)
        self.apps = AppOperations(daemon)
        self.consent = ConsentOperations(daemon)
        self.history = HistoryOperations(daemon)
        self.http = HttpOperations(daemon)
        self.rules = RuleOperations(daemon)
        self.secrets = SecretOperations(daemon)
        self.servers = ServerOperations(daemon)
        self.settings = SettingsOperations(daemon)
        self.team = TeamOperations(daemon)

    def get_view(self) -> DaemonView:
        return self._daemon.views.get_view()

    def submit_answer(self, prompt_id: str, revision: int, answer: ApprovalAnswer) -> bool:
        """Answer a prompt. Return False if it is gone, or if `revision` is not its current revision."""
        if prompt_id.isdigit():
            return self._daemon.approvals.submit_answer(int(prompt_id), revision, answer)
        return self._daemon.confirmations.submit_answer(prompt_id, revision, answer)

    def register_frontend(
        self,
        name: str,
        on_view: Callable[[DaemonView], object],
        on_notification: Callable[[str], object] | None = None,
        on_window_requested: Callable[[], object] | None = None,
    ) -> None:
        """Register a front end that can answer prompts. While none is registered, calls go straight to the inbox."""
        self._daemon.frontends.register(name)
        self._daemon.views.updated.connect(on_view)
        if on_notification:
            self._daemon.notifier.notified.connect(on_notification)
        if on_window_requested:
            self._daemon.frontends.window_requested.connect(on_window_requested)

    def unregister_frontend(self, name: str) -> None:
        """Record that `name` can no longer answer prompts. Its callbacks stay connected."""
        self._daemon.frontends.unregister(name)

    def unregister_all_frontends(self) -> None:
        """Move the pending calls to the inbox. Call this before the daemon closes, which would withdraw them."""
        for name in tuple(self._daemon.frontends.names):
            self.unregister_frontend(name)

    async def wait_until_quitting(self) -> None:
        await self._daemon.quitting.wait()
