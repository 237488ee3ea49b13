"""Rate limiting and retries for one Slack API method."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_daemon.services.slack.errors import SlackError

MAX_RETRY_SECONDS = 15


class RateLimitedSender:
    """After `wake`, runs `step` every `interval_seconds` until it returns False."""

    def __init__(
        self, step: Callable[[], Awaitable[bool]], interval_seconds: float, set_error: Callable[[str | None], object]
    ) -> None:
        self._step = step
        self._interval_seconds = interval_seconds
        self._set_error = set_error
        self._due = asyncio.Event()
        self._failure_count = 0
        self._has_configuration_error = False
        self._task = create_background_task(self._run())

    def wake(self) -> None:
        self._due.set()

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while await self._due.wait():
            self._due.clear()
            if (delay_seconds := await self._try_step()) is not None:
                await asyncio.sleep(delay_seconds)
                self._due.set()

    async def _try_step(self) -> float | None:
        """The seconds until the next step, or None if there was nothing to send."""
        try:
            has_sent = await self._step()
        except SlackError as error:
            return self._record_failure(error)
        except Exception as error:
            logging.getLogger(__name__).exception("A card could not be sent to Slack")
            return self._record_failure(SlackError(error))
        self._failure_count = 0
        if (
            has_sent or not self._has_configuration_error
        ):  # having nothing to send does not show that a token is good again
            self._set_error(None)
        return self._interval_seconds if has_sent else None

    def _record_failure(self, error: SlackError) -> float:
        self._failure_count += 1
        self._has_configuration_error = error.is_configuration_error
        if error.retry_after:  # a rate limit is not reported to the user
            self._set_error(None)
            return max(error.retry_after, self._interval_seconds)
        self._set_error(str(error))
        return min(self._interval_seconds * self._failure_count, MAX_RETRY_SECONDS)
