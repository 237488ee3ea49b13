"""Runs a blocking call on a daemon thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def submit_to_daemon_thread[T](operation: Callable[[], T]) -> Future[T]:
    """For an `operation` that may block indefinitely: an executor's thread would delay the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_operation() -> None:
        try:
            future.set_result(operation())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_operation, daemon=True).start()
    return future
