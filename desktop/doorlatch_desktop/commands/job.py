"""Run one slow or memory-intensive job in a short-lived subprocess. `doorlatch_daemon.runtime.jobs` is the caller."""

import _thread
import json
import os
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from doorlatch_core.base import codec
from doorlatch_core.base.errors import DoorlatchError

LOW_PRIORITY_JOBS = ("update_index", "export", "run_due_jobs")
CONSENT_MODULE = "doorlatch_consent.api"


def main(argv: list[str]) -> int:
    name, arguments = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_interrupt_on_stdin_close, daemon=True).start()
    if name in LOW_PRIORITY_JOBS and sys.platform != "win32":
        os.nice(10)
    try:
        _send_event("done", JOBS[name](*arguments))
    except DoorlatchError as error:
        _send_event("failed", str(error))
    except KeyboardInterrupt, BrokenPipeError:
        return 1
    return 0


def _interrupt_on_stdin_close() -> None:
    os.read(0, 1)
    _thread.interrupt_main()


def _send_event(event: str, value: object) -> None:
    sys.stdout.buffer.write(codec.encode([event, value]) + b"\n")
    sys.stdout.buffer.flush()


def _export_history(path: str, export_format: Any) -> int:
    from doorlatch_core.history.export import export_history

    return export_history(Path(path), export_format, lambda fraction: _send_event("progress", fraction))


def _read_workspace() -> object:
    from doorlatch_consent import api

    return api.list_sites(), api.read_audit_log(), api.list_tokens()


JOBS: dict[str, Callable[..., object]] = {
    "update_index": lambda: import_module("doorlatch_core.history.indexing").update_index(),
    "export": _export_history,
    "read_workspace": _read_workspace,
    "run_due_jobs": lambda: import_module(CONSENT_MODULE).run_due_jobs(),
    "create_token": lambda *arguments: import_module(CONSENT_MODULE).create_token(*arguments),
    "revoke_token": lambda token: import_module(CONSENT_MODULE).revoke_token(token),
}
