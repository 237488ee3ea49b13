"""Builds and writes the history records of calls."""

import time
from functools import lru_cache
from typing import Any

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.protocol.constants import TARGET_PARAMS
from doorlatch_bridge.relay.call import ToolCall
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_core.app_names import format_app_name
from doorlatch_core.history.arguments import MAX_TEXT_LENGTH, sanitize_arguments
from doorlatch_core.history.reader import CallOutcome
from doorlatch_core.policy.decision import PolicyDecision, RuleKind
from doorlatch_core.secrets.masking import MASK, mask_text
from doorlatch_core.tool import Json

NOT_RECORDED = {"…": "[not recorded, since stored tokens could not be removed from them]"}
UNDECIDED = PolicyDecision("block", RuleKind.UNDECIDED, "it ended before it could be decided")
_mask_name = lru_cache(maxsize=1024)(mask_text)


def redact_field(connection: ConnectionContext, text: str) -> str:
    """Remove stored secrets and anything shaped like a credential from a history field."""
    return mask_text(connection.context.get_redactor(connection.server).redact_text(text, include_words=False))


def build_call_record(
    connection: ConnectionContext,
    tool: str,
    arguments: Json,
    decision: PolicyDecision,
    outcome: CallOutcome,
    frame: bytes | None = None,
) -> Json:
    redactor = connection.context.get_redactor(connection.server)
    if connection.context.config.redaction_error:
        is_known = tool in TARGET_PARAMS or tool in connection.listed_tool_names
        tool, arguments = tool if is_known else MASK, NOT_RECORDED
    elif frame is None or redactor.may_contain_secret(frame):
        tool, arguments = redactor.redact_text(tool, include_words=False), redactor.redact_value(arguments)
    record = {
        "time": time.time(),
        "app": connection.app,
        "server": connection.server if connection.settings else redact_field(connection, connection.server),
        "tool": _mask_name(tool),
        "arguments": sanitize_arguments(arguments, frame is not None and len(frame) <= MAX_TEXT_LENGTH),
        "outcome": outcome,
        "decided_by": decision.decided_by,
    }
    if decision.action != "pass":
        record["reason"] = redact_field(connection, decision.reason)
    if decision.flagged:
        record["flagged"] = True
    if decision.is_dry_run:
        record["via"] = "trial"
    return record


def record_invalid_call(context: BridgeContext, server: str, reason: str) -> None:
    """Record a call that could not be parsed. None of its content is recorded."""
    redactor = context.get_redactor(server)
    server, reason = (
        mask_text(redactor.redact_text(server, include_words=False)),
        mask_text(redactor.redact_text(reason)),
    )
    call_fields = {"app": format_app_name(None), "server": server, "tool": "unreadable_call", "arguments": {}}
    refusal = {"outcome": "blocked", "decided_by": RuleKind.MALFORMED.value, "reason": reason}
    context.recorder.write_deferred(None, {"time": time.time(), **call_fields, **refusal})


def build_outcome_record(outcome: CallOutcome, start_time: float = 0) -> Json:
    record = {"time": time.time(), "outcome": outcome}
    if start_time:
        record["duration_ms"] = int((time.perf_counter() - start_time) * 100_000) / 100  # round() is slower
    return record


def record_outcome(connection: ConnectionContext, call: ToolCall, outcome: CallOutcome, **extra_fields: Any) -> None:
    """Write the outcome of `call` now, with its call record if it has none yet. A failed write is retried later."""
    recorder = connection.context.recorder
    if "reason" in extra_fields:
        extra_fields["reason"] = redact_field(connection, extra_fields["reason"])
    if call.history_id:
        recorder.write_deferred(call.history_id, build_outcome_record(outcome, call.start_time) | extra_fields)
    else:
        fields = build_call_record(connection, call.name, call.arguments, UNDECIDED, outcome)
        recorder.write_deferred(None, fields | extra_fields)
    recorder.flush()
