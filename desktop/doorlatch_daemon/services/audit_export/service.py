"""Run one exporter for each audit destination in the settings and the managed rules."""

import asyncio
import sqlite3
import sys
from typing import TYPE_CHECKING

from doorlatch_bridge.ipc.messages import BridgeConfig
from doorlatch_daemon.messages.team import AuditDestination, AuditExportState
from doorlatch_daemon.runtime.events import HealthIssues, Notifier, Signal
from doorlatch_daemon.state.bridge_config import list_audit_destinations
from doorlatch_daemon.state.history import HistoryStore
from doorlatch_daemon.state.keys import KeyStore
from doorlatch_daemon.state.settings import SettingsStore

if TYPE_CHECKING:
    from doorlatch_daemon.services.audit_export.exporter import AuditExporter

FINAL_EXPORT_TIMEOUT_SECONDS = 3


class AuditExportService:
    """Starts and stops an AuditExporter for each configured destination."""

    def __init__(
        self,
        history: HistoryStore,
        keys: KeyStore,
        settings: SettingsStore,
        notifier: Notifier,
        health_issues: HealthIssues,
        quitting: asyncio.Event,
    ) -> None:
        self._history = history
        self._keys = keys
        self._settings = settings
        self._notifier = notifier
        self._health_issues = health_issues
        self._quitting = quitting
        self.changed = Signal[()]()
        self._desired_destinations: dict[str, AuditDestination] = {}
        self._exporters: dict[str, AuditExporter] = {}

    def get_states(self) -> tuple[AuditExportState, ...]:
        return tuple(exporter.state for exporter in self._exporters.values())

    def update_destinations(self, config: BridgeConfig) -> None:
        destinations = list_audit_destinations(self._settings.file, config.settings, config.managed)
        # If both name the same address, the managed destination comes last, so its headers are used.
        self._desired_destinations = {destination.address: destination for destination in destinations}

    def reconcile_exporters(self) -> None:
        """Start and stop exporters to match the destinations from `update_destinations`."""
        if self._quitting.is_set():
            return
        for address in self._exporters.keys() - self._desired_destinations.keys():
            self._exporters.pop(address).stop()
        for address, destination in self._desired_destinations.items():
            if address not in self._exporters:
                self._exporters[address] = self._start_exporter(destination)
            self._exporters[address].destination = destination

    def wake_exporters(self) -> None:
        for exporter in self._exporters.values():
            exporter.wake()

    def find_first_unexported(self, connection: sqlite3.Connection) -> int:
        from doorlatch_core.history.exporters.cursor import CursorStore, find_first_needed_seq

        cursors = (CursorStore(address).load() for address in self._desired_destinations)
        return min((find_first_needed_seq(connection, cursor) for cursor in cursors), default=sys.maxsize)

    async def close(self) -> None:
        await asyncio.gather(*(exporter.finish(FINAL_EXPORT_TIMEOUT_SECONDS) for exporter in self._exporters.values()))

    def _start_exporter(self, destination: AuditDestination) -> AuditExporter:
        from doorlatch_daemon.services.audit_export.exporter import AuditExporter  # slow to import

        exporter = AuditExporter(
            destination, self._history, self._keys, self._settings, self._notifier, self._health_issues
        )
        exporter.changed.connect(self.changed.emit)
        return exporter
