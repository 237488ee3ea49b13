"""A log record as text, in two variants: with and without the values that could hold a secret."""

import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator

from msgspec import Struct

from doorlatch_core.base.display_text import sanitize_line

MAX_ENTRY_CHARACTERS = 32_000
Redactor = Callable[[str], str]


class LogEntry(Struct, frozen=True):
    """A formatted log record that a child process can send to the daemon."""

    level: int
    source: str
    text: str
    text_without_values: str  # message templates, exception types and stack frames only


def build_entry(record: logging.LogRecord, process_name: str) -> LogEntry:
    error = record.exc_info[1] if record.exc_info else None
    # Another library may have formatted values into `msg` already.
    template = str(record.msg) if record.name.startswith("doorlatch") else f"In {record.funcName}"
    message = record.getMessage()
    if record.name == "asyncio":  # it appends truncated reprs, and a truncated secret cannot be recognised
        message = re.split(r"[(<\n]", message, maxsplit=1)[0]
    stack_trace = traceback.format_exception(error) if error else ()
    return LogEntry(
        record.levelno,
        f"{process_name}[{os.getpid()}] {record.name}",
        f"{message}\n{''.join(stack_trace)}",
        f"{template}\n{''.join(_format_without_values(error, set()))}",
    )


def format_entry(entry: LogEntry, redact: Redactor | None) -> str:
    """Continuation lines are indented, so text from a server cannot start an entry of its own."""
    from doorlatch_core.secrets.masking import mask_text

    text = mask_text(redact(entry.text) if redact else entry.text_without_values).rstrip()
    if len(text) > MAX_ENTRY_CHARACTERS:  # after redaction, which does not recognise a truncated secret
        text = f"{text[: MAX_ENTRY_CHARACTERS // 2]}\n[truncated]\n{text[-MAX_ENTRY_CHARACTERS // 2 :]}"
    body = "\n    ".join(map(sanitize_line, text.replace("\r\n", "\n").split("\n")))
    return f"{logging.getLevelName(entry.level)} {sanitize_line(entry.source)}: {body}"


def _format_without_values(error: BaseException | None, visited: set[int]) -> Iterator[str]:
    if error is None or id(error) in visited:
        return
    visited.add(id(error))
    yield from _format_without_values(error.__cause__ or error.__context__, visited)
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    error_number = error.errno if isinstance(error, OSError) else None
    yield type(error).__name__ + (f": {os.strerror(error_number)}\n" if isinstance(error_number, int) else "\n")
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _format_without_values(member, visited)
