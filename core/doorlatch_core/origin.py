"""The client's context for a call: enough to start its server again exactly as the app would."""

import msgspec
from msgspec import Struct

from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.tool import Json, as_object

META_PREFIX = "io.modelcontextprotocol/"


class ClientHandshake(Struct, frozen=True):
    """A client's `initialize` params (legacy protocol), or the `_meta` of each of its requests (modern protocol)."""

    initialize: Json | None = None
    meta: Json | None = None

    @property
    def capabilities_digest(self) -> str:
        if self.meta:
            return compute_digest(
                [self.meta.get(f"{META_PREFIX}protocolVersion"), self.meta.get(f"{META_PREFIX}clientCapabilities")]
            )
        params = self.initialize or {}
        return compute_digest([params.get("protocolVersion"), params.get("capabilities")])

    @property
    def client_name(self) -> str | None:
        info = (self.meta or {}).get(f"{META_PREFIX}clientInfo") or (self.initialize or {}).get("clientInfo")
        name = as_object(info).get("name")
        return name if isinstance(name, str) else None


class ClientContext(Struct, frozen=True):
    """The client's working directory, environment, handshake and roots."""

    cwd: str
    env: Json  # the values are strings, which need not be valid Unicode
    handshake: ClientHandshake = msgspec.field(default=ClientHandshake(), name="greeting")
    roots: list[Json] | None = None
