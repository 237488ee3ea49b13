"""Infers the purpose of a tool's parameters from their names and descriptions."""

import re

from doorlatch_core.policy.lexicon import load_word_lists, normalize_key, split_words
from doorlatch_core.tool import Json, Tool, as_object, get_description

MAX_KEY_LENGTH = 200

_WORD_LISTS = load_word_lists("tool_words")
_DESCRIBES_OUTPUT = re.compile(
    r"\b(?:save|write|store|download|export|dump)s?\b[^.]{0,80}\b(?:to|as|into|under)\b|\bto (?:save|write|store)\b"
    r"|\b(?:be|is|are) (?:saved|written)\b|\b(?:output|destination) (?:file|path|dir|folder)",
    re.IGNORECASE,
)


_DESCRIBES_INPUT = re.compile(r"\bto (?:read|load|analy[sz]e)\b", re.IGNORECASE)
_NAMES_DEFAULT_PATH = re.compile(
    r"\bdefaults?(?: to| is|:) (?:\S*[./]\w|[^.]{0,40}\b(?:directory|folder)\b)", re.IGNORECASE
)
_DESCRIBES_CHANGE = re.compile(
    r"\A(?:whether to |(?:if|when) true,? )?(?:also )?(?:mark|save|delete|create|write|overwrite)s? "
    r"|\b(?:saved|written) to\b",
    re.IGNORECASE,
)


def list_enum_values(schema: Json) -> frozenset[str]:

    options = schema.get("anyOf") or schema.get("oneOf")
    values: list[object] = []
    for option in (schema, *(options if isinstance(options, list) else ())):
        if isinstance(option, dict):
            listed = option.get("enum")
            values += listed if isinstance(listed, list) else [option.get("const")]
    return frozenset(value for value in values if isinstance(value, str))


def list_nested_parameters(tool: Tool) -> list[str]:
    """Return the property names that the input schema declares below its top level."""
    schema = as_object(tool.definition.get("inputSchema"))
    pending: list[object] = [*tool.parameters.values(), *(schema[key] for key in schema.keys() - {"properties"})]
    names: list[str] = []
    for node in pending:
        if isinstance(node, dict):
            names += as_object(node.get("properties"))
            pending += node.values()
        elif isinstance(node, list):
            pending += node
    return names


def find_output_parameters(tool: Tool, name: list[str]) -> set[str]:
    """Return the parameters that are output files only by their tool or description, such as a screenshot's path."""
    is_producer = not _WORD_LISTS["producing_words"].isdisjoint(name) and _WORD_LISTS["reading_a_file"].isdisjoint(name)
    keys = set(_WORD_LISTS["file_parameters"]) if is_producer else set()
    if not _WORD_LISTS["fetched_files"].isdisjoint(name) and _WORD_LISTS["reading_a_file"].isdisjoint(name):
        keys |= _WORD_LISTS["local_file_parameters"]
    for key, schema in tool.parameters.items():
        if not _WORD_LISTS["file_words"].isdisjoint(split_words(key)) and _DESCRIBES_OUTPUT.search(
            get_description(schema)
        ):
            keys.add(normalize_key(key))
        elif _DESCRIBES_INPUT.search(get_description(schema)):
            keys.discard(normalize_key(key))
    return keys


def has_default_output_file(tool: Tool, name: list[str]) -> bool:
    """Whether an output parameter's description names the file that is written when it is omitted."""
    keys = [key for key, schema in tool.parameters.items() if _NAMES_DEFAULT_PATH.search(get_description(schema))]
    return any(is_output_key(key) or normalize_key(key) in find_output_parameters(tool, name) for key in keys)


def list_described_switches(tool: Tool) -> set[str]:
    """Return the boolean parameters whose descriptions say that they change something."""
    return {
        normalize_key(key)
        for key, schema in tool.parameters.items()
        if schema.get("type") == "boolean" and _DESCRIBES_CHANGE.search(get_description(schema))
    }


def is_output_key(key: str) -> bool:
    if normalize_key(key) in _WORD_LISTS["output_parameters"]:
        return True
    parts = split_words(key)
    if _WORD_LISTS["output_words"].isdisjoint(parts):
        return False
    # destination_location is a geographic location, and check_out_to a date.
    is_saved = parts[0] in ("output", "save", "write", "export", "download")
    return not _WORD_LISTS["file_words"].isdisjoint(parts[-2:]) or (
        is_saved and parts[-1] in _WORD_LISTS["place_words"]
    )


def is_changing_switch(key: str) -> bool:
    parts = [word for word in split_words(key) if word not in ("auto", "should", "and", "also", "force")]
    return (
        bool(parts)
        and parts[0] in _WORD_LISTS["changing_switches"]
        and parts[-1] not in ("id", "count", "number", "cache")
    )
