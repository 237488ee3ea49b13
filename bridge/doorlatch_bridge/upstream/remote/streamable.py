"""Streamable HTTP for both protocol generations. Each message is one POST, and determines its own generation."""

import asyncio
import re
from contextlib import suppress

import httpx2

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.constants import (
    ACKNOWLEDGED,
    INITIALIZED,
    LIST_CHANGE_KEYS,
    LISTEN,
    SUBSCRIPTION_ID_KEY,
    TOOLS_CHANGED,
    is_modern,
    is_request,
)
from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.protocol.handshake import REPLAYED_METHODS, LegacySessionState
from doorlatch_bridge.protocol.nesting import check_server_depth
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_bridge.upstream.remote import routing_headers
from doorlatch_bridge.upstream.remote.endpoint import (
    CONTROL_TIMEOUT_SECONDS,
    JSON_MEDIA_TYPE,
    SSE_MEDIA_TYPE,
    BeforeSend,
    NoResponseError,
    RemoteEndpoint,
    ResponseTooLargeError,
    TransportMismatchError,
    is_stream,
    read_events,
)
from doorlatch_bridge.upstream.remote.resuming import ResumableStream
from doorlatch_bridge.upstream.remote.routing_headers import SESSION_HEADER, VERSION_HEADER
from doorlatch_core.tool import Json, as_object

MAX_FAILED_RESUMPTIONS = 4
DRAIN_TIMEOUT_SECONDS = 1
GET_STREAM_TIMEOUT_SECONDS = 0.25
UNKNOWN_SESSION = re.compile(rb"no valid session id|invalid or missing session id|session not found", re.IGNORECASE)


class SessionRenewedError(NoResponseError):
    """The server did not accept the call, which was evaluated against the tools of an expired session."""


class _SessionExpiredError(NoResponseError):
    """The server did not take the message, so it can be sent again."""


class _StreamRefusedError(NoResponseError):
    """The server rejected the GET with a status that a retry would not change."""


