"""Decides calls: evaluate, rate limit, approve and record. It neither parses nor sends a frame."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from doorlatch_bridge.relay import refusals
from doorlatch_bridge.relay.approval_client import REFUSAL_OUTCOMES, ApprovalClient, BackpressureTracker
from doorlatch_bridge.relay.call import CallState, Continuation, ToolCall
from doorlatch_bridge.relay.catalogue import ToolCatalogue
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.continuations import ContinuationStore, is_continuation_token
from doorlatch_bridge.relay.engine_detector import SqlEngineDetector
from doorlatch_bridge.relay.heartbeat import HeartbeatSender
from doorlatch_bridge.relay.records import build_call_record, build_outcome_record, record_outcome
from doorlatch_bridge.system.sequencer import FifoSequencer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.writer import HistoryEntry
from doorlatch_core.policy.decision import PolicyDecision, RuleKind
from doorlatch_core.policy.engine import ToolHandle
from doorlatch_core.tool import Json

CHANGED_WHILE_WAITING = PolicyDecision(
    "block", RuleKind.CHANGED_TOOL, "the server or the tool changed while the call waited"
)
NOW_NEEDS_APPROVAL = (
    "The rules or the server changed while this call was queued, and it now needs the user's approval. Make it again."
)
DECIDED_BY_EXTENSION = "extension"

BeforeForwardHook = Callable[[ToolCall], object]
AfterResultHook = Callable[[ToolCall, Json], object]  # the second argument has the key "result" or "error"


class CallAction(Enum):
    """What the pipeline's caller must do next with a call."""

    FORWARD = auto()  # it is recorded: send it to the server, with no await in between
    REFUSE = auto()  # the refusal is recorded: give the agent `CallDecision.message`
    COMMIT = auto()  # it may pass: call `commit`, which returns it once it is recorded
    APPROVE = auto()  # await `approve`
    LOOK_UP = auto()  # await `look_up`, then call `decide` again


class CallDecision(NamedTuple):
    """The result of a pipeline step."""

    action: CallAction
    message: str = ""  # for REFUSE
    policy_decision: PolicyDecision | None = None  # for APPROVE


FORWARD = CallDecision(CallAction.FORWARD)
COMMIT = CallDecision(CallAction.COMMIT)
LOOK_UP = CallDecision(CallAction.LOOK_UP)


