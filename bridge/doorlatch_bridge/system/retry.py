"""What every background component does after a failure: log it, show it, back off and retry."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _

INITIAL_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 30.0

# Each receives a component's key with the message to show, or with None once the component has recovered.
status_listeners: list[Callable[[str, str | None], object]] = []


class FailureTracker:
    """The consecutive failures of one component. `summary` is a sentence that tells the user what does not work."""

    def __init__(self, summary: str, max_delay_seconds: float | None = None) -> None:
        self._summary = summary
        self._max_delay_seconds = max_delay_seconds
        self._logged_cause: str | None = None
        self.failure_count = 0

    def record_failure(self, error: Exception) -> float:
        """Returns the seconds to wait before the next attempt."""
        cause = describe_failure(error)
        if cause != self._logged_cause:
            self._logged_cause = cause
            if isinstance(error, DoorlatchError | OSError):
                # The summary goes in the template, which the log keeps even when it must leave out arguments.
                template = f"{self._summary.replace('%', '%%')} {type(error).__name__}: %s"
                logging.getLogger(__name__).warning(template, error)
            else:
                asyncio.get_running_loop().call_exception_handler({"message": self._summary, "exception": error})
        self._publish(_("{summary} {cause} Doorlatch keeps trying.").format(summary=self._summary, cause=cause))
        self.failure_count += 1
        delay_seconds = INITIAL_DELAY_SECONDS * 2.0 ** min(self.failure_count - 1, 16)
        return min(delay_seconds, self._max_delay_seconds or MAX_DELAY_SECONDS)

    def record_success(self) -> None:
        if self.failure_count:
            self.failure_count, self._logged_cause = 0, None
            self._publish(None)

    def _publish(self, message: str | None) -> None:
        for listener in status_listeners:
            listener(f"failure {id(self)}", message)


async def retry_until_success[T](operation: Callable[[], Awaitable[T]], summary: str) -> T:
    tracker = FailureTracker(summary)
    try:
        while True:
            try:
                return await operation()
            except Exception as error:
                delay_seconds = tracker.record_failure(error)
            await asyncio.sleep(delay_seconds)
    finally:
        tracker.record_success()


def describe_failure(error: Exception) -> str:
    if isinstance(error, DoorlatchError):
        return str(error)
    if isinstance(error, OSError):
        return _("The system reported: {cause}.").format(cause=error.strerror or type(error).__name__)
    text = _("Doorlatch met a fault of its own ({name}). To find its log, run: doorlatch doctor.")
    return text.format(name=type(error).__name__)
