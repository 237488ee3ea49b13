"""Apply the policy to what a server asks of the client (sampling, elicitation, roots), and record it."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple

from cachetools import FIFOCache

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR
from doorlatch_bridge.relay import refusals
from doorlatch_bridge.relay.approval_client import REFUSAL_OUTCOMES, ApprovalClient
from doorlatch_bridge.relay.call import strip_meta
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.downstream import Downstream
from doorlatch_bridge.relay.records import build_call_record, build_outcome_record, redact_field
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.server import UpstreamServer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.history.reader import CallOutcome
from doorlatch_core.policy.decision import PolicyDecision
from doorlatch_core.tool import Json, as_object

MAX_PENDING_REQUESTS = 10_000
MAX_INPUT_REQUESTS = 100
ROOTS_METHOD = "roots/list"


class RequestRefusedError(DoorlatchError):
    """The policy or the user refused a server's request. The message is for the server or the agent."""


class _PendingRequest(NamedTuple):
    method: str
    history_id: int | None
    start_time: float


class ServerRequestHandler:
    """Checks and records a server's requests, whether separate messages (legacy) or embedded in a result (modern)."""

    def __init__(
        self,
        connection: ConnectionContext,
        upstream: UpstreamServer,
        approval_client: ApprovalClient,
        client: Downstream,
    ) -> None:
        self._connection = connection
        self._recorder = connection.context.recorder
        self._upstream = upstream
        self._approval_client = approval_client
        self._client = client
        self._pending: FIFOCache[Any, _PendingRequest] = FIFOCache(MAX_PENDING_REQUESTS)
        self._awaiting_approval: dict[Any, asyncio.Task[None]] = {}
        self._reviewed: FIFOCache[str, None] = FIFOCache(MAX_PENDING_REQUESTS)  # digests of tasks' input requests
        self._task_review_lock = asyncio.Lock()

    def on_request(self, frame: bytes, method: str, request_id: Any) -> None:
        def forward(history_id: int | None) -> None:
            self._pending[request_id] = _PendingRequest(method, history_id, time.perf_counter())
            self._client.send(frame)

        def refuse(error: DoorlatchError) -> None:
            self._upstream.send_now(frames.build_error_frame(request_id, DOORLATCH_ERROR, str(error)))

        async def forward_when_approved(history_id: int, decision: PolicyDecision) -> None:
            try:
                await self._wait_for_approval(history_id, method, params, decision)
                forward(history_id)
            except DoorlatchError as error:
                refuse(error)
            finally:
                if self._awaiting_approval.get(request_id) is asyncio.current_task():
                    del self._awaiting_approval[request_id]

        params = strip_meta(as_object(frames.decode_frame(frame).get("params")))
        try:
            history_id, decision = self._admit(method, params)
        except DoorlatchError as error:
            refuse(error)
            return
        if history_id and decision:
            self.cancel(request_id)
            self._awaiting_approval[request_id] = create_background_task(forward_when_approved(history_id, decision))
        else:
            forward(history_id)

    def on_response(self, response: Message) -> None:
        request = self._pending.pop(response.id, None) if isinstance(response.id, int | str | float) else None
        if request is None:
            return
        if request.method == ROOTS_METHOD:
            self._connection.update_roots(as_object(response.body.get("result")))
        engine, server = self._connection.context.engine, self._connection.server_handle
        if decision := engine.evaluate_client_response(server, request.method, response.body.get("result")):
            self._record_block(request.history_id, decision)
            self._upstream.send_now(
                frames.build_error_frame(response.id, DOORLATCH_ERROR, refusals.format_blocked(decision))
            )
            return
        self._record_outcome(request.history_id, "ran" if "result" in response.body else "failed", request.start_time)
        self._upstream.send_now(response.frame)

    def cancel(self, request_id: object) -> bool:
        """Withdraw a request that awaits approval. Return whether there was one, which the client has not seen."""
        task = self._awaiting_approval.pop(request_id, None) if isinstance(request_id, int | str | float) else None
        return task is not None and task.cancel()

    def abandon_all(self) -> None:
        """The server or the connection has gone, so no response can be delivered."""
        for request_id in list(self._awaiting_approval):
            self.cancel(request_id)
        while self._pending:
            self._record_outcome(self._pending.popitem()[1].history_id, "unknown")

    def review_embedded(self, input_requests: Json) -> Coroutine[Any, Any, None] | None:
        """Check and record a modern result's `inputRequests`. Raise DoorlatchError if the result must not be sent.

        Return a coroutine to await before sending if one of them needs approval. It raises likewise.
        """
        if len(input_requests) > MAX_INPUT_REQUESTS:
            raise RequestRefusedError(
                f"The server asked for more than {MAX_INPUT_REQUESTS} inputs at once, so it got none."
            )
        requests = [
            (str(request.get("method")), strip_meta(as_object(request.get("params"))))
            for request in map(as_object, input_requests.values())
        ]

        async def admit_in_order(remaining: list[tuple[str, Json]]) -> None:
            for method, params in remaining:
                history_id, decision = self._admit(method, params)
                if history_id and decision:
                    await self._wait_for_approval(history_id, method, params, decision)
                self._record_outcome(history_id, "ran")

        for index, (method, params) in enumerate(requests):
            if (decision := self._decide(method, params)) and decision.action == "ask":
                return admit_in_order(requests[index:])
            self._record_outcome(self._admit(method, params)[0], "ran")
        return None

    async def review_task(self, frame: bytes) -> bytes:
        """Return `frame`, a task's status, once its `inputRequests` may be sent. Polling repeats them unchanged."""
        body = frames.decode_frame(frame)
        task = as_object(body.get("result") or body.get("params"))
        input_requests = as_object(task.get("inputRequests"))
        keys = {name: compute_digest([task.get("taskId"), name, request]) for name, request in input_requests.items()}
        async with self._task_review_lock:
            unseen = {name: request for name, request in input_requests.items() if keys[name] not in self._reviewed}
            if approval := self.review_embedded(unseen):
                await approval
            self._reviewed.update(dict.fromkeys(keys.values()))
        return frame

    def _decide(self, method: str, params: Json) -> PolicyDecision | None:
        """Return None for a request that passes unrecorded."""
        return self._connection.context.engine.evaluate_server_request(self._connection.server_handle, method, params)

    def _admit(self, method: str, params: Json) -> tuple[int | None, PolicyDecision | None]:
        """Decide and record a request. Return its history id, and the decision if it needs approval."""
        decision = self._decide(method, params)
        if decision is None:
            return None, None
        if decision.action == "block":
            self._recorder.write_deferred(
                None, build_call_record(self._connection, method, params, decision, "blocked")
            )
            raise RequestRefusedError(refusals.format_blocked(decision))
        needs_approval = decision.action == "ask"
        fields = build_call_record(
            self._connection, method, params, decision, "waiting" if needs_approval else "running"
        )
        return self._recorder.write([(None, fields)]), decision if needs_approval else None

    async def _wait_for_approval(self, history_id: int, method: str, params: Json, decision: PolicyDecision) -> None:
        try:
            approval = await self._approval_client.request_method_approval(history_id, method, params, decision)
        except asyncio.CancelledError:
            self._record_outcome(history_id, "withdrawn")
            raise
        if approval.outcome != "allowed":
            fields = build_outcome_record(REFUSAL_OUTCOMES[approval.outcome]) | {"decided_by": approval.by}
            self._recorder.write_deferred(history_id, fields)
            raise RequestRefusedError(refusals.format_not_approved(approval, is_saved_to_inbox=False))
        engine, server = self._connection.context.engine, self._connection.server_handle
        if (current := engine.evaluate_content(server, method, params)).action == "block":
            self._record_block(history_id, current)
            raise RequestRefusedError(refusals.format_blocked(current))
        self._recorder.write(
            [(history_id, build_outcome_record("running") | {"decided_by": approval.by})], durably=True
        )

    def _record_block(self, history_id: int | None, decision: PolicyDecision) -> None:
        if history_id:
            fields = {"decided_by": decision.decided_by, "reason": redact_field(self._connection, decision.reason)}
            self._recorder.write_deferred(history_id, build_outcome_record("blocked") | fields)

    def _record_outcome(self, history_id: int | None, outcome: CallOutcome, start_time: float = 0) -> None:
        if history_id:
            self._recorder.write_deferred(history_id, build_outcome_record(outcome, start_time))
