"""The canonical form of a tool definition, in which arrays that JSON Schema treats as sets are sorted."""

import json
from hashlib import sha256
from typing import Any

from doorlatch_core.tool import Json

_SCHEMA_KEYS = ("inputSchema", "outputSchema")
_UNORDERED_VALUES = frozenset(("required", "type", "enum", "examples"))
_UNORDERED_SUBSCHEMAS = frozenset(("allOf", "anyOf", "oneOf"))
_NAMED_SUBSCHEMAS = frozenset(("properties", "patternProperties", "$defs", "definitions", "dependentSchemas"))
_NAMED_SETS = frozenset(("dependentRequired", "dependencies"))
_SUBSCHEMAS = frozenset(
    """items prefixItems additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties
    propertyNames not if then else contentSchema""".split()
)
_serialize = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def normalize_definition(definition: Json) -> Json:
    return definition | {key: _normalize_schema(definition[key]) for key in _SCHEMA_KEYS if key in definition}


def digest_definition(definition: Json) -> str:
    """Equal for definitions that differ only in key order, in the order of a set, or in how a number is written."""
    return sha256(_serialize(normalize_definition(definition)).encode()).hexdigest()


def _normalize_schema(schema: Any) -> Any:
    if isinstance(schema, list):  # the items of a tuple, whose order matters
        return list(map(_normalize_schema, schema))
    if not isinstance(schema, dict):
        return schema
    normalized = dict(schema)
    for key, value in schema.items():
        if key in _SUBSCHEMAS:
            normalized[key] = _normalize_schema(value)
        elif isinstance(value, list):
            if key in _UNORDERED_SUBSCHEMAS:
                normalized[key] = _sort_values(_normalize_schema(value))
            elif key in _UNORDERED_VALUES and not (key == "enum" and "enumNames" in schema):  # matched by index
                normalized[key] = _sort_values(value)
        elif isinstance(value, dict) and (key in _NAMED_SUBSCHEMAS or key in _NAMED_SETS):
            normalized[key] = {
                name: _sort_values(item) if isinstance(item, list) and key in _NAMED_SETS else _normalize_schema(item)
                for name, item in value.items()
            }
    return normalized


def _sort_values(values: list[Any]) -> list[Any]:
    return sorted(values) if all(type(value) is str for value in values) else sorted(values, key=_serialize)
