"""Typed RPC between Doorlatch's processes. Each message is one JSON line: `[call_id, name, content]`."""

import asyncio
import inspect
import itertools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base import codec
from doorlatch_core.base.errors import DoorlatchError, SettingsError

RpcHandlers = Mapping[type[Any], Callable[[Any], Any]]
REPLY, FAILURE = "=", "!"


def get_message_name(message_type: type) -> str:
    """Return the serialized name: `WIRE_NAME` if the class was renamed after a release, or else the class's name."""
    return getattr(message_type, "WIRE_NAME", message_type.__name__)


def encode_message(call_id: int | None, name: str, content: object) -> bytes:
    return codec.encode([call_id, name, content]) + b"\n"


def decode_reply[T](name: str, content: Any, result_type: type[T]) -> T:
    if name == FAILURE:
        message, exit_code = content
        raise (SettingsError if exit_code == SettingsError.exit_code else DoorlatchError)(message)
    return msgspec.convert(content, result_type)


async def run_handler(handler: Callable[[Any], Any], message: object) -> Any:
    result = handler(message)
    return await result if inspect.isawaitable(result) else result


class RpcEndpoint:
    """Sends Structs and dispatches received ones to a handler by class. Only a call's handler may be a coroutine."""

    def __init__(self, send: Callable[[bytes], None], handlers: RpcHandlers) -> None:
        self._send = send
        self._handlers = {
            get_message_name(message_type): (message_type, handler) for message_type, handler in handlers.items()
        }
        self._call_ids = itertools.count()
        self._replies: dict[int, asyncio.Future[tuple[str, Any]]] = {}
        self._close_reason: str | None = None

    def send_notification(self, message: object) -> None:
        if self._close_reason is None:
            self._send(encode_message(None, get_message_name(type(message)), message))

    async def call[T](self, message: object, result_type: type[T]) -> T:
        if self._close_reason is not None:
            raise DoorlatchError(self._close_reason)
        call_id = next(self._call_ids)
        self._replies[call_id] = reply = asyncio.get_running_loop().create_future()
        self._send(encode_message(call_id, get_message_name(type(message)), message))
        try:
            name, content = await reply
            return decode_reply(name, content, result_type)
        finally:
            del self._replies[call_id]

    def receive(self, line: bytes) -> None:
        call_id, name, content = codec.load_json(line)
        if name in (REPLY, FAILURE):
            if (reply := self._replies.get(call_id)) and not reply.done():
                reply.set_result((name, content))
        elif call_id is not None:
            create_background_task(self._handle_call(call_id, name, content))
        else:
            message_type, handler = self._handlers[name]
            handler(msgspec.convert(content, message_type))

    def close(self, reason: str) -> None:
        self._close_reason = reason
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result((FAILURE, (reason, 1)))

    async def _handle_call(self, call_id: int, name: str, content: Any) -> None:
        try:
            if name not in self._handlers:
                raise DoorlatchError("The running Doorlatch does not know this request. Quit it and start it again.")
            message_type, handler = self._handlers[name]
            reply = encode_message(call_id, REPLY, await run_handler(handler, msgspec.convert(content, message_type)))
        except DoorlatchError as error:
            reply = encode_message(call_id, FAILURE, (str(error), error.exit_code))
        except Exception as error:
            logging.getLogger(__name__).exception("%s failed", name)
            reply = encode_message(
                call_id, FAILURE, (f"Doorlatch met a fault of its own ({type(error).__name__}). Try again.", 1)
            )
        if self._close_reason is None:
            self._send(reply)
