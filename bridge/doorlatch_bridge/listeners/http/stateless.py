"""Modern clients, which have no session.

Clients with the same name share a connection, so an approval covers only one call.
"""

import asyncio
from functools import partial

from msgspec import structs

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.listeners.connections import open_connection
from doorlatch_bridge.listeners.http.exchange import KEEP_ALIVE_SECONDS, HttpError, HttpExchange, OutputQueue
from doorlatch_bridge.listeners.http.session import IDLE_TIMEOUT_SECONDS
from doorlatch_bridge.merged.server import MergedServer
from doorlatch_bridge.merged.translation import get_input_capabilities
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    CAPABILITIES_KEY,
    HEADER_MISMATCH,
    LEGACY_ONLY_METHODS,
    LISTEN,
    MISSING_CAPABILITY,
    SUBSCRIPTION_ID_KEY,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    has_required_meta,
)
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR
from doorlatch_bridge.relay.connection import SHARED_VARIABLE
from doorlatch_bridge.relay.multiplexer import RequestContext, RequestMultiplexer
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.remote import routing_headers
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.tool import as_object

PROBE_IDLE_TIMEOUT_SECONDS = 1  # closes a legacy server that has only rejected `server/discover`
STATUS_BY_ERROR_CODE = {
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
    frames.METHOD_NOT_FOUND: 404,
}


def check_envelope(exchange: HttpExchange, message: Message) -> None:
    if type(message.id) not in (int, str):
        raise HttpError(400, "A request needs an id: a whole number, or text.")
    if not has_required_meta(message):
        reason = f"params._meta needs {VERSION_KEY} and {CAPABILITIES_KEY}."
        raise HttpError(400, reason, frames.INVALID_PARAMS, message.id)
    for name, value in routing_headers.get_mirrored_values(message).items():
        if exchange.headers.get(name) not in (
            routing_headers.encode_header_value(value),
            routing_headers.wrap_base64(value),
        ):
            raise HttpError(400, f"The header {name} does not match the body.", HEADER_MISMATCH, message.id)
    if message.method in LEGACY_ONLY_METHODS:  # `initialize` would switch a stdio server's protocol generation
        raise HttpError(404, "Method not found", frames.METHOD_NOT_FOUND, message.id)


class SharedConnection:
    """One connection that multiplexes the requests of all modern HTTP clients with the same name."""

    def __init__(self, context: BridgeContext, server: str | None, client_context: ClientContext) -> None:
        self.idle_timeout_seconds = PROBE_IDLE_TIMEOUT_SECONDS
        self._input_capabilities: frozenset[str] | None = None
        self._request_tasks: set[asyncio.Task[int]] = set()
        self._argument_headers = routing_headers.ArgumentHeaders()
        client_context = structs.replace(client_context, env=client_context.env | {SHARED_VARIABLE: "1"})
        self._multiplexer = RequestMultiplexer(
            partial(open_connection, context, server, client_context), self._on_server_message
        )

    def can_serve(self, message: Message) -> bool:
        """With a legacy backend, which gets capabilities only once, `message` must declare the same ones."""
        handler = self._multiplexer.handler
        has_legacy_servers = isinstance(handler, MergedServer) and handler.has_legacy_servers
        return self._input_capabilities == get_input_capabilities(message) or not has_legacy_servers

    async def handle_post(self, exchange: HttpExchange, message: Message) -> None:
        if self._input_capabilities is None:
            self._input_capabilities = get_input_capabilities(message)
        if mismatch := self._argument_headers.find_mismatch(message, exchange.headers):
            raise HttpError(400, mismatch, HEADER_MISMATCH, message.id)
        can_stream = exchange.can_accept_events()
        if message.method == LISTEN and not can_stream:
            raise HttpError(406, "A subscription must accept text/event-stream.", request_id=message.id)
        output = OutputQueue()
        request_task = create_background_task(
            self._forward_request(RequestContext(message, output.add_frame if can_stream else lambda _: None), output)
        )
        request_task.add_done_callback(lambda _: output.end())
        self._request_tasks.add(request_task)
        disconnect_task = create_background_task(exchange.wait_for_disconnect(request_task.cancel))
        try:
            await exchange.wait_for_output(output, KEEP_ALIVE_SECONDS if can_stream else None)
            if output.has_ended and len(output.pending_frames) == 1 and not request_task.cancelled():
                await exchange.send_response(request_task.result(), output.pop_frame())
            else:
                await exchange.stream_events(output)
        finally:
            disconnect_task.cancel()
            request_task.cancel()
            self._request_tasks.discard(request_task)

    async def close(self) -> None:
        await self._multiplexer.close()
        for request_task in self._request_tasks:  # subscriptions, which a relay keeps for the server's next start
            request_task.cancel()

    async def _forward_request(self, request_context: RequestContext, output: OutputQueue) -> int:
        """Add the response to `output`, and return the HTTP status to use if it is sent as JSON."""
        message = request_context.message
        try:
            response = await self._multiplexer.send_request(message.frame, request_context)
        except DoorlatchError as error:
            response = frames.build_error_frame(None, DOORLATCH_ERROR, str(error))
        envelope = frames.parse_envelope(response)
        if envelope.result is not None:
            self.idle_timeout_seconds = IDLE_TIMEOUT_SECONDS
            if message.method == "tools/list":
                await self._argument_headers.record_schemas(response)
            elif message.method == LISTEN:
                response = patch_frame(
                    response, result=NestedPatch(_meta=NestedPatch({SUBSCRIPTION_ID_KEY: message.id}))
                )
        output.add_frame(patch_frame(response, id=message.id))
        output.end()
        if envelope.result is not None:
            return 200
        code = as_object(envelope.error).get("code")
        # A client falls back to `initialize` when its probe gets a 4xx.
        return STATUS_BY_ERROR_CODE.get(
            code if isinstance(code, int) else 0, 400 if message.method == "server/discover" else 200
        )

    def _on_server_message(self, message: Message) -> None:
        if message.id is not None:
            reason = "A client of this protocol version takes no requests."
            self._multiplexer.send_upstream(frames.build_error_frame(message.id, frames.METHOD_NOT_FOUND, reason))
