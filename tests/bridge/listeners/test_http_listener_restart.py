"""The HTTP listener reports a failure and starts again."""

import asyncio
import errno
from types import SimpleNamespace

import httpx2
import pytest
import uvicorn

from doorlatch_bridge.context.state import BridgeContext
from doorlatch_bridge.ipc.messages import BridgeConfig, HttpListenerConfig
from doorlatch_bridge.listeners.http.listener import HttpListener
from doorlatch_bridge.system import retry
from tests.support.waiting import TIMEOUT_SECONDS


@pytest.mark.anyio
async def test_a_listener_that_fails_is_reported_and_restarted(monkeypatch):
    async def fail_once(*arguments, **options):
        monkeypatch.setattr(uvicorn.Server, "startup", startup)
        raise OSError(errno.EMFILE, "Too many open files")

    startup, states = uvicorn.Server.startup, asyncio.Queue()
    monkeypatch.setattr(uvicorn.Server, "startup", fail_once)
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0.01)
    context = BridgeContext(SimpleNamespace(send_notification=states.put_nowait))
    context.apply_config(BridgeConfig(http=HttpListenerConfig(0, "token")))
    listener = HttpListener(context)
    async with asyncio.timeout(TIMEOUT_SECONDS), httpx2.AsyncClient(trust_env=False) as client:
        _, failed, restarted = [await states.get() for _ in range(3)]
        assert "Too many open files" in failed.error_message
        assert (await client.get(f"http://127.0.0.1:{restarted.port}/mcp")).status_code == 401
        await listener.close()
