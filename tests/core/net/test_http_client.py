import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from doorlatch_core.net.http_client import create_client, create_sdk_client, find_proxy


class EchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers['User-Agent']}".encode())


@pytest.fixture
def proxy_url(monkeypatch):
    """A local server that is also the system's proxy. It gets an absolute URL as the path only in that role."""
    with HTTPServer(("127.0.0.1", 0), EchoHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": "direct.test"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        yield url
        server.shutdown()


@pytest.mark.parametrize("create", [create_client, create_sdk_client])
def test_only_loopback_requests_bypass_the_proxy(proxy_url, create):
    async def fetch_text(url):
        async with create(url) as client:
            return (await client.get(url)).text

    assert asyncio.run(fetch_text(f"{proxy_url}/page")).startswith("/page Doorlatch/")
    assert asyncio.run(fetch_text("http://remote.test/page")).startswith("http://remote.test/page Doorlatch/")


def test_find_proxy_skips_loopback_and_the_exceptions(proxy_url):
    assert find_proxy("https://remote.test/api") == proxy_url
    assert [find_proxy(f"https://{host}/") for host in ("direct.test", "localhost", "[::1]")] == [None] * 3
