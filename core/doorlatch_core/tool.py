"""Tool definitions and tool results."""

from typing import Any

Json = dict[str, Any]


def as_object(value: object) -> Json:
    """Return `value` if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


class Tool:
    """A parsed tool definition that tolerates malformed optional fields."""

    def __init__(self, definition: Json) -> None:
        self.definition = definition
        self.name: str = definition["name"]
        self.description = str(definition.get("description") or "")
        self.hints = as_object(definition.get("annotations"))
        properties = as_object(as_object(definition.get("inputSchema")).get("properties"))
        self.parameters = {name: as_object(schema) for name, schema in properties.items()}


def list_content_blocks(result: Json, block_type: str) -> list[Json]:
    content = result.get("content")
    return (
        [block for block in content if as_object(block).get("type") == block_type] if isinstance(content, list) else []
    )


def get_result_text(result: Json) -> str:
    return "\n".join(
        block["text"] for block in list_content_blocks(result, "text") if isinstance(block.get("text"), str)
    )


def get_description(schema: Json) -> str:
    return str(schema.get("description") or "")
