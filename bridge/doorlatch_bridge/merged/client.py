"""The merged server's client: its subscriptions, and the servers' requests to it."""

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import CANCELLED, LIST_CHANGE_KEYS, SUBSCRIPTION_ID_KEY
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.pending_requests import PendingRequests
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.relay.downstream import Downstream
from doorlatch_core.tool import Json

MAX_BUFFERED_FRAMES = 1000


class MergedClient:
    """Sends notifications and server requests to the downstream client, in that client's protocol generation."""

    def __init__(self, client: Downstream, handshake: LegacySessionState) -> None:
        self._client = client
        self._handshake = handshake
        self._pending_requests = PendingRequests[bytes, None]()
        self._buffered_frames: list[bytes] | None = None if handshake.initialize else []
        self.subscriptions: dict[RequestId, Json] = {}  # a modern client's subscriptions, each with its filter
        self.is_legacy = handshake.initialize is not None
        self.send = client.send

    def forward_stderr(self, server: str, text: str) -> None:
        self._client.forward_stderr(server, text)

    def on_initialized(self) -> None:
        for frame in self._buffered_frames or ():
            self.send(frame)
        self._buffered_frames = None

    def send_legacy(self, frame: bytes) -> None:
        """Send `frame` to a legacy client, buffering it until `notifications/initialized`.

        A modern client does not get it.
        """
        if self._buffered_frames is None:
            self.send(frame)
        elif self.is_legacy and len(self._buffered_frames) < MAX_BUFFERED_FRAMES:
            self._buffered_frames.append(frame)

    def notify_change(self, method: str, uri: str | None = None, frame: bytes | None = None) -> None:
        """Notify the client of a changed list or resource, on each subscription that matches."""
        frame = frame or frames.encode_frame(frames.build_notification(method))
        if self._handshake.initialize is not None:
            self.send_legacy(frame)
        for subscription_id, notification_filter in self.subscriptions.items():
            uris = notification_filter.get("resourceSubscriptions", ())
            if LIST_CHANGE_KEYS.get(method) in notification_filter or uri in uris:
                self.send(
                    patch_frame(frame, params=NestedPatch(_meta=NestedPatch({SUBSCRIPTION_ID_KEY: subscription_id})))
                )

    async def send_request(self, frame: bytes) -> bytes:
        """Send a request to a legacy client and return the response frame. Cancellation is sent to the client."""
        with self._pending_requests.track(None) as (request_id, response):
            self.send_legacy(patch_frame(frame, id=request_id))
            try:
                return await response
            finally:
                if response.cancelled():
                    cancellation = frames.build_notification(CANCELLED, {"requestId": request_id})
                    self.send_legacy(frames.encode_frame(cancellation))

    def on_response(self, message: Message) -> None:
        self._pending_requests.resolve(message.id, message.frame)
