"""The headers in which a modern HTTP request repeats parts of its body."""

import asyncio
import re
from base64 import b64encode
from importlib import import_module

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import TARGET_PARAMS, VERSION_KEY, get_meta
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.pagination import get_named_items
from doorlatch_core.tool import Json, as_object

VERSION_HEADER, SESSION_HEADER = "mcp-protocol-version", "mcp-session-id"
# Printable ASCII with no space at either end, which does not look like a wrapped value.
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=\Z)[!-~]([ -~]*[!-~])?")


def get_mirrored_values(message: Message) -> dict[str, str]:
    """Return the unencoded value of each routing header for `message`."""
    method = message.method or ""
    values = {VERSION_HEADER: get_meta(message).get(VERSION_KEY), "mcp-method": method}
    values["mcp-name"] = message.params.get(TARGET_PARAMS[method]) if method in TARGET_PARAMS else None
    return {name: value for name, value in values.items() if isinstance(value, str)}


def wrap_base64(value: str) -> str:
    return f"=?base64?{b64encode(value.encode(errors='replace')).decode()}?="


def encode_header_value(value: str) -> str:
    return value if _PLAIN.fullmatch(value) else wrap_base64(value)


class ArgumentHeaders:
    """Mirrors the arguments that a schema marks with x-mcp-header. The SDK is imported only if there are any."""

    def __init__(self) -> None:
        self._schemas: dict[str, Json] = {}

    async def record_schemas(self, frame: bytes) -> bytes:
        """Record the schemas in the `tools/list` response `frame`, and remove tools with an invalid x-mcp-header."""
        if not self._schemas and b"x-mcp-header" not in frame:
            return frame
        await asyncio.to_thread(import_module, "mcp.shared.inbound")
        from mcp.shared.inbound import find_invalid_x_mcp_header

        tools = get_named_items(as_object(frames.decode_frame(frame).get("result")), "tools")
        valid = [tool for tool in tools if find_invalid_x_mcp_header(tool.get("inputSchema")) is None]
        self._schemas |= {tool["name"]: as_object(tool.get("inputSchema")) for tool in valid}
        return frame if len(valid) == len(tools) else patch_frame(frame, result=NestedPatch(tools=valid))

    def build_headers(self, message: Message) -> dict[str, str]:
        if not (schema := self._get_schema(message)):
            return {}
        from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

        return mcp_param_headers(x_mcp_header_map(schema), as_object(message.params.get("arguments")))

    def find_mismatch(self, message: Message, headers: dict[str, str]) -> str | None:
        if not (schema := self._get_schema(message)):
            return None
        from mcp.shared.inbound import validate_mcp_param_headers

        rejection = validate_mcp_param_headers(schema, as_object(message.params.get("arguments")), headers)
        return rejection.message if rejection else None

    def _get_schema(self, message: Message) -> Json | None:
        return self._schemas.get(str(message.params.get("name"))) if message.method == "tools/call" else None
