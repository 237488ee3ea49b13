"""Relays one client to one server. Requests with content are checked and recorded; others are forwarded unchanged."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import ConnectionClosed
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    ACKNOWLEDGED,
    CANCELLED,
    LIST_CHANGE_KEYS,
    LISTEN,
    PROGRESS,
    SUBSCRIPTION_ID_KEY,
    TOOLS_CHANGED,
)
from doorlatch_bridge.protocol.frames import Envelope, Message
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR, RequestId
from doorlatch_bridge.protocol.versions import INPUT_REQUIRED
from doorlatch_bridge.relay import refusals
from doorlatch_bridge.relay.approval_client import ApprovalClient
from doorlatch_bridge.relay.call import CallState, RelayedCall
from doorlatch_bridge.relay.catalogue import ToolCatalogue
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.dispatcher import CallDispatcher
from doorlatch_bridge.relay.downstream import ClientTransport, Downstream, DownstreamConnection
from doorlatch_bridge.relay.heartbeat import HeartbeatSender
from doorlatch_bridge.relay.open_calls import OpenCalls
from doorlatch_bridge.relay.pipeline import CallPipeline
from doorlatch_bridge.relay.records import record_invalid_call
from doorlatch_bridge.relay.server_requests import ServerRequestHandler
from doorlatch_bridge.relay.task_outcomes import STATUS_NOTIFICATIONS
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.server import UpstreamServer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.tool import Json, as_object

# Any other request of the client's is subject to the policy. These set up a connection, list, or follow a checked call.
UNCHECKED_METHODS = frozenset(
    """initialize server/discover ping logging/setLevel subscriptions/listen resources/unsubscribe tools/list
    prompts/list resources/list resources/templates/list tasks/get tasks/list tasks/result tasks/update
    tasks/cancel""".split()
)
FINISH_TIMEOUT_SECONDS = 10
IDLE_GRACE_PERIOD_SECONDS, BUSY_GRACE_PERIOD_SECONDS = 0.5, 2.0


class Relay:
    """Routes messages between one client and one upstream server, and submits calls to the call pipeline."""

    def __init__(
        self,
        context: BridgeContext,
        server: str,
        origin: ClientContext,
        handshake: LegacySessionState,
        client: Downstream,
    ) -> None:
        self._context = context
        self._client = client
        self.connection = ConnectionContext(context, server, origin, handshake)
        self.upstream = UpstreamServer(context, server, origin, handshake, self)
        self._catalogue = ToolCatalogue(self.connection, self.upstream)
        self._heartbeats = HeartbeatSender(client.send)
        approval_client = ApprovalClient(self.connection, self.upstream, self._catalogue)
        self.pipeline = CallPipeline[RelayedCall](self.connection, self._catalogue, approval_client, self._heartbeats)
        self.calls = OpenCalls(self.connection, self.pipeline, self._heartbeats, client)
        self._dispatcher = CallDispatcher(
            self.connection, self.pipeline, self._catalogue, self.calls, self.upstream, client
        )
        self._server_requests = ServerRequestHandler(self.connection, self.upstream, approval_client, client)
        self._open_requests: dict[Any, Message] = {}  # the client's requests other than calls
        self._acknowledged_ids: set[object] = set()  # ids of the subscriptions whose acknowledgement the client has
        self._subscriptions_to_resend: list[Message] = []  # subscriptions that a restarted server has not been sent
        self._filter_tasks: set[asyncio.Task[None]] = set()
        self._close_task: asyncio.Task[None] | None = None
        self.set_reading_paused = self.upstream.set_reading_paused
        context.subscribers.add(self)

    # From the client.

    def receive(self, messages: list[Message]) -> None:
        for message in messages:
            if message.method is not None and message.id is not None:
                if not self.connection.app or self._subscriptions_to_resend or "inputResponses" in message.params:
                    self._prepare_for_request(message)
                if message.method not in UNCHECKED_METHODS:
                    self._dispatcher.submit_call(message)
                    continue
            self._dispatcher.flush()
            self._forward_unchecked(message)
        self._dispatcher.flush()

    def _prepare_for_request(self, request: Message) -> None:
        if not self.connection.app:
            self.connection.register_client(request)
        if "inputResponses" in request.params:
            for response in as_object(request.params["inputResponses"]).values():
                self.connection.update_roots(as_object(response))
        while self._subscriptions_to_resend:
            if (subscription := self._subscriptions_to_resend.pop()).id in self._open_requests:
                self.upstream.send(subscription.frame)

    def _forward_unchecked(self, message: Message) -> None:
        if message.method is None:
            self._server_requests.on_response(message)
        elif message.id is None:
            was_unsent = message.method == CANCELLED and self._cancel_request(message.params.get("requestId"))
            if self.upstream.is_running and not was_unsent:
                self.upstream.send(message.frame)
        elif message.method.startswith("tasks/") and (refusal := self._find_task_refusal(message)):
            self._client.send_response(message.id, frames.build_error_frame(message.id, DOORLATCH_ERROR, refusal))
        else:
            if message.method == "tools/list":
                self._catalogue.track_list_request(message)
            self._acknowledged_ids.discard(message.id)
            self._open_requests[message.id] = message
            self.upstream.send(message.frame)

    def _find_task_refusal(self, request: Message) -> str | None:
        server = self.connection.server_handle
        decision = self._context.engine.evaluate_task_request(server, request.method or "", request.params)
        return refusals.format_blocked(decision) if decision else None

    def is_sendable(self, request_id: RequestId) -> bool:
        """Apply the current policy to a queued request. If it is refused, it has been answered and recorded."""
        call = self.calls.by_id.get(request_id)
        return call is None or not call.is_forwarded or self._dispatcher.is_sendable(call)

    def _cancel_request(self, request_id: object) -> bool:
        """Cancel `request_id`. Return True if it was never sent to the server."""
        if not isinstance(request_id, int | str):
            return False
        if call := self.calls.by_id.get(request_id):
            was_forwarded = call.is_forwarded
            self.calls.cancel(call)
            return not was_forwarded
        if self._open_requests.pop(request_id, None):
            self._client.send_response(request_id, None)
        return False

    # From the server.

    def on_server_message(self, frame: bytes, envelope: Envelope) -> None:
        if envelope.method is not None:
            self._forward_to_client(frame, envelope.method, envelope.id)
        elif envelope.result and envelope.result.result_type == INPUT_REQUIRED and self._is_forwarded(envelope.id):
            self._review_input_requests(frame, envelope)
        elif not self.calls.complete_call(frame, envelope):
            if request := self._open_requests.pop(envelope.id, None):
                if (request.method or "").startswith("tasks/"):
                    self.calls.task_outcomes.on_response(request, frame, envelope)
                self._forward_response(request, frame, succeeded=envelope.result is not None)
            elif envelope.id is None and envelope.result is None:
                self._client.send(frame)

    def _is_forwarded(self, request_id: object) -> bool:
        return (call := self.calls.by_id.get(request_id)) is not None and call.is_forwarded

    def _review_input_requests(self, frame: bytes, envelope: Envelope) -> None:
        call = self.calls.by_id[envelope.id]

        def refuse(error: DoorlatchError) -> None:
            self.calls.fail(
                call, f"The server needed more input to go on, and did not get it. {error}", was_delivered=True
            )

        async def finish_when_approved(approval: Coroutine[Any, Any, None]) -> None:
            try:
                await approval
            except DoorlatchError as error:
                refuse(error)
            else:
                self.calls.complete_call(frame, envelope)

        try:
            input_requests = as_object(frames.decode_frame(frame)["result"].get("inputRequests"))
            approval = self._server_requests.review_embedded(input_requests)
        except DoorlatchError as error:
            refuse(error)
            return
        if approval:
            call.task = create_background_task(finish_when_approved(approval))
        else:
            self.calls.complete_call(frame, envelope)

    def _forward_to_client(self, frame: bytes, method: str, request_id: object) -> None:
        if request_id is not None:
            self._server_requests.on_request(frame, method, request_id)
            return
        if method == TOOLS_CHANGED:
            self._catalogue.invalidate()
        elif method == PROGRESS and self._heartbeats.sent_counts:
            frame = self._heartbeats.offset_progress(frame)
        elif method in STATUS_NOTIFICATIONS:
            self.calls.task_outcomes.on_notification(frame)
            if b'"inputRequests"' in frame:
                self._run_filter(self._notify_when_reviewed(frame))
                return
        elif method == CANCELLED:
            if self._server_requests.cancel(_get_params(frame).get("requestId")):
                return
        elif method == ACKNOWLEDGED and self._is_repeated_acknowledgement(frame):
            return
        self._client.send(frame)

    def _is_repeated_acknowledgement(self, frame: bytes) -> bool:
        """A restarted server acknowledges the subscriptions that are sent to it again."""
        request_id = as_object(_get_params(frame).get("_meta")).get(SUBSCRIPTION_ID_KEY)
        if not isinstance(request_id, int | str) or request_id not in self._open_requests:
            return False
        is_repeated = request_id in self._acknowledged_ids
        self._acknowledged_ids = (self._acknowledged_ids & self._open_requests.keys()) | {request_id}
        return is_repeated

    def _forward_response(self, request: Message, frame: bytes, succeeded: bool) -> None:
        if succeeded and request.method == "tools/list":
            self._send_filtered_response(request, self._catalogue.filter_list(request, frame))
        elif succeeded and request.method in ("initialize", "server/discover"):
            self._send_filtered_response(
                request, self._catalogue.filter_instructions(frame, self.connection.get_client_handshake(request))
            )
        elif succeeded and request.method == "tasks/get" and b'"inputRequests"' in frame:
            self._send_filtered_response(request, self._server_requests.review_task(frame))
        else:
            self._client.send_response(request.id, frame)

    def _send_filtered_response(self, request: Message, filtered: Coroutine[Any, Any, bytes]) -> None:
        async def send_response() -> None:
            try:
                frame = await filtered
            except (DoorlatchError, ValueError, RecursionError) as error:
                frame = frames.build_error_frame(
                    request.id, DOORLATCH_ERROR, f"Doorlatch could not check the answer. {error}"
                )
            self._client.send_response(request.id, frame)

        self._run_filter(send_response())

    async def _notify_when_reviewed(self, frame: bytes) -> None:
        with suppress(DoorlatchError):  # the refusal is recorded, and the client gets it when it polls
            self._client.send(await self._server_requests.review_task(frame))

    def _run_filter(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._filter_tasks.add(task := create_background_task(coroutine))
        task.add_done_callback(self._filter_tasks.discard)

    def on_stderr(self, text: str) -> None:
        self._client.forward_stderr(self.connection.server, text)

    def on_backpressure(self, is_congested: bool) -> None:
        self.pipeline.backpressure.set_congested(is_congested)
        self._client.on_backpressure(is_congested)

    async def recheck_call(self, call: Message, is_internal: bool) -> None:
        tool = await self._catalogue.find_tool(call.params["name"], self.connection.get_client_handshake(call))
        engine, server = self._context.engine, self.connection.server_handle
        open_call = self.calls.by_id.get(call.id)
        is_unchanged = is_internal or (tool and open_call and open_call.target_digest == tool.digest)
        if not (tool and is_unchanged and engine.is_tool_accepted(server, tool)):
            raise DoorlatchError("The server was restarted, and this tool has changed. List the tools, then try again.")
        if is_internal and (self._context.config.halt_reason or not engine.is_tool_callable(server, tool)):
            raise DoorlatchError("The user stopped this call while the server was being reached again.")

    def on_response_lost(self, request_id: RequestId | None, reason: str, was_delivered: bool = True) -> None:
        self._fail_requests(
            [*self.calls.by_id, *self._open_requests] if request_id is None else [request_id], reason, was_delivered
        )

    def on_disconnect(self, reason: str, was_delivered: bool) -> None:
        self._catalogue.invalidate()
        self._server_requests.abandon_all()
        self._subscriptions_to_resend = [
            request for request in self._open_requests.values() if request.method == LISTEN and was_delivered
        ]
        self._fail_requests([*self.calls.by_id, *self._open_requests], reason, was_delivered)

    def _fail_requests(self, request_ids: list[RequestId], reason: str, was_delivered: bool) -> None:
        for request_id in request_ids:
            if (call := self.calls.by_id.get(request_id)) and call.is_forwarded:
                self.calls.fail(call, reason, was_delivered)
            elif (request := self._open_requests.get(request_id)) and request not in self._subscriptions_to_resend:
                del self._open_requests[request_id]
                self._client.send_response(request_id, frames.build_error_frame(request_id, DOORLATCH_ERROR, reason))

    # Lifecycle.

    def reconfigure(self) -> None:
        self.connection.reconfigure()
        self.upstream.reconfigure()
        if self._catalogue.reconfigure():
            self._announce_changed_tools()

    def _announce_changed_tools(self) -> None:
        if self.connection.handshake.initialize is not None:
            self._client.send(frames.encode_frame(frames.build_notification(TOOLS_CHANGED)))
        for request in self._open_requests.values():
            requested_notifications = as_object(request.params.get("notifications"))
            if request.method == LISTEN and requested_notifications.get(LIST_CHANGE_KEYS[TOOLS_CHANGED]):
                tag = {"_meta": {SUBSCRIPTION_ID_KEY: request.id}}
                self._client.send(frames.encode_frame(frames.build_notification(TOOLS_CHANGED, tag)))

    async def finish(self) -> None:
        lookup_tasks = [
            call.task for call in self.calls.by_id.values() if call.task and call.state is CallState.RECEIVED
        ]
        self._withdraw_unsent_calls("The app closed its connection.", only_awaiting_approval=True)
        if lookup_tasks or self._open_requests:
            await asyncio.wait(
                [create_background_task(self.upstream.wait_for_startup()), *lookup_tasks],
                timeout=FINISH_TIMEOUT_SECONDS,
            )
        await self.close()

    async def close(self) -> None:
        self._close_task = self._close_task or create_background_task(self._close())
        await asyncio.shield(self._close_task)

    async def _close(self) -> None:
        self._withdraw_unsent_calls("The connection was closed.", only_awaiting_approval=False)
        self._server_requests.abandon_all()
        self._context.daemon.send_notification(ConnectionClosed(self.connection.connection_id))
        self.upstream.set_reading_paused(False)
        await self.upstream.close(
            BUSY_GRACE_PERIOD_SECONDS if self.calls.by_id or self._open_requests else IDLE_GRACE_PERIOD_SECONDS
        )
        if self._filter_tasks:
            await asyncio.wait(self._filter_tasks, timeout=FINISH_TIMEOUT_SECONDS)
        self._context.subscribers.discard(self)

    def _withdraw_unsent_calls(self, reason: str, only_awaiting_approval: bool) -> None:
        for call in list(self.calls.by_id.values()):
            if call.state is CallState.AWAITING_APPROVAL or not (only_awaiting_approval or call.is_forwarded):
                self.calls.fail(call, reason, was_delivered=False)


def open_relay_connection(
    context: BridgeContext,
    server: str,
    origin: ClientContext,
    handshake: LegacySessionState,
    transport: ClientTransport,
) -> DownstreamConnection:
    """Connect the client behind `transport` to `server`."""
    client = DownstreamConnection(transport, handshake, partial(record_invalid_call, context, server))
    client.handler = Relay(context, server, origin, handshake, client)
    return client


def _get_params(frame: bytes) -> Json:
    return as_object(frames.decode_frame(frame).get("params"))
