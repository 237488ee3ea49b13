"""The interfaces between an `UpstreamServer` and its transport."""

from typing import Protocol

from doorlatch_bridge.protocol.frames import OversizedFrame
from doorlatch_bridge.protocol.request_ids import RequestId


class UpstreamTransport(Protocol):
    """A connection to one server, over stdio or HTTP."""

    def send(self, frame: bytes) -> None: ...

    def drop_requests(self) -> list[RequestId]:
        """Send none of the waiting requests. Return the ids of those that the server has not received."""

    def set_reading_paused(self, is_paused: bool) -> None:
        """Stop or resume reading from the server."""

    async def close(self, grace_period_seconds: float) -> None:
        """Let the server finish for up to `grace_period_seconds`, then terminate it."""


class TransportEvents(Protocol):
    """The callbacks through which an `UpstreamTransport` reports frames, backpressure and disconnection."""

    def on_frame(self, frame: bytes | OversizedFrame) -> None: ...

    def is_sendable(self, request_id: RequestId) -> bool:
        """Called just before a request that has waited is sent. If False, it is already answered: drop it."""

    def on_backpressure(self, is_congested: bool) -> None:
        """The server has stopped reading input, or has resumed."""

    def on_transport_closed(self, transport: UpstreamTransport, reason: str) -> None: ...
