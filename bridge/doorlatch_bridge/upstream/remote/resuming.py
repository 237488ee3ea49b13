"""The position of one event stream, and the delay before it is reopened."""

import asyncio
import re
import time

from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.upstream.remote.events import SseEvent

MIN_DELAY_SECONDS, DEFAULT_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.05, 0.5, 30.0
MAX_RETRY_MS = 600_000
HEADER_VALUE_PATTERN = re.compile(rb"[!-~]([ -~]*[!-~])?")


class ResumableStream:
    """The state of the event stream of `request`, or of the GET stream if that is None, across reconnections."""

    def __init__(self, request: Message | None, is_internal: bool = False) -> None:
        self.request = request
        self.is_internal = is_internal  # the client must not receive the response
        self.response_frame: bytes | None = None
        self.is_acknowledged = False  # as a subscription
        self.last_event_id = ""
        self.failure_count = 0  # consecutive attempts that received nothing
        self._requested_delay_seconds = DEFAULT_DELAY_SECONDS
        self._delay_seconds = 0.0
        self._opened_at = time.monotonic()

    def record_event(self, event: SseEvent) -> None:
        previous_id = self.last_event_id
        if HEADER_VALUE_PATTERN.fullmatch(event.id):
            self.last_event_id = event.id.decode()
        # A subscription is acknowledged at each try, which is no sign that it will last.
        if self.last_event_id != previous_id or (event.is_message and not self.is_acknowledged):
            self.failure_count, self._delay_seconds = 0, 0.0
        if event.retry_ms is not None:
            self._requested_delay_seconds = max(min(event.retry_ms, MAX_RETRY_MS) / 1000, MIN_DELAY_SECONDS)

    async def wait_to_reopen(self) -> None:
        """Wait for the server's `retry` interval, doubled after each attempt that received nothing."""
        if time.monotonic() - self._opened_at > MAX_DELAY_SECONDS:  # proxies cut a quiet stream now and then
            self.failure_count, self._delay_seconds = 0, 0.0
        self._delay_seconds = max(min(2 * self._delay_seconds, MAX_DELAY_SECONDS), self._requested_delay_seconds)
        await asyncio.sleep(self._delay_seconds)
        self._opened_at = time.monotonic()
