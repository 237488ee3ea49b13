"""Forward a request to a backend and return its response, translating between protocol generations."""

import asyncio
import os
from collections.abc import Awaitable
from typing import Any, NamedTuple

from doorlatch_bridge.merged.backend import Backend
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LOG_LEVEL_KEY,
    VERSION_KEY,
    get_meta,
    is_modern,
)
from doorlatch_bridge.protocol.frames import Message, NestedPatch, patch_frame
from doorlatch_bridge.protocol.versions import COMPLETE, INPUT_REQUIRED, UNCACHED, build_input_required
from doorlatch_bridge.relay.multiplexer import RequestContext, ResponseFuture
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.hashing import compute_digest
from doorlatch_core.tool import Json, as_object

MAX_ROUNDS = 20
EMPTY_ROUND_DELAY_SECONDS = 0.25
APPROVAL_POLL_INTERVAL_SECONDS = 0.2
INPUT_TIMEOUT_SECONDS = 600
MAX_PAUSED_REQUESTS = 1000
TOKEN_PREFIX = "doorlatch-merged:"
INPUT_REQUIRING_METHODS = ("tools/call", "prompts/get", "resources/read")
CAPABILITY_BY_METHOD = {
    "roots/list": "roots",
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
}
WITHOUT_MODERN_PARAMS = {
    "_meta": NestedPatch(dict.fromkeys((VERSION_KEY, CAPABILITIES_KEY, CLIENT_INFO_KEY, LOG_LEVEL_KEY))),
    "requestState": None,
    "inputResponses": None,
}


class _PausedRequest(NamedTuple):
    """A request that stays pending at a legacy server while a modern client collects the requested input."""

    request_digest: str
    request_context: RequestContext
    response: ResponseFuture | None  # None if the server requests arrived before this request was sent
    server_requests: dict[str, Message]
    expiry_timer: asyncio.TimerHandle


class ProtocolTranslator:
    """Translates requests, results and input requests between the legacy and modern protocol generations."""

    def __init__(self) -> None:
        self._paused_requests: dict[str, _PausedRequest] = {}

    def forward_request(self, backend: Backend, message: Message, params_patch: Json) -> Awaitable[bytes]:
        """`params_patch` replaces the exposed names in `message` with the upstream names."""
        request_context = RequestContext(message, backend.client.send)
        if backend.is_modern == is_modern(message):
            return backend.multiplexer.send_request(message.frame, request_context, params_patch)
        if backend.is_modern:
            return _forward_to_modern(backend, request_context, params_patch)
        return self._forward_to_legacy(backend, request_context, params_patch)

    def close(self) -> None:
        for paused in self._paused_requests.values():
            paused.expiry_timer.cancel()
            if paused.response:
                paused.response.cancel()
        self._paused_requests.clear()

    async def _forward_to_legacy(self, backend: Backend, request_context: RequestContext, params_patch: Json) -> bytes:
        message, response = request_context.message, None
        if "requestState" in message.params:
            paused = self._resume_request(backend, message)
            request_context, response = paused.request_context, paused.response
            request_context.message = message  # progress now goes to this request
        if response is None:
            if message.method in INPUT_REQUIRING_METHODS and (
                server_requests := _take_server_requests(backend, message)
            ):
                return self._pause_request(backend, request_context, None, server_requests)
            response = backend.multiplexer.send_request(
                message.frame, request_context, params_patch | WITHOUT_MODERN_PARAMS
            )
        try:
            if message.method in INPUT_REQUIRING_METHODS and (
                server_requests := await _wait_for_server_requests(response, backend, request_context)
            ):
                return self._pause_request(backend, request_context, response, server_requests)
            return _adapt_for_modern_client(await response, message)
        except BaseException:
            response.cancel()
            raise

    def _pause_request(
        self,
        backend: Backend,
        request_context: RequestContext,
        response: ResponseFuture | None,
        server_requests: dict[str, Message],
    ) -> bytes:
        def abandon_request() -> None:
            self._paused_requests.pop(token, None)
            for server_request in server_requests.values():
                backend.reject_server_request(server_request, "The client did not answer.")
            if response:
                response.cancel()

        token = TOKEN_PREFIX + os.urandom(24).hex()
        if len(self._paused_requests) >= MAX_PAUSED_REQUESTS:
            abandon_request()
            raise DoorlatchError(
                f"{MAX_PAUSED_REQUESTS} requests already wait for this client's answers. Answer some first."
            )
        expiry_timer = asyncio.get_running_loop().call_later(INPUT_TIMEOUT_SECONDS, abandon_request)
        self._paused_requests[token] = _PausedRequest(
            _hash_request(backend, request_context.message), request_context, response, server_requests, expiry_timer
        )
        input_requests = {
            key: {"method": pending_request.method, "params": pending_request.params}
            for key, pending_request in server_requests.items()
        }
        return frames.build_result_frame(0, build_input_required(input_requests, token))

    def _resume_request(self, backend: Backend, message: Message) -> _PausedRequest:
        paused = self._paused_requests.get(token := str(message.params["requestState"]))
        if paused is None or paused.request_digest != _hash_request(backend, message):
            if message.method == "tools/call":
                backend.record_invalid_call("it is a retry of nothing that is waiting")
            raise DoorlatchError("This retry does not continue a request that is waiting, so nothing more was done.")
        del self._paused_requests[token]
        paused.expiry_timer.cancel()
        responses = as_object(message.params.get("inputResponses"))
        for key, server_request in paused.server_requests.items():
            if key in responses:
                backend.multiplexer.send_upstream(frames.build_result_frame(server_request.id, responses[key]))
            else:
                backend.reject_server_request(server_request, "The client gave no answer.")
        return paused


