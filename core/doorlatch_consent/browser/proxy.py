"""A SOCKS5 proxy that carries all of the browser's traffic, so redirects, frames and workers pass one address check."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from doorlatch_consent import network
from doorlatch_core.net.addresses import AddressRefusedError

_CONNECT_BY_NAME = b"\x05\x01\x00\x03"  # the only request that Chromium makes, even for an IP address
_CONNECTED, _REFUSED = (b"\x05" + code + b"\x00\x01" + bytes(6) for code in (b"\x00", b"\x02"))

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@asynccontextmanager
async def run_filtering_proxy(
    is_exempt: network.AddressExemption | None, on_refused: Callable[[str], None] | None = None
) -> AsyncIterator[str]:
    """Yield the proxy's URL. If `is_exempt` is None, every connection is refused."""
    relays: set[asyncio.Task[None]] = set()

    async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host = ""
        try:
            host, port = await _read_request(reader, writer)
            remote_streams = await _connect_to_host(host, port, is_exempt) if is_exempt else None
            writer.write(_CONNECTED if remote_streams else _REFUSED)
            if remote_streams:
                await asyncio.gather(_copy_stream(reader, remote_streams[1]), _copy_stream(remote_streams[0], writer))
        except AddressRefusedError:
            writer.write(_REFUSED)
            if on_refused:
                on_refused(host)
        except OSError, EOFError, ValueError, network.UnreachableError:
            pass  # the browser reports its own failed request
        finally:
            writer.close()

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(serve_connection(reader, writer))
        relays.add(relay)
        relay.add_done_callback(relays.discard)

    server = await asyncio.start_server(on_connection, "127.0.0.1", 0)
    try:
        yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)


async def _read_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\x05\x00")
    request = await reader.readexactly(5)
    if not request.startswith(_CONNECT_BY_NAME):
        raise ValueError("not a request to connect")
    host = (await reader.readexactly(request[4])).decode("ascii")
    return host, int.from_bytes(await reader.readexactly(2))


async def _connect_to_host(host: str, port: int, is_exempt: network.AddressExemption) -> Streams | None:
    for address in await network.resolve_host(host, is_exempt):
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(str(address), port), 10)
    return None


async def _copy_stream(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(65536):
            sink.write(chunk)
            await sink.drain()
    except OSError:
        pass
    finally:
        sink.close()
