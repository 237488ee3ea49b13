"""Requests approval from the daemon, and runs the read-only calls that a preview needs."""

import asyncio
import math
import time
from functools import partial

from msgspec import structs

from doorlatch_bridge.context.state import PendingApproval
from doorlatch_bridge.ipc.messages import RequestApproval, WithdrawApproval
from doorlatch_bridge.protocol.versions import add_request_meta
from doorlatch_bridge.relay.call import ToolCall
from doorlatch_bridge.relay.catalogue import ToolCatalogue
from doorlatch_bridge.relay.connection import SHARED_VARIABLE, ConnectionContext
from doorlatch_bridge.relay.records import build_call_record, build_outcome_record
from doorlatch_bridge.upstream.server import UpstreamServer
from doorlatch_core.approvals.queue import ApprovalDecision
from doorlatch_core.approvals.request import ApprovalRequest
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.reader import CallOutcome
from doorlatch_core.origin import ClientContext, ClientHandshake
from doorlatch_core.policy.decision import PolicyDecision
from doorlatch_core.policy.definitions import normalize_definition
from doorlatch_core.policy.paths.resolver import resolve_argument_paths
from doorlatch_core.tool import Json

# The daemon enforces the timeout. This margin covers a daemon that hangs or whose clock was set back.
TIMEOUT_MARGIN_SECONDS = 3
PREVIEW_TIMEOUT_SECONDS = 10
RESUME_DELAY_SECONDS = 0.1
REFUSAL_OUTCOMES: dict[str, CallOutcome] = {
    "denied": "denied",
    "denied just now": "denied",
    "timed-out": "timed-out",
    "nobody to ask": "timed-out",
    "refused": "blocked",
}


class BackpressureTracker:
    """Tracks upstream backpressure.

    While it is active, client reads are paused and a `notifications/cancelled` may be buffered, so approved calls wait
    until `RESUME_DELAY_SECONDS` after reads resume.
    """

    def __init__(self) -> None:
        self._paused_until = 0.0

    def set_congested(self, is_congested: bool) -> None:
        if is_congested or self._paused_until == math.inf:
            self._paused_until = math.inf if is_congested else asyncio.get_running_loop().time() + RESUME_DELAY_SECONDS

    async def wait_until_resumed(self) -> None:
        while asyncio.get_running_loop().time() < self._paused_until:
            await asyncio.sleep(RESUME_DELAY_SECONDS)


class ApprovalClient:
    """Sends a connection's approval requests to the daemon and waits for the decisions."""

    def __init__(self, connection: ConnectionContext, upstream: UpstreamServer, catalogue: ToolCatalogue) -> None:
        self._connection = connection
        self._upstream = upstream
        self._catalogue = catalogue

    async def request_call_approval(
        self, call: ToolCall, policy_decision: PolicyDecision, replay_of: int | None
    ) -> ApprovalDecision:
        connection = self._connection
        origin = structs.replace(connection.origin, handshake=connection.build_handshake(call.meta))
        if call.tool is None:
            return await self.request_method_approval(
                call.history_id, call.name, call.arguments, policy_decision, origin
            )
        identity = (call.history_id, connection.connection_id, connection.app, connection.server)
        path_context = connection.context.engine.get_path_context(connection.server_handle)
        paths = tuple(sorted(resolve_argument_paths(call.arguments, path_context)))
        if SHARED_VARIABLE in origin.env:
            policy_decision = structs.replace(policy_decision, grantable=False)
        tool = normalize_definition(call.tool.definition)  # so that a retry on another launch is the same request
        request = ApprovalRequest(
            *identity, tool, call.arguments, policy_decision, origin, connection.launch_digest, paths, replay_of
        )
        return await self._wait_for_decision(
            RequestApproval(request, self._catalogue.get_callable_definitions()), origin.handshake
        )

    async def request_method_approval(
        self,
        history_id: int,
        method: str,
        params: Json,
        policy_decision: PolicyDecision,
        origin: ClientContext | None = None,
    ) -> ApprovalDecision:
        """Request approval of a method other than tools/call."""
        connection, origin = self._connection, origin or self._connection.origin
        identity = (history_id, connection.connection_id, connection.app, connection.server)
        request = ApprovalRequest(
            *identity, {"name": method}, params, policy_decision, origin, connection.launch_digest
        )
        return await self._wait_for_decision(RequestApproval(request, []), origin.handshake)

    async def _wait_for_decision(self, message: RequestApproval, client_handshake: ClientHandshake) -> ApprovalDecision:
        context, request = self._connection.context, message.request
        decision: asyncio.Future[ApprovalDecision] = asyncio.get_running_loop().create_future()
        context.pending_approvals[request.id] = PendingApproval(
            decision, partial(self.run_internal_read, client_handshake, pending_call_id=request.id)
        )
        context.daemon.send_notification(message)
        timeout = asyncio.timeout(context.config.settings.approvals.timeout_seconds + TIMEOUT_MARGIN_SECONDS)
        try:
            async with timeout:
                return await decision
        except TimeoutError:
            return ApprovalDecision(request.id, "timed-out", "nobody")
        finally:
            del context.pending_approvals[request.id]
            if decision.cancelled():
                context.daemon.send_notification(WithdrawApproval(request.id, timeout.expired()))

    async def run_internal_read(
        self, client_handshake: ClientHandshake, tool: str, arguments: Json, pending_call_id: int | None = None
    ) -> Json:
        """Record and send a read for a preview or a probe. Raises DoorlatchError unless the policy lets it pass."""
        connection, context = self._connection, self._connection.context
        tool_handle = await self._catalogue.find_tool(tool, client_handshake)

        def require_read_allowed() -> PolicyDecision:
            policy_decision = tool_handle and context.engine.evaluate_call(
                connection.server_handle, tool_handle, arguments
            )
            if not (policy_decision and policy_decision.action == "pass" and policy_decision.is_read):
                raise DoorlatchError("Your rules do not let Doorlatch look first.")
            return policy_decision

        policy_decision = require_read_allowed()
        fields = build_call_record(connection, tool, arguments, policy_decision, "running") | {"via": "preview"}
        if pending_call_id is not None:
            fields["of"] = pending_call_id
        history_id = context.recorder.write([(None, fields)])
        start_time = time.perf_counter()
        outcome: CallOutcome = "unknown"
        try:
            params = add_request_meta({"name": tool, "arguments": arguments}, client_handshake)
            result = await self._upstream.request(
                "tools/call", params, PREVIEW_TIMEOUT_SECONDS, precondition=require_read_allowed
            )
            outcome = "failed" if result.get("isError") else "ran"
            return result
        finally:
            context.recorder.write_deferred(history_id, build_outcome_record(outcome, start_time))
