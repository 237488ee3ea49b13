"""A tool is a function: its docstring describes it, and its signature is its schema."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Annotated, Any

import msgspec

from doorlatch_consent.tools.call import DeferredResult, ToolResult, WorkspaceChange
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError

MAX_ARGUMENT_BYTES = 500_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_Confirm = Annotated[bool, msgspec.Meta(description="false shows the diff and changes nothing; true makes the change.")]


class ConsentToolEffect(Enum):
    """What a tool does to the workspace, which determines its transaction and its MCP annotations."""

    READ = auto()
    JOB = auto()  # starts work, but changes nothing that the owner set up
    WRITE = auto()
    DESTROY = auto()


@dataclass(frozen=True)
class ConsentTool:
    """A tool's function, with its scopes and its effect."""

    function: Callable[..., ToolResult | WorkspaceChange | DeferredResult]
    scopes: tuple[str, ...]  # any one is sufficient; with none, the tool needs no token and gets no ToolContext
    effect: ConsentToolEffect = ConsentToolEffect.READ
    is_open_world: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_write(self) -> bool:
        return self.effect in (ConsentToolEffect.WRITE, ConsentToolEffect.DESTROY)

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @cached_property
    def _arguments_type(self) -> type[msgspec.Struct]:
        specs: list[Any] = [
            (name, parameter.annotation, *([] if parameter.default is parameter.empty else [parameter.default]))
            for name, parameter in inspect.signature(self.function).parameters.items()
            if name != "call"
        ]
        specs += [("confirm", _Confirm, False)] if self.is_write else []
        return msgspec.defstruct("Arguments", specs, kw_only=True, forbid_unknown_fields=True)

    @cached_property
    def input_schema(self) -> ToolResult:
        return build_json_schema(self._arguments_type)

    @property
    def listing(self) -> ToolResult:
        """As `tools/list` shows it."""
        steps = " Two steps: call it to see the diff, then again with confirm: true." if self.is_write else ""
        return {
            "name": self.name,
            "description": self.description + steps,
            "inputSchema": self.input_schema,
            "annotations": {
                "readOnlyHint": not self.is_write,
                "destructiveHint": self.effect is ConsentToolEffect.DESTROY,
                "idempotentHint": self.effect is ConsentToolEffect.READ,
                "openWorldHint": self.is_open_world,
            },
        }

    def parse_arguments(self, arguments: ToolResult) -> ToolResult:
        try:
            if len(msgspec.json.encode(arguments)) > MAX_ARGUMENT_BYTES:
                raise ValueError(f"they are over the limit of {MAX_ARGUMENT_BYTES} bytes")
            return msgspec.structs.asdict(msgspec.convert(_normalize_strings(arguments), self._arguments_type))
        except (ValueError, RecursionError) as error:
            names = ", ".join(self._arguments_type.__struct_fields__) or "none"
            raise DoorlatchError(
                f"The arguments do not fit {self.name}: {sanitize_line(str(error), 300)}. It takes: {names}."
            ) from error


def _normalize_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {_normalize_strings(name): _normalize_strings(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_normalize_strings(item) for item in value]
    if isinstance(value, str) and _CONTROL.search(value := value.replace("\r\n", "\n").strip()):
        raise ValueError("a text holds a control character")
    return value


def build_json_schema(struct_type: type) -> ToolResult:
    """With no `$ref` and no "or null", which some clients cannot follow."""
    schema = msgspec.json.schema(struct_type)
    definitions = schema.pop("$defs")

    def simplify_node(node: Any) -> Any:
        if isinstance(node, list):
            return [simplify_node(item) for item in node if item != {"type": "null"}]
        if not isinstance(node, dict):
            return node
        simplified = {key: simplify_node(item) for key, item in node.items() if item is not None}
        if "$ref" in simplified:
            simplified = simplify_node(definitions[simplified.pop("$ref").rpartition("/")[2]]) | simplified
        if len(simplified.get("anyOf", ())) == 1:
            simplified = simplified.pop("anyOf")[0] | simplified
        if isinstance(simplified.get("title"), str):  # and not a property that is called title
            del simplified["title"]
        return simplified | ({"type": "string"} if "enum" in simplified else {})

    result: ToolResult = simplify_node(schema)
    return result
