"""`doorlatch consent serve` as a process, and clients that submit consent records to it."""

import asyncio
import json
import secrets
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.consent_workspace import DOORLATCH

ORIGIN = "http://shop.localhost"


class ConsentServerProcess(NamedTuple):
    """A running consent server and its base URL."""

    process: subprocess.Popen
    url: str


@contextmanager
def run_consent_server(*arguments):
    with subprocess.Popen(
        [*DOORLATCH, "consent", "serve", "--port", "0", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield ConsentServerProcess(process, process.stdout.readline().split()[-1])
        finally:
            process.terminate()


@asynccontextmanager
async def open_remote_client(url, token, **options):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client,
    ):
        yield client


def build_submission(*granted, version=1, **changes):
    choices = {name: name in granted for name in ("preferences", "analytics", "marketing")}
    return {"id": secrets.token_hex(16), "version": version, "choices": choices} | changes


async def flood_with_records(url, site_id, acknowledged, should_stop, visitor_count=64):
    """Adds the id of each acknowledged record to `acknowledged`. Raw HTTP leaves the processor to the server."""
    url_parts = urlsplit(url)

    async def visit():
        with suppress(OSError, EOFError):
            reader, writer = await asyncio.open_connection(url_parts.hostname, url_parts.port)
            try:
                while not should_stop():
                    record = build_submission("analytics")
                    body = json.dumps(record)
                    head = f"POST /records/{site_id} HTTP/1.1\r\nHost: x\r\nOrigin: {ORIGIN}"
                    writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
                    response = await reader.readuntil(b"\r\n\r\n")
                    assert response.startswith(b"HTTP/1.1 204"), response
                    acknowledged.append(record["id"])
            finally:
                writer.close()

    await asyncio.gather(*(visit() for _ in range(visitor_count)))
