"""The open calls of one connection. Each ends with one response and one outcome record."""

import logging
from typing import Any

from cachetools import FIFOCache

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import Envelope
from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR, RequestId
from doorlatch_bridge.protocol.versions import COMPLETE, INPUT_REQUIRED
from doorlatch_bridge.relay import refusals
from doorlatch_bridge.relay.call import FORWARDED_STATES, CallState, RelayedCall
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.downstream import Downstream
from doorlatch_bridge.relay.heartbeat import HeartbeatSender
from doorlatch_bridge.relay.pipeline import CallPipeline
from doorlatch_bridge.relay.records import build_outcome_record, record_outcome
from doorlatch_bridge.relay.task_outcomes import TaskOutcomeTracker, is_task_result
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.database import HistoryError
from doorlatch_core.history.reader import CallOutcome

MAX_CANCELLED_CALLS = 1000


class OpenCalls:
    """Tracks a connection's open calls, and sends the response and records the outcome of each."""

    def __init__(
        self,
        connection: ConnectionContext,
        pipeline: CallPipeline[RelayedCall],
        heartbeats: HeartbeatSender,
        client: Downstream,
    ) -> None:
        self._connection = connection
        self._recorder = connection.context.recorder
        self._pipeline = pipeline
        self._heartbeats = heartbeats
        self._client = client
        # History ids of cancelled calls that the server may still respond to.
        self._cancelled: FIFOCache[object, int] = FIFOCache(MAX_CANCELLED_CALLS)
        self.by_id: dict[Any, RelayedCall] = {}
        self.task_outcomes = TaskOutcomeTracker(self._recorder)

    def complete_call(self, frame: bytes, envelope: Envelope) -> bool:
        """Handle the server's response in `frame`. Return whether it belongs to an open call."""
        call, result = self.by_id.get(envelope.id), envelope.result
        outcome: CallOutcome = "failed" if result is None or result.is_error else "ran"
        if call is None or call.state not in FORWARDED_STATES:
            if history_id := self._cancelled.pop(envelope.id, None):
                self._recorder.write_deferred(
                    history_id, build_outcome_record("unknown" if is_task_result(envelope) else outcome)
                )
            return False
        if self._pipeline.after_result and self._withhold_if_rejected(call, frame, envelope, outcome):
            return True
        if result and (result.result_type or result.task):
            if is_task_result(envelope):
                self.task_outcomes.track(call, frame)
                self._send_response(call, frame)
                return True
            if result.result_type == INPUT_REQUIRED:
                outcome = "unknown"
                if call.state is CallState.FORWARDED_WITH_APPROVAL:
                    frame = self._pipeline.continuations.pause_call(call, frame)
        if call.state is CallState.FORWARDED:  # respond first, so that the record adds no latency
            self._send_response(call, frame)
            self._recorder.write_deferred(call.history_id, build_outcome_record(outcome, call.start_time))
        else:
            record_outcome(self._connection, call, outcome)
            self._send_response(call, frame)
        return True

    def cancel(self, call: RelayedCall) -> None:
        if call.is_forwarded:
            self._cancelled[call.message.id] = call.history_id
        record_outcome(self._connection, call, "unknown" if call.is_forwarded else "withdrawn")
        self._send_response(call, None)

    def fail(self, call: RelayedCall, reason: str, was_delivered: bool) -> None:
        """End `call` without a server response. `was_delivered` is whether the server may have received it."""
        may_have_run = call.is_forwarded and was_delivered
        record_outcome(self._connection, call, "unknown" if may_have_run else "withdrawn", reason=reason)
        self.refuse(call, refusals.format_outcome_unknown(reason) if may_have_run else refusals.format_not_done(reason))

    def fail_closed(self, call: RelayedCall, error: BaseException) -> None:
        if not isinstance(error, DoorlatchError):
            logging.getLogger(__name__).error("A call could not be checked", exc_info=error)
            error = DoorlatchError("Doorlatch could not understand this call. Try it in a simpler form.")
        if call.state is CallState.FINISHED:
            return
        if call.history_id or not isinstance(error, HistoryError):
            record_outcome(self._connection, call, "withdrawn", reason=str(error))
        self.refuse(call, refusals.format_not_done(error))

    def refuse(self, call: RelayedCall, text: str) -> None:
        if not call.is_tool_call or call.message.params.get("task") is not None:  # neither takes a tool result
            self._send_response(
                call, frames.build_error_frame(call.message.id, DOORLATCH_ERROR, self._redact_text(text))
            )
            return
        # No structuredContent: clients hide or reject it on an error.
        result = {"content": [{"type": "text", "text": self._redact_text(text)}], "isError": True}
        version_fields = COMPLETE if self._connection.build_handshake(call.meta).meta else {}
        self._send_response(call, frames.build_result_frame(call.message.id, result | version_fields))

    def _withhold_if_rejected(self, call: RelayedCall, frame: bytes, envelope: Envelope, outcome: CallOutcome) -> bool:
        if (reason := self._pipeline.run_after_result(call, frames.decode_frame(frame))) is None:
            return False
        is_unfinished = is_task_result(envelope) or (envelope.result and envelope.result.result_type == INPUT_REQUIRED)
        record_outcome(self._connection, call, "unknown" if is_unfinished else outcome, reason=reason)
        self.refuse(call, refusals.format_result_withheld(reason))
        return True

    def _redact_text(self, text: str) -> str:
        return self._connection.context.get_redactor(self._connection.server).redact_text(text, include_words=False)

    def _send_response(self, call: RelayedCall, frame: bytes | None) -> None:
        request_id: RequestId = call.message.id
        call.set_state(CallState.FINISHED)
        del self.by_id[request_id]
        if call.task:
            call.task.cancel()
        if self._heartbeats.sent_counts:
            self._heartbeats.sent_counts.pop(call.progress_token, None)
        self._client.send_response(request_id, frame)
