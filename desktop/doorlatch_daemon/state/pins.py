"""The pins: the accepted tool definitions and instructions of each server."""

from collections.abc import Iterable

from doorlatch_core.policy.pins import ALL_SERVERS, DefinitionSnapshot, Pins
from doorlatch_core.secrets.signed_files import SignedFile
from doorlatch_core.tool import Json
from doorlatch_daemon.runtime.events import Signal
from doorlatch_daemon.state.keys import KeyStore


class PinStore:
    """Holds the Pins, and keeps them in a signed file."""

    def __init__(self, keys: KeyStore, is_read_only: bool) -> None:
        self._keys = keys
        self._is_read_only = is_read_only
        self.changed = Signal[()]()
        self._signed_file = SignedFile("pins", Pins)
        self.current = Pins()
        self._unsaved_snapshots: list[DefinitionSnapshot] = []  # pinned while there was no signing key
        self.accepted_digests: dict[str, frozenset[str]] = {}

    def load(self, skip_verification: bool) -> None:
        keys = self._keys.current
        state, stored = self._signed_file.read(None if skip_verification else keys.signing_key)
        is_lost = state == "broken" or (state == "missing" and not keys.is_first_run)
        # Which servers had pins is unknown: the settings may be lost too, or may have come from --config.
        self.current = stored or Pins(distrusted=[ALL_SERVERS] if is_lost else [])
        for snapshot in self._unsaved_snapshots:
            if not (self.current.list_pinned_snapshots(snapshot) or self.current.is_distrusted(snapshot.server)):
                self.current.accept_snapshot(snapshot)
        self.accepted_digests = self.current.get_accepted_digests()
        if (state != "intact" or self._unsaved_snapshots) and not self._is_read_only:
            self._save()

    def get_pinned_tools(self, server: str) -> list[Json]:
        """Return the accepted definition of each tool that `server` has offered."""
        snapshots = (
            snapshot for snapshot in self.current.snapshots.get(server, {}).values() if snapshot.part == "tools"
        )
        return list({tool["name"]: tool for snapshot in snapshots for tool in snapshot.definitions}.values())

    def list_tool_names(self, servers: Iterable[str]) -> dict[str, list[str]]:
        """The merged server uses these names, so that an exposed name does not depend on which servers are running."""
        return {server: [tool["name"] for tool in self.get_pinned_tools(server)] for server in servers}

    def remove_servers(self, servers: Iterable[str]) -> None:
        pinned = self.current.snapshots.keys() & set(servers)
        for server in pinned:
            del self.current.snapshots[server]
            self.accepted_digests.pop(server, None)
        if pinned:
            self._save()

    def accept_snapshot(self, snapshot: DefinitionSnapshot) -> None:
        self.current.accept_snapshot(snapshot)
        self._unsaved_snapshots.append(snapshot)
        self._save()
        self.accepted_digests[snapshot.server] = self.current.get_server_digests(snapshot.server)
        self.changed.emit()

    def _save(self) -> None:
        if key := self._keys.current.signing_key:
            self._signed_file.write(key, self.current)
            self._unsaved_snapshots = []
