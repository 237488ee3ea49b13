"""The result type of the checks."""

from typing import Literal, NamedTuple


class DoctorFinding(NamedTuple):
    """One result of a `doorlatch doctor` check."""

    level: Literal["ok", "note", "problem"]
    text: str
    log_lines: tuple[str, ...] = ()  # lines that a server wrote
