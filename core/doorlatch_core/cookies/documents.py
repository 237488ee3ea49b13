"""Reads the audit's JSON files: settings, evidence and baselines."""

import os
import re
import stat
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import msgspec

from doorlatch_core.base.syntax_errors import get_remediation
from doorlatch_core.cookies.errors import AuditErrorCode, CookieAuditError

KIB = 1024


def read_json(
    path: Path, description: str, code: AuditErrorCode, max_bytes: int, *, same_as: os.stat_result | None = None
) -> Any:
    """`description` names the file in messages. With `same_as`, a file replaced since that stat is rejected."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
            file_stat = os.fstat(file.fileno())
            if not stat.S_ISREG(file_stat.st_mode) or (same_as and not os.path.samestat(file_stat, same_as)):
                raise CookieAuditError(code, f"{description} is not an ordinary file. Name a JSON file.")
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise CookieAuditError(
            code, f"{description} cannot be read ({error.strerror}). Check its name and permissions."
        ) from None
    if len(content) > max_bytes:
        raise CookieAuditError(
            code, f"{description} is larger than the limit of {max_bytes // KIB:,} KiB. Use a smaller one."
        )
    content = content.removeprefix(BOM_UTF8)
    if not content.strip():
        raise CookieAuditError(code, f"{description} is empty. Save its JSON content in it, or name another file.")
    try:
        return msgspec.json.decode(content.decode())
    except UnicodeDecodeError:
        raise CookieAuditError(code, f"{description} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise CookieAuditError(code, f"{description} is nested too deeply. Check that it is the right file.") from None
    except msgspec.DecodeError as error:
        raise CookieAuditError(code, f"{description} is not valid JSON: {_describe_error(error, content)}") from None


def _describe_error(error: msgspec.DecodeError, content: bytes) -> str:
    """The cause and its remediation, with msgspec's byte offset converted to a line number."""
    cause = str(error).removeprefix("JSON is malformed: ")
    remediation = "Look there for a comment, a stray comma or a wrong quote."
    if match := re.search(r"byte (\d+)", cause):
        line_number = content.count(b"\n", 0, int(match[1])) + 1
        cause = cause.replace(match[0], f"line {line_number}")
        remediation = get_remediation(content.decode(), line_number, "json", remediation)
    return f"{cause}. {remediation}"
