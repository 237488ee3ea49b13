"""The merged server. It has one relay for each upstream server, so every call passes through the same pipeline."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from msgspec import structs

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.merged.backend_pool import BackendPool
from doorlatch_bridge.merged.catalogue import ITEM_KINDS, MergedCatalogue
from doorlatch_bridge.merged.client import MergedClient
from doorlatch_bridge.merged.routing import JsonRpcError, RequestRouter
from doorlatch_bridge.merged.subscriptions import SubscriptionManager
from doorlatch_bridge.protocol import frames, versions
from doorlatch_bridge.protocol.constants import (
    CANCELLED,
    INITIALIZED,
    LEGACY_ONLY_METHODS,
    LISTEN,
    MODERN_VERSION,
    PROGRESS,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    get_meta,
    has_required_meta,
    is_modern,
)
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.handshake import LegacySessionState
from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR
from doorlatch_bridge.relay.connection import ConnectionContext
from doorlatch_bridge.relay.downstream import Downstream
from doorlatch_bridge.relay.relay import FINISH_TIMEOUT_SECONDS
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import META_PREFIX, ClientContext, ClientHandshake
from doorlatch_core.tool import Json, as_object

# How long the handshake waits for the backends' instructions. Claude Code's timeout is three seconds.
HANDSHAKE_TIMEOUT_SECONDS = 2


class MergedServer:
    """A connection handler that exposes every configured server as one MCP server."""

    # Created at the first request, because the backends receive the client's handshake.
    _backends: BackendPool
    _catalogue: MergedCatalogue
    _router: RequestRouter
    _subscriptions: SubscriptionManager

    def __init__(
        self, context: BridgeContext, client_context: ClientContext, handshake: LegacySessionState, client: Downstream
    ) -> None:
        self._context = context
        self._client_context = client_context
        self._downstream = client
        self._merged_client = MergedClient(client, handshake)
        self._connection_context = ConnectionContext(context, "", client_context, handshake)
        self._request_tasks: dict[Any, asyncio.Task[None]] = {}
        self._routing_tasks: set[asyncio.Task[Any]] = set()  # requests that have not yet gone to a server
        self._background_tasks: set[asyncio.Task[Any]] = set()
        self._is_started = False
        self._close_task: asyncio.Task[None] | None = None
        context.subscribers.add(self)
        if handshake.initialize is not None:  # a shim has reconnected
            self._start_backends(ClientHandshake(handshake.initialize))
            self._backends.log_level = handshake.log_level
            for uri in handshake.subscriptions:
                self._run_in_background(self._subscriptions.try_subscribe(uri))

    def receive(self, messages: list[Message]) -> None:
        for message in messages:
            if message.method is None:
                self._merged_client.on_response(message)
            elif message.id is None:
                self._on_notification(message)
            else:
                self._request_tasks[message.id] = task = create_background_task(self._serve_request(message))
                if message.method != LISTEN:
                    self._routing_tasks.add(task)
                    task.add_done_callback(self._routing_tasks.discard)

    @property
    def has_legacy_servers(self) -> bool:
        return self._is_started and not all(backend.is_modern for backend in self._backends.ready.values())

    def set_reading_paused(self, is_paused: bool) -> None:
        if self._is_started:
            self._backends.set_reading_paused(is_paused)

    def reconfigure(self) -> None:
        if self._is_started and not self._close_task:
            self._backends.reconfigure()

    async def finish(self) -> None:
        deadline = asyncio.get_running_loop().time() + FINISH_TIMEOUT_SECONDS
        while self._routing_tasks and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        self._close_task = self._close_task or create_background_task(self._close(is_graceful=True))
        await self.close()

    async def close(self) -> None:
        self._close_task = self._close_task or create_background_task(self._close(is_graceful=False))
        await asyncio.shield(self._close_task)

    async def _close(self, is_graceful: bool) -> None:
        for task in self._background_tasks:
            task.cancel()
        if self._is_started:
            self._catalogue.close()
            self._router.translator.close()
            await self._backends.close(is_graceful)
        for subscription_id in list(self._merged_client.subscriptions):
            self._cancel_request(subscription_id)
        if self._request_tasks:
            await asyncio.wait(self._request_tasks.values(), timeout=1)
        for request_id in list(self._request_tasks):
            self._cancel_request(
                request_id, frames.build_error_frame(request_id, DOORLATCH_ERROR, "The connection was closed.")
            )
        self._context.subscribers.discard(self)

    def _start_backends(self, client_handshake: ClientHandshake) -> None:
        self._is_started = True
        self._connection_context.set_app_name(client_handshake)
        self._backends = BackendPool(
            self._context, structs.replace(self._client_context, handshake=client_handshake), self._merged_client
        )
        self._catalogue = MergedCatalogue(self._context, self._client_context, self._backends, self._merged_client)
        self._router = RequestRouter(self._context, self._connection_context, self._backends, self._catalogue)
        self._subscriptions = SubscriptionManager(self._backends, self._catalogue, self._merged_client)

    def _on_notification(self, message: Message) -> None:
        if message.method == CANCELLED:
            if isinstance(request_id := message.params.get("requestId"), int | str):
                self._cancel_request(request_id)
        elif message.method == INITIALIZED:
            self._merged_client.on_initialized()
        elif self._is_started:
            token = str(message.params.get("progressToken"))
            for backend in self._backends.ready.values():
                if not backend.is_modern and (message.method != PROGRESS or token in backend.progress_tokens):
                    backend.multiplexer.send_upstream(message.frame)

    def _cancel_request(self, request_id: int | str, response: bytes | None = None) -> None:
        if task := self._request_tasks.pop(request_id, None):
            if task in self._routing_tasks:  # a task cancelled before its first step would record nothing
                task.get_loop().call_soon(task.cancel)
            else:
                task.cancel()
            self._downstream.send_response(request_id, response)

    async def _serve_request(self, message: Message) -> None:
        try:
            response = await self._dispatch_request(message)
        except Exception as error:
            response = _build_error_response(message, error)
        if self._request_tasks.get(message.id) is asyncio.current_task():
            del self._request_tasks[message.id]
            frame = (
                _encode_result(message, response)
                if isinstance(response, dict)
                else patch_frame(response, id=message.id)
            )
            self._downstream.send_response(message.id, frame)

    async def _dispatch_request(self, message: Message) -> Json | bytes:
        """Return a result that the merged server built, or a backend's response frame."""
        method, params = message.method or "", message.params
        self._accept_request(message)
        if method in ("initialize", "server/discover"):
            return await self._build_handshake_result(message)
        if method in ITEM_KINDS:
            if params.get("cursor") is not None:
                raise JsonRpcError(frames.INVALID_PARAMS, "This list has only one page.")
            items = await self._catalogue.list_items(ITEM_KINDS[method], is_modern(message))
            return {ITEM_KINDS[method].key: items, **(versions.UNCACHED if is_modern(message) else {})}
        if method == LISTEN:
            await self._subscriptions.serve_subscription(message)
        elif method == "logging/setLevel":
            self._backends.log_level = params
            for backend in self._backends.ready.values():
                self._run_in_background(backend.set_log_level(params))
        elif method == "resources/subscribe":
            await self._subscriptions.subscribe(str(params.get("uri")))
        elif method == "resources/unsubscribe":
            await self._subscriptions.unsubscribe(str(params.get("uri")))
        elif method != "ping":
            routes = await self._router.find_routes(message)
            self._routing_tasks.discard(asyncio.current_task())
            return await self._router.forward_request(message, routes)
        return {}

    def _accept_request(self, message: Message) -> None:
        meta = get_meta(message)
        if is_modern(message) or message.method in ("server/discover", LISTEN):
            if not has_required_meta(message):
                raise JsonRpcError(frames.INVALID_PARAMS, "params._meta needs protocolVersion and clientCapabilities.")
            if meta[VERSION_KEY] != MODERN_VERSION:
                version_data = {"supported": [MODERN_VERSION], "requested": meta[VERSION_KEY]}
                raise JsonRpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", version_data)
            if message.method in LEGACY_ONLY_METHODS:
                raise JsonRpcError(frames.METHOD_NOT_FOUND, "Method not found")
        elif message.method == "initialize":
            self._merged_client.is_legacy = True
            for backend in self._backends.configured.values() if self._is_started else ():
                backend.forward_pending_requests()
        elif message.method == "ping":
            return
        elif not self._merged_client.is_legacy:
            raise JsonRpcError(
                frames.INVALID_PARAMS, "Begin with initialize, or give the protocol version in params._meta."
            )
        if self._close_task:
            raise DoorlatchError("Not done: the connection was closed.")
        if not self._is_started:
            self._start_backends(self._connection_context.get_client_handshake(message))

    async def _build_handshake_result(self, message: Message) -> Json:
        await self._backends.wait_for_startup(HANDSHAKE_TIMEOUT_SECONDS)
        backends = [backend for backend in self._backends.configured.values() if isinstance(backend.instructions, str)]
        parts = [f"## The server {backend.name}\n\n{backend.instructions}" for backend in backends]
        description: Json = {"instructions": "\n\n".join(parts)} if parts else {}
        capabilities = versions.MERGED_CAPABILITIES
        if extensions := self._collect_extensions(is_modern(message)):
            capabilities = capabilities | {"extensions": extensions}
        if is_modern(message):
            description |= {
                "supportedVersions": [MODERN_VERSION],
                "_meta": {f"{META_PREFIX}serverInfo": versions.DOORLATCH_INFO},
                **versions.UNCACHED,
            }
        else:
            description |= {
                "protocolVersion": versions.negotiate_version(message.params),
                "serverInfo": versions.DOORLATCH_INFO,
            }
            capabilities = capabilities | versions.LEGACY_TASKS
        return description | {"capabilities": capabilities}

    def _collect_extensions(self, is_modern_client: bool) -> Json:
        """Return the backends' extensions whose requests the merged server can route."""
        matching_backends = [
            backend for backend in self._backends.ready.values() if backend.is_modern == is_modern_client
        ]
        extensions = {
            key: value
            for backend in matching_backends
            for key, value in as_object(backend.capabilities.get("extensions")).items()
        }
        return {key: extensions[key] for key in (f"{META_PREFIX}ui", f"{META_PREFIX}tasks") if key in extensions}

    def _run_in_background(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._background_tasks.add(task := create_background_task(coroutine))
        task.add_done_callback(self._background_tasks.discard)


def _encode_result(request: Message, result: Json) -> bytes:
    generation_fields = versions.COMPLETE if is_modern(request) else {}
    return patch_frame(frames.build_result_frame(request.id, generation_fields), result=NestedPatch(result))


def _build_error_response(request: Message, error: Exception) -> Json | bytes:
    if isinstance(error, JsonRpcError):
        return frames.encode_frame({"jsonrpc": "2.0", "error": error.error})
    text = str(error)
    if not isinstance(error, DoorlatchError):
        logging.getLogger(__name__).error("A request to the merged server failed", exc_info=error)
        text = "Doorlatch could not understand the server's answer. If this was a change, check whether it was made."
    # A client that asked for a task accepts only a task or an error.
    if request.method == "tools/call" and request.params.get("task") is None:
        return {"content": [{"type": "text", "text": text}], "isError": True}
    return frames.build_error_frame(request.id, DOORLATCH_ERROR, text)
