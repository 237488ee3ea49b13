"""A call that returns `input_required` and is retried is approved once, and cannot change on the retry.

The client receives a single-use token in place of the server's `requestState`.
"""

import os
from typing import Any, NamedTuple

from cachetools import TTLCache

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.relay.call import Continuation, ToolCall
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.tool import as_object

TOKEN_PREFIX = "doorlatch:"
TOKEN_TTL_SECONDS = 600
MAX_PAUSED_CALLS = 1000


class _PausedCall(NamedTuple):
    history_id: int
    call_digest: str
    server_state: Any
    requested_keys: frozenset[str]


class ContinuationStore:
    """Issues and redeems the tokens of approved calls that await more input."""

    def __init__(self) -> None:
        self._paused: TTLCache[str, _PausedCall] = TTLCache(MAX_PAUSED_CALLS, TOKEN_TTL_SECONDS)

    def pause_call(self, call: ToolCall, frame: bytes) -> bytes:
        """Return `frame`, an `input_required` result, with a new token as its `requestState`."""
        result = frames.decode_frame(frame)["result"]
        token = TOKEN_PREFIX + os.urandom(24).hex()
        requested_keys = frozenset(as_object(result.get("inputRequests")))
        call_digest = compute_digest([call.target_digest, call.arguments])
        self._paused[token] = _PausedCall(call.history_id, call_digest, result.get("requestState"), requested_keys)
        return frames.patch_frame(frame, result=frames.NestedPatch(requestState=token))

    def resume_call(self, call: ToolCall, continuation: Continuation) -> None:
        """Redeem the token in `continuation`: give `call` the paused call's history id and server state."""
        paused = self._paused.pop(str(continuation.request_state), None)
        if paused is None:
            raise DoorlatchError("it continues a call that was not approved, or was finished or too long ago")
        if paused.call_digest != compute_digest([call.target_digest, call.arguments]):
            raise DoorlatchError("its tool or arguments differ from those that the user approved")
        responses = continuation.input_responses or {}
        if not isinstance(responses, dict) or not paused.requested_keys.issuperset(responses):
            raise DoorlatchError("it carries answers that the server did not ask for")
        call.history_id = paused.history_id
        call.continuation = continuation._replace(request_state=paused.server_state)


def is_continuation_token(request_state: object) -> bool:
    return isinstance(request_state, str) and request_state.startswith(TOKEN_PREFIX)
