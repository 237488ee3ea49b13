"""Pins: each tool's whole definition, and a server's instructions, as first seen or last accepted.

A server may expose different tools to different client types or in different directories, so pins are kept for each
such context. A definition that was accepted in one context is accepted in all.
"""

from functools import cached_property
from typing import Literal

import msgspec
from msgspec import Struct, structs

from doorlatch_core.origin import ClientHandshake
from doorlatch_core.policy.definitions import digest_definition
from doorlatch_core.tool import Json

DefinitionPart = Literal["tools", "instructions"]
MAX_CONTEXTS = 100
MAX_REFERENCE_SNAPSHOTS = 3
ALL_SERVERS = "*"


class DefinitionSnapshot(Struct, frozen=True, dict=True):
    """The definitions that a server exposed to one client type. Instructions are one {"name", "text"}, or none."""

    server: str
    part: DefinitionPart
    handshake: ClientHandshake = msgspec.field(name="greeting")
    cwd: str
    definitions: list[Json]

    @property
    def client_key(self) -> str:
        return f"{self.part} for {self.handshake.capabilities_digest}"

    @property
    def context_key(self) -> str:
        return f"{self.client_key} in {self.cwd}"

    @property
    def names(self) -> set[str]:
        return {definition["name"] for definition in self.definitions}

    @cached_property
    def digests(self) -> list[str]:
        return list(map(digest_definition, self.definitions))


class Pins(Struct):
    """The accepted definitions of every server."""

    # by server, then by context key
    snapshots: dict[str, dict[str, DefinitionSnapshot]] = msgspec.field(default={}, name="offers")
    distrusted: list[str] = []  # servers whose pins were lost, or ALL_SERVERS: no trust on first use

    def is_distrusted(self, server: str) -> bool:
        return server in self.distrusted or ALL_SERVERS in self.distrusted

    def get_accepted_digests(self) -> dict[str, frozenset[str]]:
        """Return each server's client keys and accepted definition digests, which is all that the bridge needs."""
        return {server: self.get_server_digests(server) for server in self.snapshots}

    def list_pinned_snapshots(self, snapshot: DefinitionSnapshot) -> list[DefinitionSnapshot]:
        """Return the pinned snapshots of the same server and part, the one with the same context key last."""
        same_part = [
            pinned for pinned in self.snapshots.get(snapshot.server, {}).values() if pinned.part == snapshot.part
        ]
        return sorted(same_part, key=lambda pinned: pinned.context_key == snapshot.context_key)

    def get_reference_snapshots(self, snapshot: DefinitionSnapshot) -> list[DefinitionSnapshot]:
        """Return up to MAX_REFERENCE_SNAPSHOTS pinned snapshots to fetch again before `snapshot` is accepted
        automatically.

        Return an empty list if nothing is pinned or if its `context_key` is already pinned.
        """
        earlier = self.list_pinned_snapshots(snapshot)
        if not earlier or earlier[-1].context_key == snapshot.context_key:
            return []
        differing = {definition["name"] for definition in self.list_unaccepted(snapshot)}
        return [pinned for pinned in earlier if pinned.names & differing][-MAX_REFERENCE_SNAPSHOTS:] or earlier[-1:]

    def list_unaccepted(self, snapshot: DefinitionSnapshot) -> list[Json]:
        accepted = self.get_server_digests(snapshot.server)
        return [
            definition
            for definition, digest in zip(snapshot.definitions, snapshot.digests, strict=True)
            if digest not in accepted
        ]

    def accept_snapshot(self, snapshot: DefinitionSnapshot) -> None:
        """Absent tools keep their pins, so that a tool that disappears and returns needs no review."""
        by_context, names = self.snapshots.setdefault(snapshot.server, {}), snapshot.names
        before = by_context.pop(snapshot.context_key, snapshot).definitions
        kept = [definition for definition in before if definition["name"] not in names]
        by_context[snapshot.context_key] = structs.replace(snapshot, definitions=[*kept, *snapshot.definitions])
        if len(by_context) > MAX_CONTEXTS:
            del by_context[next(key for key, pinned in by_context.items() if pinned.part == snapshot.part)]

    def get_server_digests(self, server: str) -> frozenset[str]:
        snapshots = self.snapshots.get(server, {}).values()
        return frozenset(digest for snapshot in snapshots for digest in (snapshot.client_key, *snapshot.digests))


def extract_instructions(result: Json) -> list[Json]:
    return [{"name": "instructions", "text": result["instructions"]}] if result.get("instructions") else []
