"""Reports a corrupt history to the daemon. A marker file carries the report across processes and restarts."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from doorlatch_core.base.directories import get_state_path

MARKER_NAME = "history-damage-report"
damage_listeners: list[Callable[[], object]] = []  # called on any thread


def report_damage() -> None:
    with suppress(OSError):
        Path(get_state_path(MARKER_NAME)).touch(mode=0o600)
    for listener in damage_listeners:
        listener()


def is_damage_reported() -> bool:
    return os.path.exists(get_state_path(MARKER_NAME))


def dispatch_damage_report() -> None:
    """Pass another process's report, if there is one, to this process's listeners."""
    if is_damage_reported():
        report_damage()


def clear_damage_report() -> None:
    with suppress(OSError):
        os.unlink(get_state_path(MARKER_NAME))
