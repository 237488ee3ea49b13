"""Lines on a server's output that are not simply one message: logging, a batch, or an answer with text before it."""

import re
from codecs import BOM_UTF8
from contextlib import suppress

from doorlatch_bridge.protocol import frames

_MESSAGE_START_PATTERN = re.compile(rb'\s*\{\s*"(?:jsonrpc|id|result|error|method)"')


def extract_messages(line: bytes) -> list[bytes]:
    if b'"jsonrpc"' not in line:
        return []
    if line.startswith(BOM_UTF8):  # .NET servers begin their output with one
        return [line.removeprefix(BOM_UTF8)]
    with suppress(ValueError, RecursionError):
        if line.startswith(b"[{"):
            return frames.split_batch(line)
        # Text printed with no line end sticks to the next answer. A request here is only being quoted in a log.
        if (start := line.find(b"{")) > 0 and frames.parse_envelope(line[start:]).method is None:
            return [line[start:]]
    return []


def is_broken_message(line: bytes) -> bool:
    return b'"jsonrpc"' in line and _MESSAGE_START_PATTERN.match(line) is not None
