"""The daemon's components, as `bootstrap` has wired them. Only `api` and `bootstrap` may receive all of them."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from doorlatch_bridge.ipc.messages import ConnectionOpened, ServerState
from doorlatch_daemon.approvals.calls import ApprovalService
from doorlatch_daemon.approvals.confirmations import ConfirmationQueue
from doorlatch_daemon.approvals.pin_review import PinReviewer
from doorlatch_daemon.messages import DaemonRole
from doorlatch_daemon.runtime.bridge_supervisor import BridgeSupervisor
from doorlatch_daemon.runtime.events import FrontendRegistry, HealthIssues, Notifier
from doorlatch_daemon.services.app_setup.service import AppSetupService
from doorlatch_daemon.services.audit_export.service import AuditExportService
from doorlatch_daemon.services.consent_scheduler import ConsentScheduler
from doorlatch_daemon.services.history_maintenance import HistoryMaintenance
from doorlatch_daemon.services.http_access import HttpAccess
from doorlatch_daemon.services.managed_rules import ManagedRulesService
from doorlatch_daemon.services.oauth.service import OAuthService
from doorlatch_daemon.services.policy_check import PolicyChecker
from doorlatch_daemon.services.settings_review import SettingsReviewer
from doorlatch_daemon.services.slack.service import SlackService
from doorlatch_daemon.services.views import ViewPublisher
from doorlatch_daemon.state.bridge_config import ConfigPublisher
from doorlatch_daemon.state.connections import ConnectionRegistry
from doorlatch_daemon.state.history import HistoryStore
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.pins import PinStore
from doorlatch_daemon.state.settings import SettingsStore


@dataclass(kw_only=True, eq=False, repr=False)
class Daemon:
    """The components of the per-user background service. All of them run on one event loop."""

    role: DaemonRole
    quitting: asyncio.Event
    exit_stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    commands: dict[type[Any], Callable[[Any], Any]] = field(default_factory=dict)  # handlers, by message type

    notifier: Notifier
    health_issues: HealthIssues
    frontends: FrontendRegistry
    bridge: BridgeSupervisor

    keys: KeyStore
    settings: SettingsStore
    pins: PinStore
    history: HistoryStore
    connection_registry: ConnectionRegistry
    config: ConfigPublisher

    approvals: ApprovalService
    confirmations: ConfirmationQueue
    pin_reviewer: PinReviewer

    app_setup: AppSetupService
    audit_export: AuditExportService
    consent_scheduler: ConsentScheduler
    history_maintenance: HistoryMaintenance
    http_access: HttpAccess
    managed_rules: ManagedRulesService
    oauth: OAuthService
    policy_checker: PolicyChecker
    settings_reviewer: SettingsReviewer
    slack: SlackService
    views: ViewPublisher

    @property
    def connections(self) -> dict[str, ConnectionOpened]:
        return self.connection_registry.connections

    @property
    def server_states(self) -> dict[str, ServerState]:
        return self.connection_registry.server_states
