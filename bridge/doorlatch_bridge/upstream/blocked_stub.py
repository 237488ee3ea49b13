"""A stub for a server that the organisation has blocked, so that its program never runs or gets a secret."""

import asyncio

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import MODERN_VERSION
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.protocol.versions import COMPLETE, UNCACHED
from doorlatch_bridge.upstream.transport import TransportEvents
from doorlatch_core import __version__
from doorlatch_core.tool import Json, as_object

SERVER_INFO = {"name": "Blocked by your organisation", "version": __version__}


class BlockedServerStub:
    """A transport that lists no tools, so that the app stays connected and each call gets the reason for the block."""

    def __init__(self, events: TransportEvents) -> None:
        self._events = events

    def send(self, frame: bytes) -> None:
        request = frames.decode_frame(frame)
        if "id" not in request or "method" not in request:
            return
        result = _build_result(request["method"], as_object(request.get("params")))
        if result is None:
            response = frames.build_error_frame(request["id"], frames.METHOD_NOT_FOUND, SERVER_INFO["name"])
        else:
            response = frames.build_result_frame(request["id"], result)
        asyncio.get_running_loop().call_soon(self._events.on_frame, response)

    def drop_requests(self) -> list[RequestId]:
        return []

    def set_reading_paused(self, is_paused: bool) -> None:
        """Do nothing: the stub sends only one short response for each request."""

    async def close(self, grace_period_seconds: float) -> None:
        """Do nothing: the stub holds no resources."""


def _build_result(method: str, params: Json) -> Json | None:
    capabilities = {"capabilities": {"tools": {"listChanged": True}}}
    results: dict[str, Json] = {
        "initialize": {"protocolVersion": params.get("protocolVersion"), "serverInfo": SERVER_INFO, **capabilities},
        "server/discover": {"supportedVersions": [MODERN_VERSION], **capabilities, **COMPLETE, **UNCACHED},
        "tools/list": {"tools": [], **COMPLETE, **UNCACHED},
        "ping": {},
    }
    return results.get(method)
