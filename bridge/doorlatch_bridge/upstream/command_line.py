"""Finds the program in a server's command line."""

import re
from collections.abc import Sequence


def get_program_name(command: str) -> str:
    """The lower-case base name of `command`, without .exe or .cmd."""
    return re.sub(r"\.(exe|cmd)$", "", re.split(r"[/\\]", command)[-1].lower())


def find_program_index(argv: Sequence[str]) -> int:
    """The index of the program that `argv` runs: 2 after `cmd /c`, otherwise 0."""
    return 2 if len(argv) > 2 and get_program_name(argv[0]) == "cmd" and argv[1].lower() == "/c" else 0
