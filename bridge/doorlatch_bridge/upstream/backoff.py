"""Exponential back-off for restarting a server that keeps failing."""

import asyncio
import time

from doorlatch_core.base.errors import DoorlatchError

BASE_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.1, 30.0
MAX_WAIT_SECONDS = 2.0  # past this, a request is refused rather than kept waiting


class RestartBackOff:
    """Counts a server's consecutive failures and delays its next start."""

    def __init__(self) -> None:
        self._failed_at = 0.0
        self.failure_count = 0  # consecutive
        self.last_cause = ""

    def record_failure(self, cause: str) -> None:
        self.failure_count += 1
        self._failed_at, self.last_cause = time.monotonic(), cause

    async def wait(self) -> None:
        if self.failure_count < 2:
            return
        delay_seconds = min(BASE_DELAY_SECONDS * 2 ** min(self.failure_count - 1, 16), MAX_DELAY_SECONDS)
        remaining_seconds = self._failed_at + delay_seconds - time.monotonic()
        if remaining_seconds > MAX_WAIT_SECONDS:
            raise DoorlatchError(
                f"{self.last_cause} It keeps failing; Doorlatch will try again in {remaining_seconds:.0f} seconds."
            )
        await asyncio.sleep(remaining_seconds)
