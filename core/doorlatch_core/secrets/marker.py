"""The text that replaces a stored secret in a result, and its detection when an agent sends it back."""

import re
from base64 import b64encode
from functools import cache
from typing import Any

REDACTION_MARKER = "[secret removed by Doorlatch]"
MIN_BASE64_BYTES = 9
_CONTAINERS = (dict, list)
# An agent may change the letter case, wrap the line inside a comment, add markup, or escape the spaces.
_SEPARATOR = rb"(?:\\(?:[nrt]|u[0-9a-f]{4}|x[0-9a-f]{2})|%[0-9a-f]{2}|&#?\w{1,6};|<[^<>]{1,99}+>|\s++|[^a-z.]){1,16}+"
_MARKER = re.compile(_SEPARATOR.join([b"secret", b"removed", b"by", b"doorlatch"]))


def contains_marker(value: object) -> bool:
    """Whether the JSON `value` contains the marker: as text, in base64, in hex, or in an array of lines or bytes."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending.append(_join_array(item))
            pending += [element for element in item if isinstance(element, _CONTAINERS)]
        elif isinstance(item, str) and len(item) >= len(REDACTION_MARKER) - 2 and _is_in_text(item):
            return True
    return False


def list_base64_forms(raw: bytes) -> list[str]:
    """Return `raw` in base64, and the part of it that is stable at each of the three offsets inside longer data."""
    aligned = (raw[offset : offset + (len(raw) - offset) // 3 * 3] for offset in range(3))
    return [b64encode(part).decode() for part in (raw, *aligned) if part is raw or len(part) >= MIN_BASE64_BYTES]


def _join_array(elements: list[Any]) -> str:
    try:
        return bytes(elements).decode("latin-1")
    except TypeError, ValueError:
        return "\n".join(element for element in elements if isinstance(element, str))


def _is_in_text(text: str) -> bool:
    lowered = text.encode(errors="replace").lower()
    if b"doorlatch" in lowered and _MARKER.search(lowered):
        return True
    unwrapped = lowered.translate(None, b" \r\n")  # base64 is often wrapped into lines, and hex into groups
    return any(form in unwrapped for form in _list_encoded_markers())


@cache
def _list_encoded_markers() -> list[bytes]:
    raw = REDACTION_MARKER.encode()
    return [form.lower().encode() for form in (*list_base64_forms(raw)[1:], raw.hex())]
