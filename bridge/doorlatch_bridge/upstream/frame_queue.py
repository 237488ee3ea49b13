"""Frames that passed the policy check and are waiting to be sent to a server."""

from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import CANCELLED, LISTEN
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_core.tool import as_object


class _Header(Struct):
    id: Any = None
    method: Any = None


def _parse_header(frame: bytes) -> _Header:
    try:
        return msgspec.json.decode(frame, type=_Header)
    except msgspec.DecodeError:  # it rejects unpaired surrogates, which the json module accepts
        return msgspec.convert(frames.decode_frame(frame), _Header)


class QueuedFrame:
    """A queued frame, with the id by which it can still be revoked."""

    def __init__(self, data: bytes) -> None:
        header = _parse_header(data)
        self.data = data
        self.method: str | None = header.method
        self.request_id: RequestId | None = header.id if header.method else None
        self.is_dropped = False


class FrameQueue:
    """A FIFO queue that drops a request once it is cancelled or `is_sendable` rejects its id."""

    def __init__(self, is_sendable: Callable[[RequestId], bool]) -> None:
        self._is_sendable = is_sendable
        self._requests: dict[RequestId, QueuedFrame] = {}
        self.frames: deque[QueuedFrame] = deque()
        self.byte_count = 0

    def append(self, data: bytes) -> None:
        frame = QueuedFrame(data)
        if frame.method == CANCELLED:
            request_id = as_object(frames.decode_frame(data).get("params")).get("requestId")
            if isinstance(request_id, int | str) and (request := self._requests.pop(request_id, None)):
                request.is_dropped = True
                return
        if frame.request_id is not None:
            self._requests[frame.request_id] = frame
        self.frames.append(frame)
        self.byte_count += len(data)

    def can_send(self, frame: QueuedFrame) -> bool:
        if not frame.is_dropped and frame.request_id is not None and not self._is_sendable(frame.request_id):
            frame.is_dropped = True
        return not frame.is_dropped

    def mark_sent(self, frame: QueuedFrame) -> None:
        """`frame` can no longer be revoked."""
        if frame.request_id is not None and self._requests.get(frame.request_id) is frame:
            del self._requests[frame.request_id]
        frame.request_id = None

    def pop_first(self) -> QueuedFrame:
        self.mark_sent(frame := self.frames.popleft())
        self.byte_count -= len(frame.data)
        return frame

    def drop_requests(self) -> list[RequestId]:
        """Return the ids of the dropped requests, except subscriptions, which the relay sends again by itself."""
        requests, self._requests = self._requests, {}
        request_ids = [key for key, frame in requests.items() if not frame.is_dropped and frame.method != LISTEN]
        for frame in requests.values():
            frame.is_dropped = True
        return request_ids
