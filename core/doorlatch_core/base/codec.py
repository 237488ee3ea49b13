"""JSON for stores, pipes and frames, with every number kept as it was written.

The standard library does the text, since it alone keeps everything that a client may send, such as a lone surrogate.
"""

import json
import os
import re
from typing import Any, Self

import msgspec

# `json.dumps` cannot emit raw text, so an ExactNumber passes through it as a string with this unguessable prefix.
_NUMBER_PREFIX = os.urandom(16).hex()
_PREFIXED_NUMBER = re.compile(f'"{_NUMBER_PREFIX}([^"]+)"')


class ExactNumber(float):
    """A JSON number whose literal a float would not reproduce, such as 1.10, 1e400 or 12345678901234567.89."""

    __slots__ = ("literal",)
    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = literal
        return number

    def __repr__(self) -> str:
        return self.literal


def parse_float(literal: str) -> float:
    """The float hook for JSON decoders. Return a plain float if it prints as `literal`."""
    number = float(literal)
    return number if repr(number) == literal else ExactNumber(literal)


def encode_exact_number(value: object) -> msgspec.Raw:
    """The `enc_hook` for msgspec's JSON encoder."""
    return msgspec.Raw(_get_literal(value))


def dump_json(value: object, **options: Any) -> str:
    """`json.dumps` with `options`, for values that may contain Structs and ExactNumbers."""
    builtins = msgspec.to_builtins(value, enc_hook=lambda number: _NUMBER_PREFIX + _get_literal(number))
    text = json.dumps(builtins, **options)
    return _PREFIXED_NUMBER.sub(r"\1", text) if _NUMBER_PREFIX in text else text


def load_json(content: bytes | str) -> Any:
    return json.loads(content, parse_float=parse_float)


def encode(value: object) -> bytes:
    return dump_json(value, separators=(",", ":")).encode()


def decode[T](content: bytes | str, result_type: type[T]) -> T:
    return msgspec.convert(load_json(content), result_type)


def _get_literal(value: object) -> str:
    if not isinstance(value, ExactNumber):
        raise TypeError(f"{type(value).__name__} is not JSON serializable")
    return value.literal
