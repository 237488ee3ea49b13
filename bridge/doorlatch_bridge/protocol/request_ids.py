"""Request ids, and the constants that the bridge shares with the shim. It imports only the standard library."""

import json
import re

DOORLATCH_ERROR = -31000  # the JSON-RPC error code of a request that Doorlatch refuses or cannot complete
MAX_OPEN_REQUESTS = 16_384  # per connection; it also sets the size of the shim's shared request table
EDGE_BYTES = 2048
MAX_DECODE_BYTES = 1 << 16
_SCALAR = rb'(?:"(?:[^"\\]|\\.)*"|-?\d+)'
_OTHER_FIELD = rb'\s*"(?:jsonrpc|method)"\s*:\s*' + _SCALAR + rb"\s*"
_ID = rb'\s*"id"\s*:\s*(' + _SCALAR + rb")\s*"
_ID_AT_START = rb"\s*\{(?:" + _OTHER_FIELD + rb",)*" + _ID + rb","
_ID_AT_END = rb"," + _ID + rb"(?:," + _OTHER_FIELD + rb")*\}\s*\Z"
_REQUEST_PREFIX = rb'\s*\{(?:\s*"\w+"\s*:\s*' + _SCALAR + rb'\s*,)*\s*"(?:method|params)"'

RequestId = int | str


def encode_id(request_id: RequestId) -> bytes:
    return b"%d" % request_id if isinstance(request_id, int) else json.dumps(request_id).encode()


def extract_edges(frame: bytes) -> bytes:
    """Return the first and last `EDGE_BYTES` of `frame`, where every known encoder puts the id."""
    return frame if len(frame) <= 2 * EDGE_BYTES else frame[:EDGE_BYTES] + b"\xff" + frame[-EDGE_BYTES:]


def identify_frame(frame: bytes) -> tuple[RequestId | None, bool]:
    """Return the id of `frame` (None if it is not found), and whether `frame` is a request or notification."""
    if len(frame) < MAX_DECODE_BYTES:
        try:
            body = json.loads(frame)
            return (body["id"] if type(body.get("id")) in (int, str) else None), "method" in body
        except ValueError, AttributeError, RecursionError:
            pass
    start, end = frame[:EDGE_BYTES], frame[-EDGE_BYTES:]
    match = re.match(_ID_AT_START, start) or re.search(_ID_AT_END, end)
    try:
        return (json.loads(match[1]) if match else None), re.match(_REQUEST_PREFIX, start) is not None
    except ValueError:
        return None, False
