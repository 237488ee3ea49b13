"""One upstream server of a merged connection: its protocol generation, subscriptions and requests to the client."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.merged.client import MergedClient
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    ACKNOWLEDGED,
    CANCELLED,
    INITIALIZED,
    LIST_CHANGE_KEYS,
    LISTEN,
    LOG_LEVEL_KEY,
    MODERN_VERSION,
    RESOURCE_UPDATED,
    SUBSCRIPTION_ID_KEY,
    get_meta,
)
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.handshake import MAX_SUBSCRIPTIONS
from doorlatch_bridge.protocol.pagination import fetch_all_pages
from doorlatch_bridge.protocol.pending_requests import ServerError
from doorlatch_bridge.protocol.request_ids import DOORLATCH_ERROR
from doorlatch_bridge.protocol.versions import build_initialize_params, build_modern_meta
from doorlatch_bridge.relay.multiplexer import RequestMultiplexer
from doorlatch_bridge.relay.records import record_invalid_call
from doorlatch_bridge.relay.relay import open_relay_connection
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.server import INTERNAL_REQUEST_TIMEOUT_SECONDS
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.origin import ClientContext, ClientHandshake
from doorlatch_core.tool import Json, as_object

PROBE_TIMEOUT_SECONDS = 3
LISTEN_RETRY_SECONDS = 30
MAX_SERVER_REQUESTS = 100
# Servers that ignored `server/discover` or exited on it. It affects only which handshake is tried first.
_initialize_first_servers: set[str] = set()


class Backend:
    """The merged server's connection to one upstream server, through that server's relay."""

    def __init__(
        self,
        context: BridgeContext,
        name: str,
        client_context: ClientContext,
        client: MergedClient,
        predecessor: Backend | None,
    ) -> None:
        self.name = name
        self.record_invalid_call = partial(record_invalid_call, context, name)
        self.multiplexer = RequestMultiplexer(
            partial(open_relay_connection, context, name, client_context),
            self._on_server_message,
            client.forward_stderr,
        )
        self.client = client
        self.capabilities: Json = {}
        self.instructions: object = None
        self.is_modern = False
        self.meta: Json = {}  # the `_meta` of each request to a modern server
        self.last_used_at = 0.0
        self.pending_server_requests: dict[Any, Message] = {}  # queued for a modern client
        self.next_server_request: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.progress_tokens: set[object] = set()  # of its requests to the client
        self._client_handshake = client_context.handshake
        settings = context.get_server_settings(name)
        self._always_responds = bool(settings.url) and settings.transport != "sse"  # at least with an HTTP status
        self._client_request_tasks: dict[Any, asyncio.Task[None]] = {}
        # Each subscribed upstream URI, with its exposed URIs.
        self._subscriptions: dict[str, set[str]] = predecessor._subscriptions if predecessor else {}
        self._subscription_task: asyncio.Task[None] | None = None
        self._acknowledged = asyncio.Event()

    async def connect(self) -> None:
        """Perform the handshake, trying the client's protocol generation first to minimize translation.

        Raises DoorlatchError.
        """
        if self._client_handshake.meta and self.name not in _initialize_first_servers:
            probe_task = create_background_task(self._discover())
            try:
                await asyncio.wait([probe_task], timeout=None if self._always_responds else PROBE_TIMEOUT_SECONDS)
                server_description = probe_task.result() if probe_task.done() else None
                server_description = server_description or await self._initialize(probe_task=probe_task)
            finally:
                probe_task.cancel()
        else:
            server_description = await self._initialize(probe_task=None)
        self.capabilities, self.instructions = (
            as_object(server_description.get("capabilities")),
            server_description.get("instructions"),
        )
        if self.is_modern:
            self._restart_subscription()
        elif self._subscriptions:
            self._subscription_task = create_background_task(self._restore_subscriptions())

    async def request(self, method: str, params: Json) -> Json:
        """Send an internal request and return its result. Raises DoorlatchError."""
        frame = frames.encode_frame(
            frames.build_request(0, method, {"_meta": self.meta} | params if self.is_modern else params)
        )
        # `initialize` has no timeout, because it cannot be sent twice.
        timeout_seconds = None if method == "initialize" else INTERNAL_REQUEST_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout_seconds):
                body = frames.decode_frame(await self.multiplexer.send_request(frame))
        except TimeoutError:
            raise DoorlatchError(f"The server {self.name} did not answer in time. Try again.") from None
        if "result" not in body:
            error = as_object(body.get("error"))
            raise ServerError(str(error.get("message"))[:1000], error)
        return as_object(body["result"])

    async def list_all(self, method: str, key: str) -> list[Json]:
        return await fetch_all_pages(self, method, key, ClientHandshake())

    async def set_log_level(self, params: Json) -> None:
        if self.is_modern:
            self.meta[LOG_LEVEL_KEY] = params.get("level")
        elif "logging" in self.capabilities:
            await self._try_request("logging/setLevel", params)

    async def subscribe_resource(self, upstream_uri: str, exposed_uri: str) -> None:
        is_new = upstream_uri not in self._subscriptions
        if is_new and len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise DoorlatchError(f"{MAX_SUBSCRIPTIONS} resources of the server {self.name} are already subscribed to.")
        if is_new and not self.is_modern:
            await self.request("resources/subscribe", {"uri": upstream_uri})
        self._subscriptions.setdefault(upstream_uri, set()).add(exposed_uri)
        if is_new and self.is_modern:
            self._restart_subscription()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._acknowledged.wait(), PROBE_TIMEOUT_SECONDS)

    async def unsubscribe_resource(self, exposed_uri: str) -> None:
        for upstream_uri in [
            upstream_uri for upstream_uri, exposed_uris in self._subscriptions.items() if exposed_uri in exposed_uris
        ]:
            self._subscriptions.get(upstream_uri, set()).discard(exposed_uri)
            if self._subscriptions.get(upstream_uri) == set():
                del self._subscriptions[upstream_uri]
                if self.is_modern:
                    self._restart_subscription()
                else:
                    await self._try_request("resources/unsubscribe", {"uri": upstream_uri})

    def forward_pending_requests(self) -> None:
        """Forward the queued server requests to a client that fell back from `server/discover` to `initialize`."""
        while self.pending_server_requests:
            self._on_server_request(self.pending_server_requests.pop(next(iter(self.pending_server_requests))))

    async def close(self, is_graceful: bool) -> None:
        for task in (self._subscription_task, *self._client_request_tasks.values()):
            if task:
                task.cancel()
        await self.multiplexer.close(is_graceful)

    async def _discover(self) -> Json | None:
        meta = build_modern_meta(self._client_handshake)
        try:
            server_description = await self.request("server/discover", {"_meta": meta})
        except DoorlatchError:
            return None
        if not (
            isinstance(versions := server_description.get("supportedVersions"), list) and MODERN_VERSION in versions
        ):
            return None
        self.is_modern, self.meta = True, meta
        return server_description

    async def _initialize(self, probe_task: asyncio.Task[Json | None] | None) -> Json:
        """If the server rejects `initialize`, use the late result of `probe_task`, or else probe now."""
        try:
            server_description = await self.request("initialize", build_initialize_params(self._client_handshake))
        except DoorlatchError as error:
            is_rejection = isinstance(error, ServerError) and error.error.get("code") != DOORLATCH_ERROR
            if is_rejection and (discovered := await (probe_task or self._discover())):
                return discovered
            raise
        if probe_task and not self.is_modern:
            _initialize_first_servers.add(self.name)
        self.is_modern = False
        self.multiplexer.send_upstream(frames.encode_frame(frames.build_notification(INITIALIZED)))
        return server_description

    async def _restore_subscriptions(self) -> None:
        for upstream_uri in list(self._subscriptions):
            await self._try_request("resources/subscribe", {"uri": upstream_uri})

    async def _try_request(self, method: str, params: Json) -> None:
        with suppress(DoorlatchError):
            await self.request(method, params)

    def _restart_subscription(self) -> None:
        if self._subscription_task:
            self._subscription_task.cancel()
        self._acknowledged.clear()
        self._subscription_task = create_background_task(self._maintain_subscription())

    async def _maintain_subscription(self) -> None:
        supported_keys = [
            key for key in LIST_CHANGE_KEYS.values() if key.removesuffix("ListChanged") in self.capabilities
        ]
        notification_filter = dict.fromkeys(supported_keys, True) | {"resourceSubscriptions": list(self._subscriptions)}
        frame = frames.encode_frame(
            frames.build_request(0, LISTEN, {"notifications": notification_filter, "_meta": self.meta})
        )
        while True:
            retry_at = time.monotonic() + LISTEN_RETRY_SECONDS
            with suppress(DoorlatchError):
                error = frames.parse_envelope(await self.multiplexer.send_request(frame)).error
                self._acknowledged.set()
                if as_object(error).get("code") == frames.METHOD_NOT_FOUND:
                    return
            await asyncio.sleep(retry_at - time.monotonic())

    def _on_server_message(self, message: Message) -> None:
        method, params = message.method or "", message.params
        if message.id is not None:
            self._on_server_request(message)
        elif method in LIST_CHANGE_KEYS:
            self.client.notify_change(method)
        elif method == RESOURCE_UPDATED:
            self._on_resource_updated(message)
        elif method == ACKNOWLEDGED:
            self._acknowledged.set()
        elif method == CANCELLED:
            if isinstance(request_id := params.get("requestId"), int | str):
                self.pending_server_requests.pop(request_id, None)
                if task := self._client_request_tasks.get(request_id):
                    task.cancel()
        else:
            self.client.send_legacy(message.frame)

    def _on_resource_updated(self, message: Message) -> None:
        """Forward `message` to each subscription whose URI is a prefix of the updated URI."""
        uri = str(message.params.get("uri"))
        untagged = (
            {"_meta": NestedPatch({SUBSCRIPTION_ID_KEY: None})} if SUBSCRIPTION_ID_KEY in get_meta(message) else {}
        )
        for upstream_uri, exposed_uris in self._subscriptions.items():
            if uri.startswith(upstream_uri):
                for exposed_uri in exposed_uris:
                    frame = patch_frame(
                        message.frame, params=NestedPatch(untagged, uri=exposed_uri + uri.removeprefix(upstream_uri))
                    )
                    self.client.notify_change(RESOURCE_UPDATED, exposed_uri, frame)

    def _on_server_request(self, message: Message) -> None:
        async def forward_to_client() -> None:
            token = str(get_meta(message).get("progressToken"))
            self.progress_tokens.add(token)
            try:
                self.multiplexer.send_upstream(
                    patch_frame(await self.client.send_request(message.frame), id=message.id)
                )
            finally:
                self.progress_tokens.discard(token)
                if self._client_request_tasks.get(message.id) is asyncio.current_task():
                    del self._client_request_tasks[message.id]

        if stale_task := self._client_request_tasks.pop(message.id, None):  # a restarted server reuses ids
            stale_task.cancel()
        if message.method == "ping":
            self.multiplexer.send_upstream(frames.build_result_frame(message.id, {}))
        elif len(self.pending_server_requests) + len(self._client_request_tasks) >= MAX_SERVER_REQUESTS:
            self.reject_server_request(message, f"{MAX_SERVER_REQUESTS} requests to the client are already open.")
        elif self.client.is_legacy:
            self._client_request_tasks[message.id] = create_background_task(forward_to_client())
        else:
            self.pending_server_requests[message.id] = message
            self.next_server_request.set_result(None)
            self.next_server_request = asyncio.get_running_loop().create_future()

    def reject_server_request(self, server_request: Message, reason: str) -> None:
        self.multiplexer.send_upstream(frames.build_error_frame(server_request.id, frames.METHOD_NOT_FOUND, reason))
