"""Damage a history file as a failing disk would."""

from doorlatch_core.history.database import get_history_path
from doorlatch_core.history.writer import HistoryWriter

PAGE_SIZE = 2048
CALL_COUNT = 600


def record_numbered_calls(count=CALL_COUNT):
    fields = {"time": 1.8e9, "app": "Claude", "server": "notes", "tool": "get_echo", "decided_by": "rule"}
    writer = HistoryWriter()
    for number in range(count):
        call_id = writer.append([(None, fields | {"arguments": {"text": f"call-{number}."}, "outcome": "running"})])
        writer.append([(call_id, {"time": 1.8e9, "outcome": "ran"})])
    writer.close()


def overwrite_page(content, offset, fill=b"\xff"):
    start = offset // PAGE_SIZE * PAGE_SIZE
    return content[:start] + fill * PAGE_SIZE + content[start + PAGE_SIZE :]


def find_index_page(content):
    """The offset of a leaf page of an index b-tree, whose type byte is 10."""
    return [offset for offset in range(0, len(content), PAGE_SIZE) if content[offset] == 10][1]


DAMAGE = {
    "garbage page": lambda content: overwrite_page(content, content.rindex(b"call-300.")),
    "zeroed page": lambda content: overwrite_page(content, content.rindex(b"call-300."), b"\0"),
    "first leaf": lambda content: overwrite_page(content, content.rindex(b"call-0.")),
    "last leaf": lambda content: overwrite_page(content, content.rindex(b"call-599.")),
    "index page": lambda content: overwrite_page(content, find_index_page(content)),
    "invalid UTF-8": lambda content: content.replace(b"call-300.", b"\xff" * 9),
    "invalid JSON": lambda content: content.replace(b"call-300.", b'"' * 9),
    "truncation": lambda content: content[:-PAGE_SIZE],
}


def damage_history(kind="garbage page"):
    """Returns the texts of the calls whose bytes survive."""
    content = DAMAGE[kind](get_history_path().read_bytes())
    get_history_path().write_bytes(content)
    return [text for number in range(CALL_COUNT) if (text := f"call-{number}.").encode() in content]
