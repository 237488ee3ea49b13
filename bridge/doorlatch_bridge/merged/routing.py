"""Route a request that names a tool, prompt, resource or task to the backend that owns it."""

import asyncio
import re
import time
from collections import defaultdict
from functools import partial

from cachetools import FIFOCache

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.merged.backend_pool import BackendPool
from doorlatch_bridge.merged.catalogue import PROMPTS, TOOLS, BackendRoute, MergedCatalogue
from doorlatch_bridge.merged.names import qualify_uri
from doorlatch_bridge.merged.translation import ProtocolTranslator
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import TARGET_PARAMS, is_modern
from doorlatch_bridge.protocol.frames import FrameError, Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.versions import INPUT_REQUIRED
from doorlatch_bridge.relay import refusals
from doorlatch_bridge.relay.call import RelayedCall
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.records import UNDECIDED, build_call_record, record_invalid_call
from doorlatch_bridge.system.sequencer import FifoSequencer
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.history.reader import CallOutcome
from doorlatch_core.policy.decision import UNKNOWN_TOOL, PolicyDecision
from doorlatch_core.tool import Json, as_object, list_content_blocks

RESOURCE_NOT_FOUND = -32002  # modern servers return INVALID_PARAMS
MAX_TASKS = 10_000
MAX_SEARCHED_BYTES = 256 << 10
REFERENCE_PATTERN = re.compile(rb'"(taskId|resource_link)"')


