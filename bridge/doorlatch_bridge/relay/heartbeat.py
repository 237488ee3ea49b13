"""Progress notifications for a call that awaits approval, because some apps time out without them."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import PROGRESS
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.tool import as_object

HEARTBEAT_INTERVAL_SECONDS = 10
ProgressToken = str | int


class HeartbeatSender:
    """Sends periodic progress notifications, and offsets the server's later progress values."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self.sent_counts: dict[ProgressToken | None, int] = {}

    @contextmanager
    def keep_alive(self, token: ProgressToken | None) -> Iterator[None]:
        task = None if token is None else create_background_task(self.send_heartbeats(token))
        try:
            yield
        finally:
            if task:
                task.cancel()

    async def send_heartbeats(self, token: ProgressToken) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            self.sent_counts[token] = count = self.sent_counts.get(token, 0) + 1
            params = {"progressToken": token, "progress": count, "message": "Waiting for approval in Doorlatch"}
            self._send(frames.encode_frame(frames.build_notification(PROGRESS, params)))

    def offset_progress(self, frame: bytes) -> bytes:
        """Return `frame` with its progress raised above the heartbeats sent, because progress must increase."""
        params = as_object(frames.decode_frame(frame).get("params"))
        token = params.get("progressToken")
        if not isinstance(token, ProgressToken) or token not in self.sent_counts:
            return frame
        numbers = {key: params[key] for key in ("progress", "total") if isinstance(params.get(key), int | float)}
        patch = frames.NestedPatch({key: value + self.sent_counts[token] + 1 for key, value in numbers.items()})
        return frames.patch_frame(frame, params=patch)
