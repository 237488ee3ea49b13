"""Waits for a job with no transaction open."""

import time
from collections.abc import Callable

from sqlalchemy.orm import Session

from doorlatch_consent.tools.call import DeferredResult, ProgressReporter, ToolContext, ToolResult

# Returns None once the job is over; until then, the work done, the work planned and a message.
ProgressPoller = Callable[[Session], tuple[int, int, str] | None]


def defer_until_done(
    call: ToolContext,
    timeout_seconds: float,
    poll_progress: ProgressPoller,
    build_result: Callable[[Session], ToolResult],
) -> DeferredResult:
    def finish(report_progress: ProgressReporter) -> ToolResult:
        deadline = time.monotonic() + timeout_seconds
        while True:
            with call.workspace.begin_read() as session:
                progress = poll_progress(session)
                if progress is None or time.monotonic() >= deadline:
                    return build_result(session)
            report_progress(*progress)
            time.sleep(0.1)

    return DeferredResult(finish)