class StreamableHttpClient:
    """A Streamable HTTP client that resumes dropped streams and renews expired legacy sessions."""

    def __init__(self, endpoint: RemoteEndpoint) -> None:
        self._endpoint = endpoint
        self._argument_headers = routing_headers.ArgumentHeaders()
        self._handshake = LegacySessionState()
        self._session_headers: dict[str, str] = {}  # its headers
        self._renewal_task: asyncio.Task[str | None] | None = None
        self._listen_task: asyncio.Task[None] | None = None
        self.renewal_count = 0
        self.is_confirmed = False  # the server has returned a result over this transport

    async def post(self, message: Message, renewal_count: int, before_send: BeforeSend) -> None:
        """`renewal_count` is the value of `self.renewal_count` when `message` was evaluated."""

        async def post_unless_outdated() -> None:
            if message.method == "tools/call" and renewal_count != self.renewal_count:
                raise SessionRenewedError("The server keeps ending its sessions. Try again later.", was_delivered=False)
            await self._post_with_resumption(message, before_send=before_send)

        if message.method is not None:  # a response does not wait, since the renewal may be waiting for it
            await self._wait_for_renewal()
        session = self._session_headers
        try:
            await post_unless_outdated()
        except _SessionExpiredError:
            if is_request(message):
                await self._replace_session(session)
                await post_unless_outdated()

    async def close(self) -> None:
        if tasks := [task for task in (self._listen_task, self._renewal_task) if task and task.cancel()]:
            await asyncio.wait(tasks)
        if SESSION_HEADER in self._session_headers:
            with suppress(NoResponseError, TimeoutError):
                async with (
                    asyncio.timeout(DRAIN_TIMEOUT_SECONDS),
                    self._endpoint.open_response("DELETE", self._session_headers),
                ):
                    pass

    # One message and its response.

    async def _post_with_resumption(
        self, message: Message, is_internal: bool = False, before_send: BeforeSend | None = None
    ) -> bytes | None:
        stream, session = ResumableStream(message, is_internal), self._session_headers
        await self._post_once(message, stream, before_send)
        if message.method == "initialize":
            session = self._session_headers
        elif message.method == INITIALIZED:
            await self._start_listening()
        while is_request(message) and stream.response_frame is None:
            if stream.is_acknowledged:
                await stream.wait_to_reopen()
                with suppress(NoResponseError):
                    await self._post_once(message, stream, before_send)
            elif is_modern(message) or not await self._resume_stream(stream, session):
                raise self._endpoint.build_error("The connection ended before the answer came.", was_delivered=True)
        return stream.response_frame

    async def _resume_stream(self, stream: ResumableStream, session: dict[str, str]) -> bool:
        """Return whether the response arrived or another attempt may succeed."""
        if not stream.last_event_id:
            return False
        await stream.wait_to_reopen()
        if session is not self._session_headers:  # the new one knows nothing of this stream, and may never say so
            return False
        try:
            await self._get_stream(stream)
        except _SessionExpiredError, _StreamRefusedError:
            return False
        return stream.response_frame is not None or stream.failure_count < MAX_FAILED_RESUMPTIONS

    async def _post_once(self, message: Message, stream: ResumableStream, before_send: BeforeSend | None) -> None:
        headers = {
            "Accept": f"{JSON_MEDIA_TYPE}, {SSE_MEDIA_TYPE}",
            "Content-Type": JSON_MEDIA_TYPE,
        } | self._build_headers(message)
        try:
            async with self._endpoint.open_response(
                "POST", headers, message.frame, before_send=before_send
            ) as response:
                if message.method == "initialize" and response.is_success:
                    session = response.headers.get(SESSION_HEADER)
                    self._session_headers = {SESSION_HEADER: session} if session else {}
                if is_stream(response) and is_request(message):
                    await self._read_stream(response, stream)
                    return
                body = await self._endpoint.read_body(response)
        except NoResponseError as error:
            can_resume = stream.last_event_id or stream.is_acknowledged
            if stream.response_frame or (can_resume and not isinstance(error, ResponseTooLargeError)):
                return
            raise
        if not response.is_success:
            await self._on_frame(self._extract_error_frame(response, body, message), stream)
        elif is_request(message) and not body.isspace():
            await self._on_frame(body, stream)
            if stream.response_frame is None:
                raise self._endpoint.build_not_mcp_error(was_delivered=True)

    def _build_headers(self, message: Message) -> dict[str, str]:
        if not is_modern(message):
            return {} if message.method == "initialize" else self._session_headers
        mirrored = {
            name: routing_headers.encode_header_value(value)
            for name, value in routing_headers.get_mirrored_values(message).items()
        }
        return mirrored | self._argument_headers.build_headers(message)

    def _extract_error_frame(self, response: httpx2.Response, body: bytes, message: Message) -> bytes:
        """Return the JSON-RPC error in `body` as the response to `message`. Raises NoResponseError if there is none."""
        status, status_error = response.status_code, self._endpoint.build_status_error(response)
        decoded_body = {}
        with suppress(ValueError, RecursionError):
            check_server_depth(body)
            decoded_body = as_object(frames.decode_frame(body))
        error = as_object(decoded_body.get("error"))
        has_request_id = is_request(message) and decoded_body.get("id") == message.id
        if _has_expired(response, body, has_request_id):
            raise _SessionExpiredError(str(status_error), was_delivered=False)
        is_handshake = message.method == "initialize"
        if is_request(message) and isinstance(error.get("code"), int):
            if has_request_id:
                return body
            # Any web server may refuse a POST in JSON, and then the older transport is still worth a try.
            if response.is_client_error and not (is_handshake and status in (404, 405)):
                return frames.encode_frame({"jsonrpc": "2.0", "id": message.id, "error": error})
        if is_handshake and response.is_client_error and status != 429:
            raise TransportMismatchError(str(status_error), was_delivered=False)
        raise status_error

    async def _read_stream(self, response: httpx2.Response, stream: ResumableStream) -> None:
        # The end of a stream is waited for briefly, so that its connection can be used again.
        is_handshake = stream.request and stream.request.method == "initialize"
        grace_period_seconds = 0 if stream.is_internal or is_handshake else DRAIN_TIMEOUT_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                async for event in read_events(response):
                    if event.kind == b"endpoint" and stream.request and not self.is_confirmed:
                        # Some SSE servers open their stream for a POST too.
                        error = self._endpoint.build_not_mcp_error(was_delivered=not is_handshake)
                        raise TransportMismatchError(str(error), was_delivered=False) if is_handshake else error
                    stream.record_event(event)
                    if event.is_message:
                        await self._on_frame(event.frame, stream)
                    if stream.response_frame and limit.when() is None:
                        limit.reschedule(asyncio.get_running_loop().time() + grace_period_seconds)

    async def _on_frame(self, frame: bytes, stream: ResumableStream) -> None:
        try:
            envelope = frames.parse_envelope(frame)
            if stream.request and stream.request.method != "tools/call":  # only other responses are read here
                check_server_depth(frame)
        except ValueError, RecursionError:  # the relay logs it, or fails the request that it answers
            await self._endpoint.deliver_frame(frame)
            return
        request = stream.request
        if request and envelope.method == ACKNOWLEDGED:
            if stream.is_acknowledged:
                await self._notify_possible_changes(request)
                return
            stream.is_acknowledged = request.method == LISTEN
        elif request and envelope.jsonrpc and envelope.method is None and envelope.id == request.id:
            stream.response_frame = frame
            self.is_confirmed = self.is_confirmed or envelope.result is not None
            if envelope.result is not None and request.method in REPLAYED_METHODS:
                self._record_session_state(request, frame)
            elif request.method == "tools/list" and is_modern(request):
                frame = await self._argument_headers.record_schemas(frame)
            if stream.is_internal:
                return
        await self._endpoint.deliver_frame(frame)

    async def _notify_possible_changes(self, subscription: Message) -> None:
        """The client cannot tell that its subscription was down for a while."""
        notification_filter = as_object(subscription.params.get("notifications"))
        tag = {"_meta": {SUBSCRIPTION_ID_KEY: subscription.id}}
        for method, key in LIST_CHANGE_KEYS.items():
            if notification_filter.get(key):
                await self._endpoint.deliver_frame(frames.encode_frame(frames.build_notification(method, tag)))

    def _record_session_state(self, request: Message, response_frame: bytes) -> None:
        self._handshake.record_request(
            request.method or "", request.params, frames.decode_frame(response_frame)["result"]
        )
        if request.method == "initialize":
            self._session_headers[VERSION_HEADER] = routing_headers.encode_header_value(self._handshake.version or "")

    # A legacy session.

    async def _get_stream(self, stream: ResumableStream, opened: asyncio.Event | None = None) -> None:
        """Read `stream` until it drops. Raises NoResponseError only for a failure that a retry would repeat."""
        headers = {"Accept": SSE_MEDIA_TYPE} | self._session_headers
        if stream.last_event_id:
            headers["Last-Event-ID"] = stream.last_event_id
        stream.failure_count += 1
        try:
            async with self._endpoint.open_response("GET", headers) as response:
                if opened:
                    opened.set()
                if is_stream(response):
                    await self._read_stream(response, stream)
                    stream.failure_count = 0  # a server may close a stream at any time, to have the client poll
                    return
                body = await self._endpoint.read_body(response)
        except ResponseTooLargeError:
            raise
        except NoResponseError:
            return
        reason = str(self._endpoint.build_status_error(response))
        if _has_expired(response, body):
            raise _SessionExpiredError(reason, was_delivered=False)
        if not (response.is_server_error or response.status_code in (409, 429)):
            raise _StreamRefusedError(reason, was_delivered=False)

    async def _start_listening(self) -> None:
        """Open the GET stream first, because messages that belong to no request are otherwise lost."""
        if self._listen_task:
            self._listen_task.cancel()
        opened = asyncio.Event()
        self._listen_task = create_background_task(self._listen(self._session_headers, opened))
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), GET_STREAM_TIMEOUT_SECONDS)

    async def _listen(self, session: dict[str, str], opened: asyncio.Event) -> None:
        stream, is_first_try = ResumableStream(None), True
        while True:
            try:
                await self._get_stream(stream, opened)
            except ResponseTooLargeError as error:
                self._endpoint.log_error(error, is_fatal=False)
                stream.last_event_id = ""  # or it would be sent again
            except _StreamRefusedError:
                return
            except _SessionExpiredError:
                # A server with no such stream may say 404 too. Without subscriptions, the next request is soon enough.
                if is_first_try or not self._handshake.subscriptions:
                    return
                with suppress(NoResponseError):
                    await self._replace_session(session)
            is_first_try = False
            await stream.wait_to_reopen()

    async def _replace_session(self, expired: dict[str, str]) -> None:
        """Renew the session `expired` once, however many requests find it expired."""
        if expired is self._session_headers and not self._renewal_task:
            self._renewal_task = create_background_task(self._renew_session(expired))
        await self._wait_for_renewal()

    async def _wait_for_renewal(self) -> None:
        if self._renewal_task and (error_message := await asyncio.shield(self._renewal_task)):
            raise NoResponseError(error_message, was_delivered=False)

    async def _renew_session(self, expired: dict[str, str]) -> str | None:
        """Return an error message, or None on success."""
        try:
            async with asyncio.timeout(CONTROL_TIMEOUT_SECONDS):
                await self._replay_handshake()
            # The server may have been replaced, so its tools are checked again.
            await self._endpoint.deliver_frame(frames.encode_frame(frames.build_notification(TOOLS_CHANGED)))
            self.renewal_count += 1
        except (NoResponseError, TimeoutError) as error:
            self._session_headers = expired  # so that the next request tries again
            reason = "Its session expired, and it did not start another in time. Try again later."
            return str(
                error if isinstance(error, NoResponseError) else self._endpoint.build_error(reason, was_delivered=False)
            )
        finally:
            self._renewal_task = None
        return None

    async def _replay_handshake(self) -> None:
        async def try_request(method: str, params: Json | None) -> bool:
            response_frame = await self._post_with_resumption(
                Message.from_body(frames.build_request("doorlatch-renewal", method, params)), is_internal=True
            )
            return response_frame is not None and frames.parse_envelope(response_frame).result is not None

        if not await try_request("initialize", self._handshake.initialize):
            raise self._endpoint.build_error(
                "Its session expired, and it refused another. Try again later.", was_delivered=False
            )
        await self._post_with_resumption(Message.from_body(frames.build_notification(INITIALIZED)))
        for method, params in self._handshake.list_replay_requests():
            await try_request(method, params)


def _has_expired(response: httpx2.Response, body: bytes, has_request_id: bool = False) -> bool:
    """The specification requires 404. The TypeScript SDK's example servers return 400 with a known message."""
    if SESSION_HEADER not in response.request.headers:
        return False
    if response.status_code in (400, 404) and UNKNOWN_SESSION.search(body[:1000]):
        return True
    return response.status_code == 404 and not has_request_id