def _hash_request(backend: Backend, message: Message) -> str:
    return compute_digest([backend.name, message.method, *map(message.params.get, ("name", "uri", "arguments"))])


def get_input_capabilities(message: Message) -> frozenset[str]:
    """Return which of roots, sampling and elicitation the modern request `message` declares."""
    return frozenset(as_object(get_meta(message).get(CAPABILITIES_KEY)).keys() & CAPABILITY_BY_METHOD.values())


async def _wait_for_server_requests(
    response: ResponseFuture, backend: Backend, request_context: RequestContext
) -> dict[str, Message]:
    """Return the server requests that arrive before `response`.

    A call that awaits approval takes none, because a paused call cannot be cancelled.
    """
    while not response.done():
        is_awaiting_approval = bool(backend.pending_server_requests) and backend.multiplexer.is_awaiting_approval(
            request_context
        )
        if not is_awaiting_approval and (server_requests := _take_server_requests(backend, request_context.message)):
            return server_requests
        events: list[asyncio.Future[Any]] = [response, backend.next_server_request]
        await asyncio.wait(
            events,
            timeout=APPROVAL_POLL_INTERVAL_SECONDS if is_awaiting_approval else None,
            return_when=asyncio.FIRST_COMPLETED,
        )
    return {}


def _take_server_requests(backend: Backend, message: Message) -> dict[str, Message]:
    pending_requests, backend.pending_server_requests = list(backend.pending_server_requests.values()), {}
    supported_requests = {}
    for index, server_request in enumerate(pending_requests):
        if CAPABILITY_BY_METHOD.get(server_request.method or "") in get_input_capabilities(message):
            supported_requests[f"question-{index}"] = server_request
        else:
            backend.reject_server_request(server_request, "The client does not support this request.")
    return supported_requests


async def _forward_to_modern(backend: Backend, request_context: RequestContext, params_patch: Json) -> bytes:
    params = params_patch | {"_meta": NestedPatch(backend.meta), "task": None}
    for _ in range(MAX_ROUNDS):
        response = await backend.multiplexer.send_request(request_context.message.frame, request_context, params)
        head = frames.parse_envelope(response).result
        if head is None or head.result_type != INPUT_REQUIRED:
            return _adapt_for_legacy_client(response)
        result = frames.decode_frame(response)["result"]
        responses: Json = {}
        for key, server_request in as_object(result.get("inputRequests")).items():
            method = str(as_object(server_request).get("method"))
            if method not in CAPABILITY_BY_METHOD:
                raise DoorlatchError(f"The server {backend.name} asked for something that no client can give.")
            client_response = await backend.client.send_request(
                frames.encode_frame(frames.build_request(0, method, server_request.get("params")))
            )
            if "result" not in (body := frames.decode_frame(client_response)):
                return client_response
            responses[key] = body["result"]
        if not responses:
            await asyncio.sleep(EMPTY_ROUND_DELAY_SECONDS)
        params |= {"requestState": result.get("requestState"), "inputResponses": responses or None}
    raise DoorlatchError(
        f"The server {backend.name} still wanted more input after {MAX_ROUNDS} rounds, so it was left."
    )


def _adapt_for_modern_client(response: bytes, request: Message) -> bytes:
    if frames.parse_envelope(response).result is None:
        return response
    cache_fields = UNCACHED if request.method == "resources/read" else {}
    return patch_frame(response, result=NestedPatch(cache_fields | COMPLETE))


def _adapt_for_legacy_client(response: bytes) -> bytes:
    """Legacy clients refuse structured content that is not an object."""
    if b'"structuredContent"' not in response:
        return response
    structured = as_object(frames.decode_frame(response).get("result")).get("structuredContent", {})
    return (
        response if isinstance(structured, dict) else patch_frame(response, result=NestedPatch(structuredContent=None))
    )


def adapt_tool(is_modern_client: bool, backend: Backend, tool: Json) -> Json:
    """Return `tool` without the fields that would make the client reject the list or make an unsupported call."""
    tool = tool | {"inputSchema": as_object(tool.get("inputSchema")) | {"type": "object"}}
    if is_modern_client == backend.is_modern:
        return tool
    is_object = is_modern_client or as_object(tool.get("outputSchema")).get("type") == "object"
    return {key: value for key, value in tool.items() if key != "execution" and (is_object or key != "outputSchema")}
