"""Submits a client's requests to the call pipeline in arrival order, and carries out its decisions."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from doorlatch_bridge.ipc.messages import UnlockKeys
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import FrameError, Message
from doorlatch_bridge.relay.call import CallState, RelayedCall
from doorlatch_bridge.relay.catalogue import ToolCatalogue
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.continuations import is_continuation_token
from doorlatch_bridge.relay.downstream import Downstream
from doorlatch_bridge.relay.open_calls import OpenCalls
from doorlatch_bridge.relay.pipeline import COMMIT, FORWARD, LOOK_UP, CallDecision, CallPipeline
from doorlatch_bridge.relay.records import record_invalid_call
from doorlatch_bridge.system.sequencer import FifoSequencer
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.server import UpstreamServer
from doorlatch_core.policy.decision import PolicyDecision, RuleKind
from doorlatch_core.policy.engine import ToolHandle

MAX_WAITING_BYTES = 256 << 20
WAITING_BYTES_EXCEEDED = PolicyDecision(
    "block", RuleKind.SIZE_LIMIT, "256 MiB of calls are already waiting on this connection"
)


class CallDispatcher:
    """The relay's caller of CallPipeline: it parses requests, runs the asynchronous steps and forwards frames."""

    def __init__(
        self,
        connection: ConnectionContext,
        pipeline: CallPipeline[RelayedCall],
        catalogue: ToolCatalogue,
        calls: OpenCalls,
        upstream: UpstreamServer,
        client: Downstream,
    ) -> None:
        self._connection = connection
        self._context = connection.context
        self._pipeline = pipeline
        self._catalogue = catalogue
        self._calls = calls
        self._upstream = upstream
        self._client = client
        self._lookup_tasks: set[asyncio.Task[None]] = set()  # includes those that have not yet joined the sequencer
        self._arrival_order = FifoSequencer()
        self._waiting_bytes = 0

    def submit_call(self, message: Message) -> None:
        """Calls that may pass accumulate until `flush`, so that a burst costs one history write."""
        try:
            call = RelayedCall(message)
        except FrameError as error:
            record_invalid_call(self._context, self._connection.server, str(error))
            text = f"Doorlatch did not pass this call on: {error}. Nothing was done."
            self._client.send_response(message.id, frames.build_error_frame(message.id, frames.INVALID_PARAMS, text))
            return
        self._calls.by_id[message.id] = call
        if self._context.config.redaction_error:
            self._enqueue_lookup(call)
        elif not call.is_tool_call:
            self._decide(call, None)
        elif self._lookup_tasks or not (tools := self._catalogue.valid_tools):
            self._enqueue_lookup(call)
        elif tool := tools.get(call.name):
            self._decide(call, tool, True)
        else:  # the lookup of an unlisted name must not delay other calls
            self._start_task(call, self._look_up_and_decide(call, FifoSequencer()))

    def flush(self) -> None:
        """Record and forward the accumulated calls."""
        if not self._pipeline.uncommitted_calls:
            return
        calls, decision = self._pipeline.commit()
        for call in calls:
            if decision is FORWARD:
                call.set_state(CallState.FORWARDED)
                call.start_time = time.perf_counter()
                self._upstream.send(call.message.frame)
            else:
                self._calls.refuse(call, decision.message)

    def is_sendable(self, call: RelayedCall) -> bool:
        """Return whether a queued call may still be sent. If not, it has been answered and recorded."""
        try:
            decision = self._pipeline.recheck(call)
        except Exception as error:
            self._calls.fail_closed(call, error)
            return False
        if decision is not FORWARD:
            self._calls.refuse(call, decision.message)
        return decision is FORWARD

    def _decide(self, call: RelayedCall, tool: ToolHandle | None, can_probe: bool = False) -> None:
        try:
            if (decision := self._pipeline.decide(call, tool, can_probe)) is not COMMIT:
                self._apply_decision(call, decision)
        except Exception as error:
            self._calls.fail_closed(call, error)

    def _apply_decision(self, call: RelayedCall, decision: CallDecision) -> None:
        if decision is FORWARD:
            self._forward_approved(call)
        elif decision is LOOK_UP:
            self._enqueue_lookup(call)
        elif decision.policy_decision:
            self._start_task(call, self._wait_for_approval(call, decision.policy_decision))
        else:
            self._calls.refuse(call, decision.message)

    def _enqueue_lookup(self, call: RelayedCall) -> None:
        """Decide `call` asynchronously, ahead of all calls that arrive after it."""
        self._start_task(call, self._look_up_and_decide(call, self._arrival_order))
        if call.task:
            self._lookup_tasks.add(call.task)
            call.task.add_done_callback(self._lookup_tasks.discard)

    async def _look_up_and_decide(self, call: RelayedCall, sequencer: FifoSequencer) -> None:
        async def look_up() -> ToolHandle | None:
            if unlock_task:
                await unlock_task
            return await self._pipeline.look_up(call, self._calls.by_id.values())

        # The keyring may have been unlocked since the last attempt, or the user may unlock it at its prompt.
        is_locked = self._context.config.redaction_error and not self._context.config.halt_reason
        unlock_task = create_background_task(self._context.daemon.call(UnlockKeys(), type(None))) if is_locked else None
        tool = await sequencer.run_in_order(look_up)
        call.task = None
        self._decide(call, tool)
        self.flush()

    async def _wait_for_approval(self, call: RelayedCall, policy_decision: PolicyDecision) -> None:
        decision = await self._pipeline.approve(call, policy_decision)
        call.task = None
        self._apply_decision(call, decision)

    def _forward_approved(self, call: RelayedCall) -> None:
        frame = call.message.frame
        if call.continuation and is_continuation_token(call.message.params.get("requestState")):
            frame = frames.patch_frame(frame, params=frames.NestedPatch(requestState=call.continuation.request_state))
        call.set_state(CallState.FORWARDED_WITH_APPROVAL)
        call.start_time = time.perf_counter()
        self._upstream.send(frame)

    def _start_task(self, call: RelayedCall, coroutine: Coroutine[Any, Any, None]) -> None:
        size = len(call.message.frame)
        if self._waiting_bytes + size > MAX_WAITING_BYTES:
            coroutine.close()
            self._calls.refuse(call, self._pipeline.block(call, WAITING_BYTES_EXCEEDED).message)
            return
        self._waiting_bytes += size
        call.task = task = create_background_task(coroutine)

        def on_done(_: object) -> None:
            self._waiting_bytes -= size
            if not task.cancelled() and (error := task.exception()):
                self._calls.fail_closed(call, error)

        task.add_done_callback(on_done)
