"""A unified diff that a site's owner can read: one setting to a line, each with its full name."""

import difflib
from collections.abc import Iterator
from typing import Any

from doorlatch_core.base.display_text import sanitize_line


def build_unified_diff(before: dict[str, Any], after: dict[str, Any]) -> str:
    lines = difflib.unified_diff(
        list(_iterate_lines(before)), list(_iterate_lines(after)), "before", "after", n=2, lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)


def _iterate_lines(settings: dict[str, Any], path: str = "") -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _iterate_lines(value, f"{path}{name} › ")
        elif value not in (None, "", []):
            yield sanitize_line(f"{path}{name.replace('_', ' ')}: {_format_value(value)}")


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(_format_value, value)) if isinstance(value, list) else str(value)
