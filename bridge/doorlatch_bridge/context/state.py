"""State that all connections of a bridge share."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from doorlatch_bridge.context.recorder import HistoryRecorder
from doorlatch_bridge.context.server_log import ServerLog
from doorlatch_bridge.ipc.messages import BridgeConfig
from doorlatch_bridge.ipc.rpc import RpcEndpoint
from doorlatch_core.approvals.queue import ApprovalDecision
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.policy.engine import PolicyEngine
from doorlatch_core.policy.rate_limits import RateLimiter
from doorlatch_core.secrets.redaction import SecretRedactor
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import list_placeholder_names
from doorlatch_core.tool import Json


class PendingApproval(NamedTuple):
    """A call that awaits approval: the future for its decision, and the function that runs its preview reads."""

    decision: asyncio.Future[ApprovalDecision]
    read_for_preview: Callable[[str, Json], Awaitable[Json]]


class ConfigSubscriber(Protocol):
    """A connection or listener that is notified of configuration changes and closed when the bridge exits."""

    def reconfigure(self) -> None: ...

    async def close(self) -> None: ...


class BridgeContext:
    """Holds the current configuration, the daemon connection, the recorder and other per-bridge state."""

    def __init__(self, daemon: RpcEndpoint) -> None:
        self.daemon = daemon
        self.config = BridgeConfig()
        self.engine = PolicyEngine()  # replaced with each configuration
        self._redactors: dict[str, SecretRedactor] = {}
        self.rate_limiter = RateLimiter()
        self.recorder = HistoryRecorder(daemon.send_notification)
        self.server_logs: defaultdict[str, ServerLog] = defaultdict(ServerLog)
        self.pending_approvals: dict[int, PendingApproval] = {}
        self.subscribers: set[ConfigSubscriber] = set()

    def apply_config(self, config: BridgeConfig) -> None:
        previous_config, self.config = self.config, config
        self.engine = self.engine.with_snapshot(config.build_policy_snapshot())
        if _get_redaction_inputs(config) != _get_redaction_inputs(previous_config):
            self._redactors = {}
        for subscriber in list(self.subscribers):
            subscriber.reconfigure()

    def resolve_approval(self, decision: ApprovalDecision) -> None:
        """Deliver `decision` to its call, if that still awaits one."""
        if (pending := self.pending_approvals.get(decision.call_id)) and not pending.decision.done():
            pending.decision.set_result(decision)

    def get_redactor(self, server: str) -> SecretRedactor:
        try:
            return self._redactors[server]
        except KeyError:
            secret_names = list_placeholder_names(self.config.settings.servers.get(server, ServerSettings()), "secret")
        self._redactors[server] = SecretRedactor(self.config.secrets, secret_names, self.config.unconfirmed_secrets)
        return self._redactors[server]

    def get_server_settings(self, name: str) -> ServerSettings:
        servers = self.config.settings.servers
        if name not in servers:
            server_list_text = f"It has: {', '.join(servers)}." if servers else "It has none yet."
            raise DoorlatchError(
                f"Doorlatch has no server called {name}. {server_list_text} "
                "Open Doorlatch to add it or, if it was added to the settings file, to accept that edit."
            )
        return servers[name]


def _get_redaction_inputs(config: BridgeConfig) -> object:
    return config.secrets, config.unconfirmed_secrets, config.settings
