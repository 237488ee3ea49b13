"""MCP method names, `_meta` keys and error codes of both protocol generations."""

from doorlatch_bridge.protocol.frames import Message
from doorlatch_core.origin import META_PREFIX
from doorlatch_core.tool import Json, as_object

MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
LEGACY_ONLY_METHODS = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CANCELLED = "notifications/cancelled"
INITIALIZED = "notifications/initialized"
LOG = "notifications/message"
PROGRESS = "notifications/progress"
TOOLS_CHANGED = "notifications/tools/list_changed"
RESOURCE_UPDATED = "notifications/resources/updated"
LIST_CHANGE_KEYS = {  # notification method -> the subscription key that requests it
    TOOLS_CHANGED: "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}
# Method -> the parameter that identifies the request's target.
TARGET_PARAMS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# Keys of `_meta`.
CAPABILITIES_KEY = f"{META_PREFIX}clientCapabilities"
CLIENT_INFO_KEY = f"{META_PREFIX}clientInfo"
LOG_LEVEL_KEY = f"{META_PREFIX}logLevel"
SUBSCRIPTION_ID_KEY = f"{META_PREFIX}subscriptionId"
VERSION_KEY = f"{META_PREFIX}protocolVersion"

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


def is_request(message: Message) -> bool:
    return message.method is not None and message.id is not None


def get_meta(message: Message) -> Json:
    return as_object(message.params.get("_meta"))


def is_modern(message: Message) -> bool:
    return VERSION_KEY in get_meta(message)


def has_required_meta(message: Message) -> bool:
    meta = get_meta(message)
    return isinstance(meta.get(VERSION_KEY), str) and isinstance(meta.get(CAPABILITIES_KEY), dict)
