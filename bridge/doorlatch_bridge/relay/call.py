"""A request that is subject to the policy (a tool call, a resource read, a prompt), and its state machine."""

import asyncio
from enum import StrEnum, auto
from typing import Any, NamedTuple

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import FrameError, Message
from doorlatch_core.policy.engine import PolicyEngine, ToolHandle
from doorlatch_core.tool import Json, as_object

CALL_KEYS = frozenset(("name", "arguments", "_meta", "requestState", "inputResponses", "task"))
MAX_NAME_LENGTH = 512
_TRANSIENT_PARAMS = ("_meta", "requestState", "inputResponses")


class CallState(StrEnum):
    """The stage that a call has reached. `TRANSITIONS` lists the legal changes."""

    RECEIVED = auto()  # not yet decided or recorded
    ALLOWED = auto()  # the policy lets it pass
    AWAITING_APPROVAL = auto()
    APPROVED = auto()  # by the user, for this call or for the one that it continues
    FORWARDED = auto()
    FORWARDED_WITH_APPROVAL = auto()
    FINISHED = auto()  # it was answered or cancelled; the history has the outcome


TRANSITIONS: dict[CallState, frozenset[CallState]] = {
    CallState.RECEIVED: frozenset(
        (CallState.ALLOWED, CallState.AWAITING_APPROVAL, CallState.APPROVED, CallState.FINISHED)
    ),
    CallState.ALLOWED: frozenset((CallState.FORWARDED, CallState.FINISHED)),
    CallState.AWAITING_APPROVAL: frozenset((CallState.APPROVED, CallState.FINISHED)),
    CallState.APPROVED: frozenset((CallState.FORWARDED_WITH_APPROVAL, CallState.FINISHED)),
    CallState.FORWARDED: frozenset((CallState.FINISHED,)),
    CallState.FORWARDED_WITH_APPROVAL: frozenset((CallState.FINISHED,)),
    CallState.FINISHED: frozenset(),
}
FORWARDED_STATES = frozenset((CallState.FORWARDED, CallState.FORWARDED_WITH_APPROVAL))


class IllegalTransitionError(RuntimeError):
    """A state change that `TRANSITIONS` does not list."""


class Continuation(NamedTuple):
    """The parameters with which a call continues one that returned `input_required`."""

    request_state: Any
    input_responses: Any


class ToolCall:
    """A call as the pipeline sees it, independent of the transport that carries it."""

    # The defaults are class attributes, so that a plain read does not pay for assigning them.
    name: str  # the tool; or the method, if `is_tool_call` is False
    arguments: Json
    is_tool_call = True
    meta: object = None  # the request's `_meta`
    source: bytes | None = None  # JSON that contains `name` and `arguments`; it allows a faster search for secrets
    continuation: Continuation | None = None
    state = CallState.RECEIVED
    tool: ToolHandle | None = None  # the definition that it is evaluated against; None if the server lists none
    evaluated_by: PolicyEngine | None = None  # the decision holds for as long as this engine is current
    history_id = 0
    start_time = 0.0

    def __init__(self, name: str, arguments: Json) -> None:
        self.name, self.arguments = name, arguments

    def set_state(self, state: CallState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise IllegalTransitionError(f"A call cannot change from the state {self.state} to {state}.")
        self.state = state

    @property
    def is_forwarded(self) -> bool:
        return self.state in FORWARDED_STATES

    @property
    def target_digest(self) -> str:
        """The digest of the tool's definition, or else the method."""
        return self.tool.digest if self.tool else self.name

    @property
    def progress_token(self) -> str | int | None:
        token = as_object(self.meta).get("progressToken")
        return token if isinstance(token, str | int) else None


class RelayedCall(ToolCall):
    """A ToolCall that was parsed from a client's JSON-RPC request."""

    task: asyncio.Task[None] | None = None  # the lookup or approval that it waits for

    def __init__(self, message: Message) -> None:
        """Raise FrameError if `message` is a malformed tools/call."""
        self.message = message
        self.source = message.frame
        params = message.params
        if "_meta" in params:
            self.meta = params["_meta"]
        if "requestState" in params or "inputResponses" in params:
            self.continuation = Continuation(params.get("requestState"), params.get("inputResponses"))
        if message.method != "tools/call":
            self.is_tool_call = False
            self.name, self.arguments = (message.method or "")[:MAX_NAME_LENGTH], strip_meta(params)
            return
        if not CALL_KEYS.issuperset(params):
            frames.require_exact_keys(params, CALL_KEYS)
        name, arguments = params.get("name"), params.get("arguments")
        if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
            raise FrameError(f"it does not name a tool, in up to {MAX_NAME_LENGTH} characters")
        if not isinstance(arguments, dict) and arguments is not None:
            raise FrameError("its arguments are not an object")
        self.name, self.arguments = name, arguments or {}


def strip_meta(params: Json) -> Json:
    """Return `params` without the keys that change when a request is retried."""
    return {key: value for key, value in params.items() if key not in _TRANSIENT_PARAMS}
