"""Prepares a call's arguments for the history: masks secrets, and truncates large values with a size and digest."""

from hashlib import sha256
from itertools import islice
from typing import Any

from doorlatch_core.base.codec import dump_json
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.tool import Json

MAX_TEXT_LENGTH = 1024
MAX_ITEMS = 200
MAX_VALUES = 1000
MAX_DEPTH = 24
# Extra characters to mask, so that a secret that spans the truncation point is still recognized.
MASK_OVERLAP = 512


def sanitize_arguments(arguments: Json, is_small: bool = False) -> Any:
    """Mask and truncate `arguments`.

    `is_small` asserts that the call is within MAX_TEXT_LENGTH, so truncation is skipped.
    """
    return mask_value(arguments if is_small else _Truncator().truncate_value(arguments, 0))[0]


class _Truncator:
    __slots__ = ("remaining_values",)

    def __init__(self) -> None:
        self.remaining_values = MAX_VALUES

    def truncate_value(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return value if len(value) <= MAX_TEXT_LENGTH else _truncate_text(value)
        if not isinstance(value, dict | list):
            return value
        kept_count = min(len(value), MAX_ITEMS, self.remaining_values) if depth < MAX_DEPTH else 0
        self.remaining_values -= kept_count
        if isinstance(value, list):
            items = [self.truncate_value(item, depth + 1) for item in value[:kept_count]]
            return (
                items
                if kept_count == len(value)
                else [*items, _format_truncation_marker(dump_json(value), f"{len(value)} items")]
            )
        fields = {
            self.truncate_value(key, depth): self.truncate_value(item, depth + 1)
            for key, item in islice(value.items(), kept_count)
        }
        return (
            fields
            if kept_count == len(value)
            else {**fields, "…": _format_truncation_marker(dump_json(value), f"{len(value)} fields")}
        )


def _truncate_text(text: str) -> str:
    start: str = mask_value(text[: MAX_TEXT_LENGTH + MASK_OVERLAP])[0]
    return start[:MAX_TEXT_LENGTH] + _format_truncation_marker(text, f"{len(text)} characters")


def _format_truncation_marker(full_text: str, size: str) -> str:
    return f"… [cut: {size}, sha256 {sha256(full_text.encode(errors='surrogatepass')).hexdigest()}]"
