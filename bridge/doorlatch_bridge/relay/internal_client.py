"""An MCP client inside the bridge, which inspects a server or replays a call without an app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import InspectServer, ServerListing
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.pagination import fetch_all_pages
from doorlatch_bridge.protocol.pending_requests import PendingRequests
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.protocol.versions import INPUT_REQUIRED, add_request_meta, get_result_type
from doorlatch_bridge.relay.relay import Relay
from doorlatch_core.approvals.request import ApprovalRequest
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.pins import extract_instructions
from doorlatch_core.tool import Json, as_object

MAX_INPUT_ROUNDS = 10


class InternalClient:
    """Sends calls through a relay as the app would, and responds to `roots/list` and `ping`."""

    def __init__(self, context: BridgeContext, server: str, origin: ClientContext) -> None:
        self._origin = origin
        self._requests = PendingRequests[bytes | None, None]()
        self.relay = Relay(context, server, origin, LegacySessionState(origin.handshake.initialize), self)

    async def call_tool(self, params: Json) -> Json:
        """Send a tools/call with `params` through the call pipeline, and return its result."""
        continuation_params: Json = {}
        for _ in range(MAX_INPUT_ROUNDS):
            request_params = add_request_meta(params | continuation_params, self._origin.handshake)
            with self._requests.track(None) as (request_id, response):
                self.relay.receive([Message.from_body(frames.build_request(request_id, "tools/call", request_params))])
                reply = frames.decode_frame(await response or b"{}")
            if "result" not in reply:
                raise DoorlatchError(f"The server answered: {as_object(reply.get('error')).get('message')}")
            result = as_object(reply["result"])
            input_requests = as_object(result.get("inputRequests"))
            if get_result_type(result) != INPUT_REQUIRED:
                return result
            if any(as_object(input_request).get("method") != "roots/list" for input_request in input_requests.values()):
                break
            continuation_params = {
                "requestState": result.get("requestState"),
                "inputResponses": dict.fromkeys(input_requests, self._roots),
            }
        raise DoorlatchError("The server wants answers that only the AI app can give. Ask the app to do it again.")

    @property
    def _roots(self) -> Json:
        return {"roots": self._origin.roots or []}

    def send(self, frame: bytes) -> None:
        envelope = frames.parse_envelope(frame)
        if envelope.method and envelope.id is not None:
            result = {"roots/list": self._roots, "ping": {}}.get(envelope.method)
            error = {"code": frames.METHOD_NOT_FOUND, "message": "No AI app is connected to answer this."}
            reply = {"error": error} if result is None else {"result": result}
            self.relay.receive([Message.from_body({"jsonrpc": "2.0", "id": envelope.id, **reply})])

    def send_response(self, request_id: RequestId, frame: bytes | None) -> None:
        self._requests.resolve(request_id, frame)

    def on_backpressure(self, is_congested: bool) -> None:
        """It sends one request at a time."""

    def forward_stderr(self, server: str, text: str) -> None:
        """No app is connected, so `text` goes to the server's log only."""


@asynccontextmanager
async def _open_client(context: BridgeContext, server: str, origin: ClientContext) -> AsyncIterator[InternalClient]:
    client = InternalClient(context, server, origin)
    try:
        yield client
    finally:
        await client.relay.close()


async def inspect_server(context: BridgeContext, message: InspectServer) -> ServerListing:
    client_handshake = message.origin.handshake
    async with _open_client(context, message.server, message.origin) as client:
        upstream = client.relay.upstream
        discovered = (
            await upstream.request("server/discover", add_request_meta({}, client_handshake))
            if client_handshake.meta
            else {}
        )
        tools = await fetch_all_pages(upstream, "tools/list", "tools", client_handshake)
        return ServerListing(tools, extract_instructions(discovered or upstream.initialize_result))


async def replay_call(context: BridgeContext, request: ApprovalRequest) -> Json:
    async with _open_client(context, request.server, request.origin) as client:
        client.relay.connection.app = request.app
        client.relay.pipeline.replay_of = request.id
        return await client.call_tool({"name": request.tool["name"], "arguments": request.arguments})