class CallPipeline[CallT: ToolCall]:
    """Takes each ToolCall of one connection through evaluation, rate limiting, approval and recording.

    `decide` and `commit` are synchronous, and are all that a plain read needs. If a step raises, the call must not run.

    There are two extension points, each a list of synchronous hooks that run in order. `before_forward` hooks run when
    a call is allowed or approved, and before it is recorded as running. `after_result` hooks run on the server's
    response, before the client gets it. An exception in a hook skips the remaining hooks, and blocks the call or
    withholds the response. The agent sees the message of a DoorlatchError, and only the type of any other exception.
    """

    def __init__(
        self,
        connection: ConnectionContext,
        catalogue: ToolCatalogue,
        approval_client: ApprovalClient,
        heartbeats: HeartbeatSender,
    ) -> None:
        self._connection = connection
        self._context = connection.context
        self._catalogue = catalogue
        self._approval_client = approval_client
        self._heartbeats = heartbeats
        self._engine_detector = SqlEngineDetector(connection, catalogue, approval_client)
        self._approval_order = FifoSequencer()
        self.uncommitted_calls: dict[CallT, HistoryEntry] = {}
        self.continuations = ContinuationStore()
        self.backpressure = BackpressureTracker()
        self.replay_of: int | None = None
        self.before_forward: list[BeforeForwardHook] = []
        self.after_result: list[AfterResultHook] = []

    async def look_up(self, call: ToolCall, open_calls: Iterable[ToolCall] = ()) -> ToolHandle | None:
        """Return the tool of `call`, after listing the server's tools and probing for the SQL dialect as needed."""
        call.tool = await self._find_tool(call)
        has_sql = call.tool and self._context.engine.get_sql_argument(self._connection.server_handle, call.tool)
        if has_sql and self._needs_probe(call, self._evaluate(call)):
            await self._engine_detector.detect_dialect(call, open_calls)
            return await self._find_tool(call)  # the tool may have changed during the probe
        return call.tool

    def decide(self, call: CallT, tool: ToolHandle | None, can_probe: bool = False) -> CallDecision:
        """Evaluate `call` against `tool`, and apply the rate limits. It returns LOOK_UP only with `can_probe`."""
        call.tool = tool
        decision = self._evaluate(call)
        if decision.action != "pass" or call.continuation or self.replay_of:
            if result := self._decide_special_case(call, decision, can_probe):
                return result
        elif self._connection.has_rate_limits and (refusal := self._apply_rate_limits(call)):
            return refusal
        if self.before_forward and (refusal := self._run_before_forward(call)):
            return refusal
        fields = build_call_record(self._connection, call.name, call.arguments, decision, "running", call.source)
        if self._engine_detector.is_active:
            self._engine_detector.on_call_allowed(call)
        call.set_state(CallState.ALLOWED)
        self.uncommitted_calls[call] = (None, fields)
        return COMMIT

    def commit(self) -> tuple[Collection[CallT], CallDecision]:
        """Record all uncommitted calls in one history write. Return them, and FORWARD or REFUSE for all alike."""
        calls, self.uncommitted_calls = self.uncommitted_calls, {}
        try:
            history_id = self._context.recorder.write(calls.values())
        except DoorlatchError as error:
            return calls, CallDecision(CallAction.REFUSE, refusals.format_not_done(error))
        for call in calls:
            call.history_id = history_id
            history_id += 1
        return calls, FORWARD

    async def approve(self, call: ToolCall, decision: PolicyDecision) -> CallDecision:
        """Record `call`, wait for the user, and evaluate it again. Return FORWARD or REFUSE."""
        connection = self._connection
        launch_digest, target_digest = connection.launch_digest, call.target_digest
        fields = build_call_record(connection, call.name, call.arguments, decision, "waiting")
        if self.replay_of:
            fields |= {"via": "replay", "of": self.replay_of}
        call.history_id = self._context.recorder.write([(None, fields)])
        call.set_state(CallState.AWAITING_APPROVAL)
        with self._heartbeats.keep_alive(call.progress_token):
            approval = await self._approval_client.request_call_approval(call, decision, self.replay_of)
        if approval.outcome != "allowed":
            record_outcome(connection, call, REFUSAL_OUTCOMES[approval.outcome], decided_by=approval.by)
            if decision.rule_kind is RuleKind.UNREDACTABLE and approval.outcome == "nobody to ask":
                return CallDecision(CallAction.REFUSE, refusals.format_keyring_locked(decision))
            return CallDecision(CallAction.REFUSE, refusals.format_not_approved(approval, call.is_tool_call))
        # The approval covers only this definition and launch, and does not override a rule that was added meanwhile.
        call.tool = await self._approval_order.run_in_order(partial(self._find_current_tool, call))
        is_unchanged = call.target_digest == target_digest and connection.launch_digest == launch_digest
        decision = self._evaluate(call) if is_unchanged else CHANGED_WHILE_WAITING
        if decision.action == "block":
            return self.block(call, decision)
        is_retry = approval.approval_call_id and not self.replay_of
        retry_fields = {"via": "retry", "of": approval.approval_call_id} if is_retry else {}
        return self._record_approval(call, decided_by=approval.by, **retry_fields)

    def recheck(self, call: ToolCall) -> CallDecision:
        """Decide a forwarded call again, just before it leaves a transport's queue. Return FORWARD or REFUSE."""
        if call.evaluated_by is self._context.engine:
            return FORWARD
        decision = self._evaluate(call)
        if decision.action == "block":
            return self.block(call, decision)
        if decision.action == "ask" and call.state is not CallState.FORWARDED_WITH_APPROVAL:
            record_outcome(self._connection, call, "withdrawn", reason=NOW_NEEDS_APPROVAL)
            return CallDecision(CallAction.REFUSE, refusals.format_not_done(NOW_NEEDS_APPROVAL))
        return FORWARD

    def block(self, call: ToolCall, decision: PolicyDecision) -> CallDecision:
        """Record that `decision` blocks `call`, and return the refusal."""
        record_outcome(self._connection, call, "blocked", decided_by=decision.decided_by, reason=decision.reason)
        return CallDecision(CallAction.REFUSE, refusals.format_blocked(decision))

    def run_after_result(self, call: ToolCall, response: Json) -> str | None:
        """Run the `after_result` hooks. Return the reason to withhold `response`, or None."""
        return _run_hooks(self.after_result, call, response)

    def _decide_special_case(self, call: ToolCall, decision: PolicyDecision, can_probe: bool) -> CallDecision | None:
        """Handle a continuation, a replay, or a `decision` other than "pass". Return None if `call` passes."""
        if can_probe and decision.action != "pass" and self._needs_probe(call, decision):
            return LOOK_UP
        if decision.action == "block":
            return self.block(call, decision)
        if call.continuation and is_continuation_token(call.continuation.request_state):
            return self._resume(call, call.continuation)  # the call that it continues was already counted
        if refusal := self._apply_rate_limits(call):
            return refusal
        if call.continuation and decision.action == "ask":
            return self._resume(call, call.continuation)  # it has no token, so this blocks it
        if decision.action == "ask" or self.replay_of:
            return CallDecision(CallAction.APPROVE, policy_decision=decision)
        return None

    def _apply_rate_limits(self, call: ToolCall) -> CallDecision | None:
        if not call.is_tool_call:
            return None
        context, server = self._context, self._connection.server
        reason = context.rate_limiter.admit_call(context.config.settings, server, call.name, time.monotonic())
        return self.block(call, PolicyDecision("block", RuleKind.RATE_LIMIT, reason)) if reason else None

    def _run_before_forward(self, call: ToolCall) -> CallDecision | None:
        if (reason := _run_hooks(self.before_forward, call)) is None:
            return None
        record_outcome(self._connection, call, "blocked", decided_by=DECIDED_BY_EXTENSION, reason=reason)
        return CallDecision(CallAction.REFUSE, refusals.format_not_done(reason))

    def _evaluate(self, call: ToolCall) -> PolicyDecision:
        call.evaluated_by = engine = self._context.engine
        server = self._connection.server_handle
        input_responses = call.continuation.input_responses if call.continuation else None
        if (tool := call.tool) is None:
            if call.is_tool_call:
                return engine.evaluate_unknown_tool(server, call.name)
            return engine.evaluate_content(server, call.name, call.arguments, input_responses)
        decision = engine.evaluate_call(server, tool, call.arguments, input_responses)
        detector = self._engine_detector
        if detector.is_active and decision.is_dialect_dependent and (dialect := detector.get_dialect(call)):
            call.evaluated_by = None  # the probe's result can become invalid under the same engine
            return engine.evaluate_call(server, tool, call.arguments, input_responses, dialect)
        return decision

    def _needs_probe(self, call: ToolCall, decision: PolicyDecision) -> bool:
        if self.replay_of or call.tool is None:
            return False
        server = self._connection.server_handle
        return self._context.engine.can_pass_after_probe(server, call.tool, call.arguments, decision)

    async def _find_tool(self, call: ToolCall) -> ToolHandle | None:
        """Return None, and so do not start the server, if every call to it is blocked anyway."""
        if not (call.is_tool_call and self._connection.settings) or self._context.config.halt_reason:
            return None
        return await self._catalogue.find_tool(call.name, self._connection.build_handshake(call.meta))

    async def _find_current_tool(self, call: ToolCall) -> ToolHandle | None:
        await self.backpressure.wait_until_resumed()
        if not call.is_tool_call:
            return None
        return await self._catalogue.find_tool(call.name, self._connection.build_handshake(call.meta))

    def _resume(self, call: ToolCall, continuation: Continuation) -> CallDecision:
        try:
            self.continuations.resume_call(call, continuation)
        except DoorlatchError as error:
            return self.block(call, PolicyDecision("block", RuleKind.ALTERED_RETRY, str(error)))
        return self._record_approval(call)

    def _record_approval(self, call: ToolCall, **extra_fields: Any) -> CallDecision:
        if refusal := self._run_before_forward(call):
            return refusal
        call.set_state(CallState.APPROVED)
        self._context.recorder.write([(call.history_id, build_outcome_record("running") | extra_fields)], durably=True)
        self._engine_detector.on_call_allowed(call)
        return FORWARD


def _run_hooks(hooks: Iterable[Callable[..., object]], *arguments: object) -> str | None:
    """Return the message for the first exception that a hook raises, or None."""
    try:
        for hook in hooks:
            hook(*arguments)
    except DoorlatchError as error:
        return str(error)
    except Exception as error:
        logging.getLogger(__name__).exception("A call pipeline hook failed")
        return f"One of Doorlatch's checks failed ({type(error).__name__}). To find its log, run: doorlatch doctor."
    return None
