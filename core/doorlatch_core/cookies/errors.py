"""The error that stops an audit."""

from typing import Literal

from doorlatch_core.base.errors import DoorlatchError

AuditErrorCode = Literal[
    "CONFIG", "INPUT", "TARGET", "NETWORK", "REDIRECT", "EVIDENCE", "BUSY", "BASELINE", "OUTPUT", "COLLECT"
]


class CookieAuditError(DoorlatchError):
    """An error that stops an audit. Agents read the message, so it has no text from a site or an evidence file."""

    exit_code = 2

    def __init__(self, code: AuditErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
