"""Request correlation: allocates request ids and matches each response to the future that awaits it."""

import asyncio
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from doorlatch_bridge.protocol import frames
from doorlatch_bridge.protocol.request_ids import RequestId
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.tool import Json, as_object

Precondition = Callable[[], object]  # raises DoorlatchError to stop a request


class ServerError(DoorlatchError):
    """The server's error response to an internal request."""

    def __init__(self, message: str, error: Json) -> None:
        super().__init__(message)
        self.error = error


class PendingRequest[ResponseT, ContextT](NamedTuple):
    """The future for a request's response, and the sender's data about the request."""

    response: asyncio.Future[ResponseT]
    context: ContextT


class PendingRequests[ResponseT, ContextT]:
    """The requests that await a response, by id. Ids are integers from 1, or strings if there is an `id_prefix`."""

    def __init__(self, id_prefix: str | None = None) -> None:
        self._id_prefix = id_prefix
        self._counter = itertools.count(1)
        self.by_id: dict[object, PendingRequest[ResponseT, ContextT]] = {}

    def add(self, context: ContextT) -> tuple[RequestId, asyncio.Future[ResponseT]]:
        """Register a request. Return its id and the future for its response. The caller must `remove` it."""
        number = next(self._counter)
        request_id = number if self._id_prefix is None else f"{self._id_prefix}-{number}"
        response: asyncio.Future[ResponseT] = asyncio.get_running_loop().create_future()
        self.by_id[request_id] = PendingRequest(response, context)
        return request_id, response

    def remove(self, request_id: object) -> bool:
        """Return whether `request_id` was pending."""
        return self.by_id.pop(request_id, None) is not None

    @contextmanager
    def track(self, context: ContextT) -> Iterator[tuple[RequestId, asyncio.Future[ResponseT]]]:
        """Register a request, as `add` does, for the duration of the block."""
        request_id, response = self.add(context)
        try:
            yield request_id, response
        finally:
            self.remove(request_id)

    def get(self, request_id: object) -> PendingRequest[ResponseT, ContextT] | None:
        """`request_id` may be any JSON value from a peer."""
        return None if isinstance(request_id, dict | list) else self.by_id.get(request_id)

    def resolve(self, request_id: object, response: ResponseT) -> None:
        """Complete the future of `request_id`, unless the id is unknown or its future is done."""
        if (request := self.get(request_id)) and not request.response.done():
            request.response.set_result(response)

    def fail(self, request_id: object, error: Exception) -> None:
        """Like `resolve`, but the future raises `error`."""
        if (request := self.get(request_id)) and not request.response.done():
            request.response.set_exception(error)


class InternalRequests:
    """Doorlatch's internal requests to one server, which the client does not see."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._prefix = f"doorlatch-{os.urandom(6).hex()}"  # random, so that no client uses the same id
        self._requests = PendingRequests[Json, Precondition | None](self._prefix)
        self.pending = self._requests.by_id

    async def send_request(
        self,
        send: Callable[[bytes], None],
        method: str,
        params: Json,
        timeout_seconds: float,
        precondition: Precondition | None,
    ) -> Json:
        if precondition:
            precondition()
        try:
            with self._requests.track(precondition) as (request_id, response):
                send(frames.encode_frame(frames.build_request(request_id, method, params)))
                async with asyncio.timeout(timeout_seconds):
                    body = await response
        except TimeoutError:
            raise DoorlatchError(f"The server {self._server} did not answer in time. Try again.") from None
        if "result" not in body:
            error = as_object(body.get("error"))
            raise ServerError(f"The server {self._server} answered: {str(error.get('message'))[:300]}", error)
        return as_object(body["result"])

    def is_internal_id(self, request_id: object) -> bool:
        return isinstance(request_id, str) and request_id.startswith(self._prefix)

    def is_sendable(self, request_id: object) -> bool:
        """False if the request has timed out, been cancelled or failed, or if its precondition now fails it."""
        if (request := self._requests.get(request_id)) is None or request.response.done():
            return False
        try:
            if precondition := request.context:
                precondition()
        except DoorlatchError as error:
            self._requests.fail(request_id, error)
            return False
        return True

    def on_response(self, request_id: object, frame: bytes) -> None:
        self._requests.resolve(request_id, frames.decode_frame(frame))

    def fail(self, request_id: object, reason: str) -> None:
        self._requests.fail(request_id, DoorlatchError(reason))

    def fail_all(self, reason: str) -> None:
        for request_id in self.pending:
            self.fail(request_id, reason)
