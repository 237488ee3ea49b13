"""JSON-RPC frames: one line each, relayed as raw bytes and decoded only as far as a decision needs."""

import json
import re
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec import Raw, Struct

from doorlatch_bridge.protocol.nesting import is_nested_deeper
from doorlatch_bridge.protocol.request_ids import EDGE_BYTES, RequestId, extract_edges
from doorlatch_core.base import codec
from doorlatch_core.tool import Json, as_object

MAX_FRAME_BYTES = 64 << 20
MAX_DEPTH = 128
MAX_VALUES = 1_000_000
SHORT_FRAME_BYTES = 1024  # up to this size, decoding and re-encoding is faster than the strict decoder
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
ENVELOPE_KEYS = frozenset(("jsonrpc", "id", "method", "params", "result", "error"))


class OversizedFrame(NamedTuple):
    """The first and last bytes of a frame that exceeded `MAX_FRAME_BYTES`."""

    edges: bytes


class FrameError(ValueError):
    """A frame is invalid or ambiguous. The message is a clause that gives the reason."""


class FrameSplitter:
    """Splits a byte stream into frames, each ending in its newline."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | OversizedFrame]:
        end = data.find(b"\n") + 1
        if end == len(data) and not self._size:
            return [bytes(data)]  # on Windows, the event loop can deliver a bytearray
        frames: list[bytes | OversizedFrame] = []
        start = 0
        while end:
            self._append_part(data[start:end])
            frame = b"".join(self._parts)
            frames.append(OversizedFrame(extract_edges(frame)) if self._size > MAX_FRAME_BYTES + 1 else frame)
            self._parts, self._size = [], 0
            start, end = end, data.find(b"\n", end) + 1
        if start < len(data):
            self._append_part(data[start:])
        return frames

    def get_partial_edges(self) -> bytes:
        """Return the first and last bytes of the incomplete frame."""
        if self._size <= 2 * EDGE_BYTES:
            return b"".join(self._parts)
        start = end = b""
        for part in self._parts:
            start += part[:EDGE_BYTES]
            if len(start) >= EDGE_BYTES:
                break
        for part in reversed(self._parts):
            end = part[-EDGE_BYTES:] + end
            if len(end) >= EDGE_BYTES:
                break
        return start[:EDGE_BYTES] + b"\xff" + end[-EDGE_BYTES:]

    def _append_part(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > MAX_FRAME_BYTES + 1:
            self._parts = [self.get_partial_edges()]


class Message:
    """A JSON-RPC message from the client that every JSON parser decodes to the same value."""

    __slots__ = ("body", "frame", "id", "method", "params")

    def __init__(self, frame: bytes, body: Json) -> None:
        self.frame = frame
        self.body = body
        self.id: Any = body.get("id")
        self.method: str | None = body.get("method")
        self.params: Json = body.get("params") or {}

    @classmethod
    def from_body(cls, body: Json) -> Message:
        return cls(encode_frame(body), body)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise FrameError("it gives the same key twice")
    return fields


def _reject_constant(name: str) -> NoReturn:
    raise FrameError(f"{name} is not JSON")


_decode_strict = json.JSONDecoder(
    object_pairs_hook=_reject_duplicate_keys, parse_float=codec.parse_float, parse_constant=_reject_constant
).decode
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_encoder = msgspec.json.Encoder(enc_hook=codec.encode_exact_number)
_decode_fast, _encode_fast = msgspec.json.Decoder(float_hook=codec.parse_float).decode, _encoder.encode


def check_value_count(frame: bytes) -> None:
    """Raise FrameError if `frame` has more than `MAX_VALUES` values.

    It counts without decoding, because 64 MiB of empty lists would allocate gigabytes.
    """

    def count_value_starts(text: bytes) -> int:
        return sum(map(text.count, b",[{"))

    if count_value_starts(frame) > MAX_VALUES:
        outside_strings, string_count = _STRING.subn(b"", frame, count=2 * MAX_VALUES + 1)  # each may have a key
        if string_count > 2 * MAX_VALUES or count_value_starts(outside_strings) > MAX_VALUES:
            raise FrameError(f"it holds more than {MAX_VALUES:,} values")


def _decode_unambiguous(frame: bytes) -> Any:
    if len(frame) <= SHORT_FRAME_BYTES:
        try:
            body = _decode_fast(frame)
        except msgspec.DecodeError:
            pass
        else:
            # Decoding drops the colon of a duplicate key; only an escaped colon could restore the count.
            if frame.count(b":") == _encode_fast(body).count(b":") and frame.find(b"\\u003") < 0:
                return body
    return _decode_strict(frame.decode())


def parse_message(frame: bytes) -> Message:
    """Decode `frame`. Raise FrameError if another parser could decode it to a different value."""
    if len(frame) > MAX_VALUES:
        check_value_count(frame)
    try:
        body = _decode_unambiguous(frame)
        if len(frame) > 2 * MAX_DEPTH and is_nested_deeper(frame, MAX_DEPTH):
            raise RecursionError
    except RecursionError:
        raise FrameError(f"it is nested more than {MAX_DEPTH} levels deep") from None
    except FrameError:
        raise
    except ValueError:
        raise FrameError("it is not valid JSON in UTF-8") from None
    if not isinstance(body, dict):
        raise FrameError("it is not a JSON object")
    if not ENVELOPE_KEYS.issuperset(body):
        require_exact_keys(body, ENVELOPE_KEYS)
    if not isinstance(body.get("method", ""), str) or not isinstance(body.get("params") or {}, dict):
        raise FrameError("its method must be text, and its params an object")
    # A carriage return can only be white space here, but some servers treat it as a frame delimiter.
    return Message(frame.replace(b"\r", b""), body)


def require_exact_keys(fields: Json, known_keys: frozenset[str]) -> None:
    """Raise FrameError if a key of `fields` could be mistaken for one of `known_keys`.

    Go's parser matches keys case-insensitively, and C parsers truncate a key at a NUL.
    """
    lowercase_keys = {key.lower() for key in known_keys}
    for key in fields.keys() - known_keys:
        if (normalized_key := key.partition("\0")[0].casefold()) in lowercase_keys:
            raise FrameError(f"it has a key that could be mistaken for {normalized_key!r}")


class ResultSummary(Struct, rename="camel"):
    """The fields of a server's result that determine the call's outcome."""

    is_error: Any = None
    result_type: Any = None
    task: Any = None  # in a 2025-11-25 CreateTaskResult


class Envelope(Struct):
    """The routing fields of a server's frame. The decoder skips all other fields."""

    jsonrpc: str | None = None
    id: int | str | float | None = None
    method: str | None = None
    result: ResultSummary | None = None
    error: Any = None


