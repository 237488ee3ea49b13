"""The HTTP+SSE transport of 2024: one GET stream carries every response, and names the URL to POST messages to."""

import asyncio
from collections.abc import Callable

import httpx2

from doorlatch_bridge.protocol.frames import Message
from doorlatch_bridge.system.tasks import create_background_task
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
from doorlatch_core.net.urls import is_same_origin


def _build_mismatch(cause: NoResponseError) -> TransportMismatchError:
    return TransportMismatchError(str(cause), was_delivered=False)


class LegacySseClient:
    """One HTTP+SSE connection."""

    def __init__(self, endpoint: RemoteEndpoint, on_end: Callable[[str], None]) -> None:
        self._endpoint = endpoint
        self._on_end = on_end
        self._post_url: asyncio.Future[httpx2.URL | NoResponseError] = asyncio.get_running_loop().create_future()
        self._read_task = create_background_task(self._read_stream())

    @property
    def is_open(self) -> bool:
        return self._post_url.done() and not self.has_failed

    @property
    def has_failed(self) -> bool:
        return self._post_url.done() and isinstance(self._post_url.result(), NoResponseError)

    async def wait_until_resolved(self, timeout_seconds: float) -> bool:
        """Return whether the stream has opened or failed within `timeout_seconds`."""
        if not self._post_url.done():
            await asyncio.wait([self._post_url], timeout=timeout_seconds)
        return self._post_url.done()

    async def wait_for_post_url(self) -> httpx2.URL:
        if not await self.wait_until_resolved(CONTROL_TIMEOUT_SECONDS):
            self.abort()
        if isinstance(post_url := self._post_url.result(), NoResponseError):
            raise post_url
        return post_url

    async def post(self, message: Message, before_send: BeforeSend) -> None:
        post_url = await self.wait_for_post_url()
        async with self._endpoint.open_response(
            "POST", {"Content-Type": JSON_MEDIA_TYPE}, message.frame, post_url, before_send
        ) as response:
            await self._endpoint.read_body(response)
            if response.status_code == 404:  # the session is gone, though its stream is not
                asyncio.get_running_loop().call_soon(self._on_end, "its session expired")
            if not response.is_success:
                raise self._endpoint.build_status_error(response)

    def abort(self) -> None:
        self._read_task.cancel()
        if not self._post_url.done():
            self._post_url.set_result(_build_mismatch(self._endpoint.build_not_mcp_error(was_delivered=False)))

    async def close(self) -> None:
        self.abort()
        await asyncio.wait([self._read_task])

    async def _read_stream(self) -> None:
        failure: NoResponseError = _build_mismatch(self._endpoint.build_not_mcp_error(was_delivered=False))
        try:
            async with self._endpoint.open_response("GET", {"Accept": SSE_MEDIA_TYPE}) as response:
                if not response.is_success:
                    raise _build_mismatch(self._endpoint.build_status_error(response))
                if is_stream(response):
                    await self._dispatch_events(response)
        except NoResponseError as error:
            failure = error
        if not self._post_url.done():
            self._post_url.set_result(type(failure)(str(failure), was_delivered=False))
        elif isinstance(failure, ResponseTooLargeError):
            self._on_end("it sent a message larger than 64 MiB")
        else:
            self._on_end("its connection ended")

    async def _dispatch_events(self, response: httpx2.Response) -> None:
        async for event in read_events(response):
            if event.is_message and self._post_url.done():
                await self._endpoint.deliver_frame(event.frame)
            elif event.kind == b"endpoint" and not self._post_url.done():
                post_url = response.url.join(event.frame.decode(errors="replace").strip())
                if not is_same_origin(self._endpoint.url, post_url):
                    raise self._endpoint.build_error(
                        "It asked for messages at another site, which is not allowed.", False
                    )
                self._post_url.set_result(post_url)
