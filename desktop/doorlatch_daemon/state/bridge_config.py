"""Build the BridgeConfig from the daemon's state, and publish it when that state changes."""

import os
from collections.abc import Callable
from pathlib import Path

from doorlatch_bridge.ipc.messages import BearerToken, BridgeConfig, HttpListenerConfig
from doorlatch_core.policy import managed_file
from doorlatch_core.policy.engine import PolicyEngine, PolicySnapshot
from doorlatch_core.policy.managed import ManagedRules
from doorlatch_core.settings.model import Settings
from doorlatch_daemon.messages.team import AuditDestination
from doorlatch_daemon.runtime.events import Signal
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.pins import PinStore
from doorlatch_daemon.state.settings import SettingsStore

STOPPED_REASON = "the user has stopped all calls in Doorlatch"
INVALID_MANAGED_RULES = "the organisation's rules cannot be used until an administrator mends them. {reason}"
SECRETS_WITHHELD = (
    "The user has not yet accepted these settings. Ask them to answer Doorlatch's question, then try again."
)


class ConfigPublisher:
    """Emits the current BridgeConfig, and holds the PolicyEngine for it. `build_config` must have no side effects."""

    def __init__(self, build_config: Callable[[], BridgeConfig]) -> None:
        self._build_config = build_config
        self._engine = PolicyEngine()
        self._published_snapshot: PolicySnapshot | None = None
        self.published = Signal[BridgeConfig]()
        self.policy_changed = Signal[PolicySnapshot]()  # follows `published`, if the snapshot differs from the last

    def get_config(self) -> BridgeConfig:
        return self._build_config()

    def get_engine(self) -> PolicyEngine:
        """Return an engine for the current state. It is the same object until the snapshot changes."""
        if (snapshot := self._build_config().build_policy_snapshot()) != self._engine.snapshot:
            self._engine = self._engine.with_snapshot(snapshot)
        return self._engine

    def publish(self) -> None:
        config = self._build_config()
        self.published.emit(config)
        if (snapshot := config.build_policy_snapshot()) != self._published_snapshot:
            self._published_snapshot = snapshot
            self.policy_changed.emit(snapshot)


def build_bridge_config(
    settings: SettingsStore,
    keys: KeyStore,
    pins: PinStore,
    *,
    managed_rules: ManagedRules | None,
    managed_error: str | None,
    bearer_tokens: dict[str, BearerToken],
    http: HttpListenerConfig | None,
) -> BridgeConfig:
    """Return a snapshot that later changes to the stores do not affect. Nothing is written, started or stopped."""
    halt_reason = STOPPED_REASON if settings.is_stopped else None
    if managed_error:
        halt_reason = INVALID_MANAGED_RULES.format(reason=managed_error.removesuffix("."))
    protected_files = [str(settings.file)]
    if managed_rules or managed_error:
        protected_files.append(str(managed_file.MANAGED_FILE))
    # An audit file that names a directory by mistake must not protect everything in that directory.
    protected_files += [
        destination.address
        for destination in list_audit_destinations(settings.file, settings.current, managed_rules)
        if destination.kind == "file" and not os.path.isdir(destination.address)
    ]
    return BridgeConfig(
        settings=settings.current,
        secrets=dict(keys.vault.values),
        secrets_error=keys.vault.error_message or (SECRETS_WITHHELD if settings.is_withholding_secrets else None),
        pins=dict(pins.accepted_digests),
        protected_files=tuple(protected_files),
        is_unverified=not keys.can_verify_signatures,
        halt_reason=halt_reason,
        bearer_tokens=bearer_tokens,
        http=http,
        managed=managed_rules,
        unconfirmed_secrets=keys.vault.unconfirmed,
        redaction_error=keys.redaction_error,
    )


def list_audit_destinations(
    settings_file: Path, settings: Settings, managed_rules: ManagedRules | None
) -> list[AuditDestination]:
    """Return the user's destinations, then the managed ones. A relative path starts beside `settings_file`."""
    sections = [(settings.audit, False), *([(managed_rules.audit, True)] if managed_rules else [])]
    destinations = []
    for audit, is_required in sections:
        if audit.file:
            path = settings_file.parent / os.path.expanduser(audit.file.strip())
            destinations.append(AuditDestination("file", os.path.normpath(path), {}, is_required))
        if audit.otlp_endpoint:
            destinations.append(AuditDestination("otlp", audit.otlp_endpoint.strip(), audit.otlp_headers, is_required))
    return destinations