_decode_envelope = msgspec.json.Decoder(Envelope).decode


def parse_envelope(frame: bytes) -> Envelope:
    """Raises ValueError or RecursionError."""
    try:
        return _decode_envelope(frame)
    except msgspec.DecodeError:  # also raised for a lone surrogate, which JavaScript servers send in truncated text
        if b"jsonrpc" not in frame:
            raise
        return msgspec.convert(json.loads(frame.decode(errors="replace")), Envelope)


def decode_frame(frame: bytes) -> Any:
    return codec.load_json(frame.decode(errors="replace"))


def encode_frame(body: Any) -> bytes:
    return codec.encode(body) + b"\n"


def split_batch(frame: bytes) -> list[bytes]:
    check_value_count(frame)
    return [bytes(element) + b"\n" for element in msgspec.json.decode(frame, type=list[Raw])]


class NestedPatch(dict[str, Any]):
    """A patch that is merged into the object at its key instead of replacing it."""


_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_encode_lines = _encoder.encode_lines


def patch_frame(frame: bytes, /, **changes: Any) -> bytes:
    """Return `frame` with the keys in `changes` replaced, or removed if None. Other values keep their bytes."""
    try:
        return _encode_lines([_apply_patch(_decode_fields(frame), changes)])
    except ValueError:  # a lone surrogate, or a non-object where an object is expected
        return encode_frame(_apply_patch(decode_frame(frame), changes))


def _apply_patch(fields: Json, changes: Json) -> Json:
    for key, value in changes.items():
        if value is None:
            fields.pop(key, None)
        elif isinstance(value, NestedPatch):
            inner = fields.get(key)
            fields[key] = _apply_patch(_decode_fields(inner) if isinstance(inner, Raw) else as_object(inner), value)
        else:
            fields[key] = value
    return fields


def build_request(request_id: RequestId, method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, **build_notification(method, params)}


def build_notification(method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "method": method, **({} if params is None else {"params": params})}


def build_result_frame(request_id: RequestId, result: Json) -> bytes:
    return encode_frame({"jsonrpc": "2.0", "id": request_id, "result": result})


def build_error_frame(request_id: RequestId | None, code: int, message: str) -> bytes:
    return encode_frame({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}})
