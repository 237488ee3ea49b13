"""Run slack-sdk's Web API and Socket Mode clients on separate threads, so that they never block the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from slack_sdk import WebClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from doorlatch_core.base.threads import submit_to_daemon_thread
from doorlatch_core.net.http_client import create_ssl_context, find_proxy
from doorlatch_core.tool import Json
from doorlatch_daemon.services.slack.errors import SlackError
from doorlatch_daemon.services.slack.socket_mode import FailFastSocketModeClient

REQUEST_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 1.0
RECONNECT_SECONDS = (1, 2, 4, 8, 15, 30)
# The SDK's log quotes messages and URLs. Errors reach the user through SlackState instead.
_disabled_logger = logging.Logger(__name__)
_disabled_logger.disabled = True


class SlackClient:
    """An asyncio interface to Slack.

    The callbacks run on the event loop. `on_connection` receives an error message, or None once connected.
    """

    def __init__(
        self,
        api_url: str,
        bot_token: str,
        app_token: str,
        on_click: Callable[[Json], object],
        on_connection: Callable[[str | None], object],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_click = on_click
        self._on_connection = on_connection
        self._closed = threading.Event()
        ssl_context = create_ssl_context()
        self._web = WebClient(
            bot_token, api_url, REQUEST_TIMEOUT_SECONDS, ssl_context, logger=_disabled_logger, retry_handlers=[]
        )
        self._client = FailFastSocketModeClient(
            app_token, _disabled_logger, self._web, auto_reconnect_enabled=False, concurrency=2
        )
        self._client.socket_mode_request_listeners.append(self._on_request)
        threading.Thread(target=self._maintain_connection, daemon=True).start()

    async def call(self, method: str, **arguments: Any) -> Json:
        """Call the Web API `method`, and return the `channel` and `ts` of the reply. Raises SlackError."""

        def send_request() -> Json:
            try:
                reply = self._web.api_call(method, json=arguments)
                return {key: str(reply.get(key)) for key in ("channel", "ts")}
            except Exception as error:
                raise SlackError(error) from None

        return await asyncio.wrap_future(submit_to_daemon_thread(send_request))

    def close(self) -> None:
        self._closed.set()
        self._client.shut_down_socket()

    def _maintain_connection(self) -> None:
        """Reconnect with back-off, which the SDK lacks. The SDK itself pings, and reconnects when Slack asks it to."""
        attempt_count = 0
        while not self._closed.is_set():
            try:
                with self._client.connect_operation_lock:
                    if self._client.is_connected():
                        attempt_count, delay_seconds = 0, POLL_INTERVAL_SECONDS
                    else:
                        error = self._connect()
                        self._call_on_loop(self._on_connection, error and str(error))
                        attempt_count, delay_seconds = (
                            attempt_count + 1,
                            RECONNECT_SECONDS[min(attempt_count, len(RECONNECT_SECONDS) - 1)],
                        )
                        delay_seconds = max(delay_seconds, error.retry_after) if error else delay_seconds
            except Exception as failure:  # this thread is the only one that reconnects
                self._call_on_loop(self._on_connection, str(SlackError(failure)))
                delay_seconds = RECONNECT_SECONDS[-1]
            self._closed.wait(delay_seconds)
        self._client.close()

    def _connect(self) -> SlackError | None:
        client = self._client
        try:
            self._web.proxy = client.proxy = find_proxy(self._web.base_url)  # it changes as a laptop moves
            client.wss_uri = self._web.apps_connections_open(app_token=client.app_token)[
                "url"
            ]  # valid for one connection
            client.connect()
        except Exception as error:
            return SlackError(error)
        return None if client.is_connected() else SlackError(ConnectionError())

    def _on_request(self, client: BaseSocketModeClient, request: SocketModeRequest) -> None:
        """Slack requires an acknowledgement within three seconds, so it is sent without waiting for the event loop."""
        if request.type == "interactive":
            self._call_on_loop(self._on_click, request.payload)
        client.send_socket_mode_response({"envelope_id": request.envelope_id})

    def _call_on_loop(self, listener: Callable[[Any], object], argument: object) -> None:
        def invoke() -> None:
            if not self._closed.is_set():
                listener(argument)

        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(invoke)
