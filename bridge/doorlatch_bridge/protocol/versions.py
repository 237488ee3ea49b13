"""The differences between MCP's protocol generations: handshakes, `_meta` and result fields."""

from doorlatch_bridge.protocol.constants import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LEGACY_VERSIONS,
    MODERN_VERSION,
    VERSION_KEY,
)
from doorlatch_core import __version__
from doorlatch_core.origin import META_PREFIX, ClientHandshake
from doorlatch_core.tool import Json, as_object

DOORLATCH_INFO = {"name": "doorlatch", "title": "Doorlatch", "version": __version__}
# Fields that only a result of the modern generation has.
COMPLETE: Json = {"resultType": "complete"}
UNCACHED: Json = {"ttlMs": 0, "cacheScope": "private"}
INPUT_REQUIRED, TASK = "input_required", "task"  # the other result types
# Every capability, since a server that has one may start late or be added later.
MERGED_CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
LEGACY_TASKS: Json = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}


def negotiate_version(initialize: Json) -> str:
    requested_version = initialize.get("protocolVersion")
    return requested_version if requested_version in LEGACY_VERSIONS else LEGACY_VERSIONS[-1]


def build_modern_meta(client_handshake: ClientHandshake) -> Json:
    if client_handshake.meta:
        return dict(client_handshake.meta)
    params = client_handshake.initialize or {}
    capabilities = as_object(params.get("capabilities"))
    # A modern server's tasks are not a legacy client's.
    extensions = {
        key: value for key, value in as_object(capabilities.get("extensions")).items() if key != f"{META_PREFIX}tasks"
    }
    portable_capabilities = {key: value for key, value in capabilities.items() if key not in ("tasks", "extensions")}
    portable_capabilities |= {"extensions": extensions} if extensions else {}
    return {
        VERSION_KEY: MODERN_VERSION,
        CAPABILITIES_KEY: portable_capabilities,
        CLIENT_INFO_KEY: params.get("clientInfo") or DOORLATCH_INFO,
    }


def build_initialize_params(client_handshake: ClientHandshake) -> Json:
    if meta := client_handshake.meta:
        client = meta.get(CLIENT_INFO_KEY) or DOORLATCH_INFO
        return {
            "protocolVersion": LEGACY_VERSIONS[-1],
            "capabilities": meta.get(CAPABILITIES_KEY),
            "clientInfo": client,
        }
    params = client_handshake.initialize or {}
    return params | {"protocolVersion": negotiate_version(params)}


def add_request_meta(params: Json, client_handshake: ClientHandshake) -> Json:
    """Return `params` for an internal request, with the `_meta` that the client's protocol generation requires."""
    return {**params, "_meta": client_handshake.meta} if client_handshake.meta else params


def get_result_type(result: Json) -> object:
    return result.get("resultType")


def build_input_required(input_requests: Json, request_state: str) -> Json:
    return {"resultType": INPUT_REQUIRED, "inputRequests": input_requests, "requestState": request_state}
