"""Publish the daemon's state to the front ends."""

import asyncio

from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.approvals.confirmations import ConfirmationQueue
from doorlatch_daemon.messages.view import DaemonView
from doorlatch_daemon.runtime.events import HealthIssues, IsolatedSignal
from doorlatch_daemon.state.connections import ConnectionRegistry
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore


class ViewPublisher:
    """Builds the DaemonView, and emits `updated` once per event loop iteration in which an update was scheduled."""

    def __init__(
        self,
        settings: SettingsStore,
        keys: KeyStore,
        approvals: ApprovalService,
        confirmations: ConfirmationQueue,
        connection_registry: ConnectionRegistry,
        health_issues: HealthIssues,
    ) -> None:
        self._settings = settings
        self._keys = keys
        self._approvals = approvals
        self._confirmations = confirmations
        self._connection_registry = connection_registry
        self._health_issues = health_issues
        self._is_update_scheduled = False
        self.updated = IsolatedSignal[DaemonView]()  # one front end's failure must not hide prompts from the others

    def get_view(self) -> DaemonView:
        calls = self._approvals.list_prompts()
        pending = [prompt for prompt in calls if prompt.kind == "call"]
        inbox = [prompt for prompt in reversed(calls) if prompt.kind != "call"]
        return DaemonView(
            self._settings.current,
            (*pending, *self._confirmations.prompts.values(), *inbox),
            tuple(self._approvals.queue.grants.values()),
            tuple(self._connection_registry.connections.values()),
            tuple(self._connection_registry.server_states.values()),
            tuple(self._keys.vault.names),
            self._health_issues.messages,
            self._settings.is_stopped,
            bool(self._keys.redaction_error),
            not self._keys.can_verify_signatures,
        )

    def schedule_update(self) -> None:
        if not self._is_update_scheduled:
            self._is_update_scheduled = True
            asyncio.get_running_loop().call_soon(self._publish)

    def _publish(self) -> None:
        self._is_update_scheduled = False
        self.updated.emit(self.get_view())
