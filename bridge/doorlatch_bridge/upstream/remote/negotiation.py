"""Choose between Streamable HTTP and the legacy SSE transport. The settings decide only which is tried first.

Only a handshake is ever sent over both. Any other message falls back only after a failed GET, which carries none.
"""

from collections.abc import Callable

from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.upstream.remote.endpoint import (
    BeforeSend,
    NoResponseError,
    RemoteEndpoint,
    TransportMismatchError,
)
from doorlatch_bridge.upstream.remote.legacy_sse import LegacySseClient
from doorlatch_bridge.upstream.remote.streamable import StreamableHttpClient

# A Streamable HTTP server may accept the GET and then send nothing, where an SSE server sends its `endpoint` event.
ENDPOINT_EVENT_TIMEOUT_SECONDS = 2
HANDSHAKE_METHODS = ("initialize", "server/discover")


class TransportNegotiator:
    """Sends each message over Streamable HTTP or SSE, falling back to the other until one is confirmed."""

    def __init__(
        self,
        endpoint: RemoteEndpoint,
        streamable: StreamableHttpClient,
        prefers_sse: bool,
        on_sse_end: Callable[[str], None],
    ) -> None:
        self._endpoint = endpoint
        self._streamable = streamable
        self._prefers_sse = prefers_sse
        self._on_sse_end = on_sse_end
        self._sse: LegacySseClient | None = None

    @property
    def uses_sse(self) -> bool:
        return self._sse is not None and self._sse.is_open and not self._streamable.is_confirmed

    async def post(self, message: Message, renewal_count: int, before_send: BeforeSend) -> None:
        if self._streamable.is_confirmed:
            await self._streamable.post(message, renewal_count, before_send)
        elif self._prefers_sse or self.uses_sse:
            await self._post_sse_first(message, renewal_count, before_send)
        else:
            await self._post_streamable_first(message, renewal_count, before_send)

    async def close(self) -> None:
        if self._sse:
            await self._sse.close()
        await self._streamable.close()

    async def _post_streamable_first(self, message: Message, renewal_count: int, before_send: BeforeSend) -> None:
        try:
            await self._streamable.post(message, renewal_count, before_send)
        except TransportMismatchError as first_error:
            try:
                await self._connect_sse().post(message, before_send)
            except TransportMismatchError:
                raise first_error from None

    async def _post_sse_first(self, message: Message, renewal_count: int, before_send: BeforeSend) -> None:
        sse = self._connect_sse()
        if message.method in HANDSHAKE_METHODS and not await sse.wait_until_resolved(ENDPOINT_EVENT_TIMEOUT_SECONDS):
            try:
                await self._streamable.post(message, renewal_count, before_send)
            except NoResponseError:
                pass  # it may be a slow SSE server
            else:
                if self._streamable.is_confirmed:
                    sse.abort()
                return
        try:
            await sse.post(message, before_send)
        except TransportMismatchError as first_error:
            try:
                await self._streamable.post(message, renewal_count, before_send)
            except TransportMismatchError:
                raise first_error from None

    def _connect_sse(self) -> LegacySseClient:
        if self._sse is None or self._sse.has_failed:
            self._sse = LegacySseClient(self._endpoint, self._on_sse_end)
        return self._sse
