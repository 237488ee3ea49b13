"""Routes log records and uncaught exceptions to the log: directly in the daemon, through stderr in its children."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from doorlatch_core.base import codec
from doorlatch_core.log.entry import LogEntry, Redactor, build_entry, format_entry

ENTRY_PREFIX = b"\x1e"  # distinguishes an encoded LogEntry from other output on a child's stderr
MAX_LINE_BYTES = 4 << 20
_logger = logging.getLogger(__name__)


class DaemonLogHandler(logging.Handler):
    """Writes to the log file, and repeats warnings and errors on stderr."""

    def __init__(self) -> None:
        super().__init__()
        self.get_redactor: Callable[[], Redactor | None] = lambda: None  # None while stored secrets are unknown
        self.on_error: Callable[[], object] = lambda: None  # called on any thread

    def emit(self, record: logging.LogRecord) -> None:
        from doorlatch_core.log.file import append_to_log

        entry = getattr(record, "child_entry", None) or _build_entry_safely(record, "host")
        text = format_entry(entry, self.get_redactor())
        with suppress(OSError):  # `doctor` reports a log that cannot be written
            append_to_log(text)
        if entry.level >= logging.WARNING and sys.stderr:
            with suppress(OSError, ValueError):
                print(text, file=sys.stderr, flush=True)
        if entry.level >= logging.ERROR:
            self.on_error()


class _ChildLogHandler(logging.Handler):
    def __init__(self, process_name: str) -> None:
        super().__init__(logging.WARNING)
        self._process_name = process_name

    def emit(self, record: logging.LogRecord) -> None:
        line = ENTRY_PREFIX + codec.encode(_build_entry_safely(record, self._process_name)) + b"\n"
        with suppress(OSError):  # the daemon has exited
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()


daemon_log_handler = DaemonLogHandler()


def capture_daemon_logs() -> None:
    _install_handler(daemon_log_handler)


def capture_child_logs(process_name: str) -> None:
    """The parent must pass this process's stderr to `forward_child_logs`."""
    _install_handler(_ChildLogHandler(process_name))


def forward_child_logs(stderr: IO[bytes], process_name: str) -> threading.Thread:
    """Log everything on a child's `stderr`. The returned thread ends at end of file."""

    def forward() -> None:
        is_continuation = False
        with stderr:
            while line := stderr.readline(MAX_LINE_BYTES):
                is_partial = len(line) == MAX_LINE_BYTES and not line.endswith(b"\n")
                if line.strip() and not is_continuation:
                    entry = _parse_line(None if is_partial else line, process_name)
                    _logger.log(entry.level, "%s", entry.text, extra={"child_entry": entry})
                is_continuation = is_partial

    thread = threading.Thread(target=forward, name=f"{process_name} stderr", daemon=True)
    thread.start()
    return thread


def _parse_line(line: bytes | None, process_name: str) -> LogEntry:
    """`line` is None if it exceeded MAX_LINE_BYTES. A truncated or interleaved line may hold part of a secret."""
    placeholder = "[a line of stderr was left out]"
    if line and ENTRY_PREFIX in line:
        with suppress(ValueError, RecursionError):
            return codec.decode(line.partition(ENTRY_PREFIX)[2], LogEntry)
        line = None
    text = line.decode(errors="replace") if line else placeholder
    return LogEntry(logging.WARNING, f"{process_name} stderr", text, placeholder)


def _build_entry_safely(record: logging.LogRecord, process_name: str) -> LogEntry:
    """`Handler.handleError` would print the record's arguments unredacted."""
    try:
        return build_entry(record, process_name)
    except Exception as error:
        text = f"A record from {record.funcName} could not be formatted ({type(error).__name__})"
        return LogEntry(record.levelno, process_name, text, text)


def _install_handler(handler: logging.Handler) -> None:
    """PySide passes an exception in a slot to `sys.excepthook`, and asyncio logs one in a callback or task."""

    def log_uncaught(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit | KeyboardInterrupt):
            _logger.error("Uncaught exception", exc_info=error)

    logging.getLogger().addHandler(handler)
    for package in ("doorlatch_daemon", "doorlatch_desktop"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = lambda _type, error, _traceback: log_uncaught(error)
    threading.excepthook = lambda arguments: log_uncaught(arguments.exc_value)
    sys.unraisablehook = lambda arguments: log_uncaught(arguments.exc_value)