class JsonRpcError(Exception):
    """A JSON-RPC error that the merged server returns without contacting a backend."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}


class RequestRouter:
    """Resolves a request to its backend and forwards it with the upstream name."""

    def __init__(
        self,
        context: BridgeContext,
        connection_context: ConnectionContext,
        backends: BackendPool,
        catalogue: MergedCatalogue,
    ) -> None:
        self._context = context
        self._connection_context = connection_context
        self._backends = backends
        self._catalogue = catalogue
        self._tasks: FIFOCache[str, BackendRoute] = FIFOCache(MAX_TASKS)
        self._call_sequencers: defaultdict[str, FifoSequencer] = defaultdict(FifoSequencer)
        self.translator = ProtocolTranslator()

    async def find_routes(self, message: Message) -> list[BackendRoute]:
        """Raises JsonRpcError, or DoorlatchError for a tool call or a backend that cannot be started."""
        method, params = message.method or "", message.params
        subject = as_object(params.get("ref")) if method == "completion/complete" else params
        if method == "tools/call":
            return [await self._find_tool(message)]
        if method.startswith("tasks/") and "taskId" in params:
            routes = [self._require_route(self._tasks.get(str(params["taskId"])), "task", params["taskId"])]
        elif method == "prompts/get" or (method == "completion/complete" and "name" in subject):
            name = str(subject.get("name"))
            routes = [self._require_route(await self._catalogue.find_route(PROMPTS, name), "prompt", name)]
        elif method in ("resources/read", "completion/complete"):
            routes = await self._catalogue.find_resource_routes(uri := str(subject.get("uri")))
            if not routes:
                code = frames.INVALID_PARAMS if is_modern(message) else RESOURCE_NOT_FOUND
                raise JsonRpcError(code, "No server behind Doorlatch has this resource.", {"uri": uri})
        else:
            raise JsonRpcError(frames.METHOD_NOT_FOUND, "Method not found")
        await self._backends.get_backend(routes[0].server)
        return routes

    async def forward_request(self, message: Message, routes: list[BackendRoute]) -> bytes:
        """Only `resources/read` can have several `routes`; they are tried in order until one succeeds."""
        if message.method != "resources/read":
            return await self._forward_to_backend(message, routes[0])
        errors = []
        for route in routes:
            response = await self._forward_to_backend(message, route)
            if (result := frames.parse_envelope(response).result) is None:
                errors.append(response)
                continue
            if result.result_type == INPUT_REQUIRED:  # the client's input must not go to another server
                self._catalogue.record_resource_source(route.upstream_name, route.server)
            is_qualified = route.upstream_name != message.params.get("uri")
            return _qualify_content_uris(response, route.server) if is_qualified else response
        return errors[0]

    async def _forward_to_backend(self, message: Message, route: BackendRoute) -> bytes:
        backend = await self._backends.get_backend(route.server)
        if message.method in ("tools/call", "prompts/get"):
            backend.last_used_at = time.monotonic()
        response = await self.translator.forward_request(
            backend, message, _build_params_patch(message, route.upstream_name)
        )
        if (
            message.method == "tools/call"
            and len(response) <= MAX_SEARCHED_BYTES
            and REFERENCE_PATTERN.search(response)
        ):
            self._record_references(as_object(frames.decode_frame(response).get("result")), route.server)
        return response

    async def _find_tool(self, message: Message) -> BackendRoute:
        """A call that fails here never reaches a relay, so it is recorded here."""

        def record_call(decision: PolicyDecision, outcome: CallOutcome, **extra_fields: str) -> None:
            server, tool = route or ("", call.name)
            connection_context = ConnectionContext(
                self._context, server, self._connection_context.origin, self._connection_context.handshake
            )
            connection_context.app = self._connection_context.app
            self._context.recorder.write_deferred(
                None, build_call_record(connection_context, tool, call.arguments, decision, outcome) | extra_fields
            )

        try:
            call, route = RelayedCall(message), None
        except FrameError as error:
            record_invalid_call(self._context, "all servers", str(error))
            raise JsonRpcError(frames.INVALID_PARAMS, f"Doorlatch did not pass this call on: {error}.") from None
        try:
            if route := await self._catalogue.find_route(TOOLS, call.name):
                await self._call_sequencers[route.server].run_in_order(
                    partial(self._backends.get_backend, route.server)
                )
                return route
        except (DoorlatchError, asyncio.CancelledError) as error:
            record_call(UNDECIDED, "withdrawn", reason=str(error) or UNDECIDED.reason)
            raise
        record_call(UNKNOWN_TOOL, "blocked")
        raise DoorlatchError(refusals.format_blocked(UNKNOWN_TOOL))

    def _record_references(self, result: Json, server: str) -> None:
        """Record that `server` owns the resource links and the task in `result`, for later requests."""
        for block in list_content_blocks(result, "resource_link"):
            self._catalogue.record_resource_source(str(block.get("uri")), server)
        task = as_object(result.get("task", result)).get("taskId")
        if isinstance(task, str) and self._tasks.setdefault(task, BackendRoute(server, task)).server != server:
            raise DoorlatchError(
                refusals.format_outcome_unknown(f"The server {server} gave its task the id of another's.")
            )

    @staticmethod
    def _require_route(route: BackendRoute | None, kind: str, name: object) -> BackendRoute:
        if route is None:
            raise JsonRpcError(frames.INVALID_PARAMS, f"No server behind Doorlatch has the {kind} {str(name)[:200]}.")
        return route


def _build_params_patch(message: Message, upstream_name: str) -> Json:
    """Return the patch that replaces the exposed name in the params of `message` with `upstream_name`."""
    if message.method == "completion/complete":
        return {
            "ref": NestedPatch({"name" if "name" in as_object(message.params.get("ref")) else "uri": upstream_name})
        }
    key = TARGET_PARAMS.get(message.method or "", "taskId")
    return {} if message.params.get(key) == upstream_name else {key: upstream_name}


def _qualify_content_uris(response: bytes, server: str) -> bytes:
    contents = as_object(frames.decode_frame(response).get("result")).get("contents")
    if not isinstance(contents, list):
        return response
    renamed = [
        as_object(content) | {"uri": qualify_uri(server, str(as_object(content).get("uri")))} for content in contents
    ]
    return patch_frame(response, result=NestedPatch(contents=renamed))
