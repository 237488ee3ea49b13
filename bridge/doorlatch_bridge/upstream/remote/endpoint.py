"""One remote server's URL: authentication, redirects, and the interpretation of HTTP errors."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Protocol

import httpx2

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import BearerToken, RenewSignIn, ServerState
from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_bridge.upstream.remote import network
from doorlatch_bridge.upstream.remote.events import EventTooLargeError, SseEvent, SseParser
from doorlatch_bridge.upstream.transport import TransportEvents
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.http_client import create_sdk_client
from doorlatch_core.net.http_errors import NETWORK_ERRORS, NEVER_SENT_ERRORS, describe_network_error
from doorlatch_core.net.urls import is_private_in_transit, is_same_origin
from doorlatch_core.settings.model import ServerSettings

JSON_MEDIA_TYPE, SSE_MEDIA_TYPE = "application/json", "text/event-stream"
MAX_REDIRECTS = 3
CONTROL_TIMEOUT_SECONDS = 30  # for a notification or the start of a session
LARGE_BODY_BYTES = 1 << 16

BeforeSend = Callable[[], None]  # raises to stop a request that is about to be written


class NoResponseError(DoorlatchError):
    """A request got no response. If `was_delivered` is False, it certainly did not run."""

    def __init__(self, reason: str, was_delivered: bool) -> None:
        super().__init__(reason)
        self.was_delivered = was_delivered


class ResponseTooLargeError(NoResponseError):
    """A response exceeded `MAX_FRAME_BYTES`."""


class TransportMismatchError(NoResponseError):
    """The first request was refused as a server of the other transport would refuse it."""


class _RevocableBody:
    """An upload can take long, so `before_send` is called again before the closing brace of the JSON in `content`."""

    def __init__(self, content: bytes, before_send: BeforeSend) -> None:
        self._content = content
        self._before_send = before_send

    async def __aiter__(self) -> AsyncIterator[bytes]:
        brace_offset = self._content.rfind(b"}")
        yield self._content[:brace_offset]
        self._before_send()
        yield self._content[brace_offset:]


class RemoteTransportEvents(TransportEvents, Protocol):
    """The additional callbacks of an HTTP transport, where requests can fail individually."""

    def on_request_failed(self, request_id: RequestId, reason: str, was_delivered: bool) -> None: ...

    async def recheck_call(self, call: frames.Message) -> None:
        """Evaluate `call` again, because the server may have been replaced since it was allowed.

        Raises DoorlatchError to stop it.
        """


class RemoteEndpoint:
    """Sends authenticated HTTP requests to one server and reports that server's state to the daemon."""

    def __init__(self, context: BridgeContext, name: str, expanded: ServerSettings, events: TransportEvents) -> None:
        self._context = context
        self._name = name
        self._configured_url = expanded.url or ""
        self._events = events
        self._failure_state: ServerState | None = None
        self.reading_allowed = asyncio.Event()
        self.reading_allowed.set()
        try:
            self.url = httpx2.URL(self._configured_url)
            self._headers = httpx2.Headers({key: value.strip() for key, value in expanded.headers.items()}, "utf-8")
            network.require_safe_destination(context.get_server_settings(name), self.url, expanded.headers)
            self._has_token = network.has_credentials(context.get_server_settings(name), self.url, expanded.headers)
            self._may_add_bearer = "Authorization" not in self._headers and not self.url.userinfo
            self._client = create_sdk_client(self._configured_url)
        except (httpx2.InvalidURL, ValueError, ImportError, OSError) as error:
            raise DoorlatchError(
                f"Its address, or this computer's proxy or certificate setting, cannot be used ({error}). Correct it."
            ) from None

    @asynccontextmanager
    async def open_response(
        self,
        method: str,
        headers: dict[str, str],
        content: bytes | None = None,
        url: httpx2.URL | None = None,
        before_send: BeforeSend | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Raises NoResponseError. A request is retried only after a status that shows that it did not run.

        `before_send` is called for each attempt, once the connection is open and before any byte is written.
        """
        try:
            response = await self._send_authorized(
                partial(self._send, method, url or self.url, headers, content, before_send)
            )
            try:
                if response.is_success and self._failure_state:
                    self._report_state(ServerState(self._name, "running"))
                yield response
            finally:
                await response.aclose()
        except EventTooLargeError:
            raise self._build_size_error() from None
        except NETWORK_ERRORS as error:
            never_sent = isinstance(error, NEVER_SENT_ERRORS)
            failure = self.build_error(describe_network_error(error, self.url.host), was_delivered=not never_sent)
            if never_sent:
                self._report_state(ServerState(self._name, "failed", str(failure)))
            raise failure from None

    async def close(self) -> None:
        if self._failure_state:  # the window must still show the cause after the app disconnects
            self._context.daemon.send_notification(self._failure_state)
        await self._client.aclose()

    async def deliver_frame(self, frame: bytes) -> None:
        await self.reading_allowed.wait()
        self._events.on_frame(frame)

    async def read_body(self, response: httpx2.Response) -> bytes:
        if is_stream(response):  # some servers acknowledge a notification with one, and keep it open
            return b""
        chunks, size = [], 0
        async for chunk in response.aiter_bytes():
            chunks.append(chunk)
            if (size := size + len(chunk)) > frames.MAX_FRAME_BYTES:
                raise self._build_size_error()
        # JSON has line breaks only as white space, and a frame is one line.
        return b"".join(chunks).strip().replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"

    def build_error(self, reason: str, was_delivered: bool) -> NoResponseError:
        return NoResponseError(
            self._context.get_redactor(self._name).redact_text(f"The server {self._name} gave no answer. {reason}"),
            was_delivered,
        )

    def build_not_mcp_error(self, was_delivered: bool) -> NoResponseError:
        return self.build_error("Its address does not speak MCP. Check the server's settings.", was_delivered)

    def build_status_error(self, response: httpx2.Response) -> NoResponseError:
        status = response.status_code
        advice = {
            403: "It does not let this account do that.",
            429: "It has had too many requests. Wait, then try again.",
        }.get(status, "Try again later." if status >= 500 else "Check the server's address in its settings.")
        # After a 301, 302 or 303 the request may well have run.
        is_rejected = response.is_client_error or status in (307, 308)
        return self.build_error(f"It replied with HTTP status {status}. {advice}", was_delivered=not is_rejected)

    def log_error(self, error: NoResponseError, is_fatal: bool) -> None:
        self._context.server_logs[self._name].add(f"{error}\n".encode())
        if is_fatal and not self._failure_state:
            self._report_state(ServerState(self._name, "failed", str(error)))

    def _build_size_error(self) -> ResponseTooLargeError:
        reason = f"The answer of the server {self._name} is larger than 64 MiB. Ask for less at a time."
        return ResponseTooLargeError(reason, was_delivered=True)

    async def _send_authorized(
        self, send: Callable[[BearerToken | None], Awaitable[httpx2.Response]]
    ) -> httpx2.Response:
        bearer = self._get_bearer()
        if bearer and bearer.renew_at is not None and time.time() >= bearer.renew_at:
            bearer = await self._renew_bearer(RenewSignIn(self._name, self._configured_url))
        for may_renew in (True, False):
            response = await send(bearer)
            challenge = response.headers.get("WWW-Authenticate", "")
            if not (response.status_code == 401 or (response.status_code == 403 and "insufficient_scope" in challenge)):
                return response
            await response.aclose()
            may_sign_in = bearer or not self._has_token or "bearer" in challenge.lower()
            if not (self._may_add_bearer and may_sign_in):
                reason = f"The server {self._name} refused its token. Enter a new one in Doorlatch, under Servers."
                self._report_state(ServerState(self._name, "failed", reason))
                raise NoResponseError(reason, was_delivered=False)
            if may_renew:
                rejected = bearer.token if bearer else None
                bearer = await self._renew_bearer(RenewSignIn(self._name, self._configured_url, rejected, challenge))
        raise self._report_sign_in_required()

    async def _send(
        self,
        method: str,
        url: httpx2.URL,
        headers: dict[str, str],
        content: bytes | None,
        before_send: BeforeSend | None,
        bearer: BearerToken | None,
    ) -> httpx2.Response:
        async def on_trace_event(name: str, info: dict[str, Any]) -> None:
            if before_send and name.endswith(".send_request_headers.started") and info["request"].method != b"CONNECT":
                before_send()
            await network.enable_tcp_keepalive(name, info)

        request_headers = self._headers.copy()
        request_headers.update(headers | ({"Authorization": f"Bearer {bearer.token}"} if bearer else {}))
        body: bytes | _RevocableBody | None = content
        if before_send and content and len(content) > LARGE_BODY_BYTES:
            body, request_headers["Content-Length"] = _RevocableBody(content, before_send), str(len(content))
        extensions = {"trace": on_trace_event}
        request = self._client.build_request(method, url, headers=request_headers, content=body, extensions=extensions)
        response = await self._client.send(request, stream=True)
        for _ in range(MAX_REDIRECTS):
            redirect = response.next_request
            if redirect is None or redirect.method != method or not is_same_origin(self.url, redirect.url):
                break
            await response.aclose()
            response = await self._client.send(redirect, stream=True)
        return response

    def _get_bearer(self) -> BearerToken | None:
        bearer = self._context.config.bearer_tokens.get(self._name)
        usable = self._may_add_bearer and is_private_in_transit(self.url)
        return bearer if bearer and usable and bearer.url == self._configured_url else None

    async def _renew_bearer(self, message: RenewSignIn) -> BearerToken:
        try:
            renewed = await self._context.daemon.call(message, bool)
        except DoorlatchError as error:
            raise self.build_error(str(error), was_delivered=False) from None
        if renewed and (bearer := self._get_bearer()):
            return bearer
        raise self._report_sign_in_required()

    def _report_sign_in_required(self) -> NoResponseError:
        reason = (
            f"The server {self._name} needs the user to sign in. They can press Sign in in Doorlatch's window, "
            f"under Servers, or run: doorlatch login {self._name}"
        )
        self._report_state(ServerState(self._name, "needs sign-in"))
        return NoResponseError(reason, was_delivered=False)

    def _report_state(self, state: ServerState) -> None:
        self._failure_state = None if state.state == "running" else state
        self._context.daemon.send_notification(state)


def is_stream(response: httpx2.Response) -> bool:
    media_type = response.headers.get("Content-Type", "").partition(";")[0]
    return response.is_success and media_type.strip().lower() == SSE_MEDIA_TYPE


async def read_events(response: httpx2.Response) -> AsyncIterator[SseEvent]:
    reader = SseParser()
    async for chunk in response.aiter_bytes():
        for event in reader.feed(chunk):
            yield event
