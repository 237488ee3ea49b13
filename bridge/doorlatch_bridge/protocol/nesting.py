"""Measures a frame's nesting depth without decoding it. The parsers' recursion limits vary with the stack size."""

from itertools import accumulate

import msgspec
from msgspec import Raw, Struct

MAX_SERVER_DEPTH = 256
_DEPTH_DELTAS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1 as signed bytes
_ESCAPES = b"\\/bfnrtu"
_OTHER_BYTES = bytes(set(range(256)) - set(b'[]{}"' + _ESCAPES))
_CHUNK_BYTES = 1 << 18
_SHORT_FRAME_BYTES = 1024


class _TextBlock(Struct):
    text: Raw


class _TextResult(Struct):
    content: tuple[_TextBlock]


class _TextResponse(Struct):
    result: _TextResult


_decode_text_response = msgspec.json.Decoder(_TextResponse).decode


def check_server_depth(frame: bytes) -> None:
    """Raise RecursionError, as a parser does, if `frame` is nested deeper than `MAX_SERVER_DEPTH`."""
    if len(frame) > 2 * MAX_SERVER_DEPTH and is_nested_deeper(frame, MAX_SERVER_DEPTH):
        raise RecursionError


def is_nested_deeper(frame: bytes, max_depth: int) -> bool:
    if len(frame) <= 2 * max_depth or not _has_more_brackets(frame, max_depth) or _is_nearly_all_text(frame, max_depth):
        return False
    tokens = (
        frame.translate(_DEPTH_DELTAS, _OTHER_BYTES)
        .replace(b"\\\\", b"")
        .replace(b'\\"', b"")
        .translate(None, _ESCAPES)
    )
    depth, is_in_string = 0, False
    for start in range(0, len(tokens), _CHUNK_BYTES):  # chunked: splitting millions of strings takes gigabytes
        parts = tokens[start : start + _CHUNK_BYTES].split(b'"')
        deltas = b"".join(parts[is_in_string::2])
        if max(accumulate(memoryview(deltas).cast("b"), initial=depth)) > max_depth:
            return True
        depth += 2 * deltas.count(1) - len(deltas)
        is_in_string ^= len(parts) % 2 == 0
    return False


def _is_nearly_all_text(frame: bytes, max_depth: int) -> bool:
    """Return whether `frame` is one text block with too few bytes around it to exceed `max_depth`."""
    try:
        text = _decode_text_response(frame).result.content[0].text
    except msgspec.DecodeError:
        return False
    return len(frame) - len(text) <= 2 * max_depth and memoryview(text)[0] == ord('"')


def _has_more_brackets(frame: bytes, limit: int) -> bool:
    """Return whether `frame` has more than `limit` opening brackets. `find` is faster than `count` if they are rare."""
    if len(frame) <= _SHORT_FRAME_BYTES:
        return frame.count(b"[") + frame.count(b"{") > limit
    for bracket in b"[{":
        offset = 0
        while offset := frame.find(bracket, offset) + 1:
            if (limit := limit - 1) < 0:
                return True
    return False
