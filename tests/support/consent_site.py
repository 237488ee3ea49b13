"""A web site on loopback. It answers to every *.localhost name, which gives it third parties too."""

import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

CONTENT_TYPES = {"js": "text/javascript", "txt": "text/plain"}


@dataclass
class SitePage:
    """A response of `FixtureSite`."""

    body: str = ""
    status: int = 200
    headers: list = field(default_factory=list)


class SiteRequest(NamedTuple):
    """A request that `FixtureSite` received."""

    method: str
    path: str
    headers: dict
    body: bytes


class FixtureSite:
    """`pages` maps a path to markup, a Page, or a function from the request to either."""

    def __init__(self, address="127.0.0.1", tls=None):
        self.pages, self.requests = {}, []
        site = self

        class Handler(BaseHTTPRequestHandler):
            def send_page(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = SiteRequest(
                    self.command, self.path, {name.lower(): text for name, text in self.headers.items()}, body
                )
                site.requests.append(request)
                path = self.path.partition("?")[0]
                page = site.pages.get(path, site.pages.get("*", SitePage(status=404)))
                page = page(request) if callable(page) else page
                page = SitePage(page) if isinstance(page, str) else page
                self.send_response(page.status)
                self.send_header("Content-Type", CONTENT_TYPES.get(path.rpartition(".")[2], "text/html; charset=utf-8"))
                self.send_header("Content-Length", len(page.body.encode()))
                for header in page.headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(page.body.encode())

            do_GET = do_POST = do_PUT = send_page

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_):
                pass  # browsers hang up early

        self._server = Server((address, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = self.get_origin("shop")

    def get_origin(self, name):
        return f"http://{name}.localhost:{self.port}"

    def get_requests_for(self, path):
        return [request for request in self.requests if request.path.partition("?")[0] == path]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def build_shop(site, pages=3, snippet=None):
    """A shop whose advertising tag runs at once, or, given the banner's snippet, only with consent."""
    blocking_attributes = ' type="text/plain" data-category="marketing"' if snippet else ""
    links = "".join(f'<a href="/page{number}">Page {number}</a> ' for number in range(1, pages))
    markup = (
        f'<!doctype html><html lang="en"><head>{snippet or ""}<title>Shop</title>'
        f'<script{blocking_attributes} src="{site.get_origin("ads")}/tag.js"></script></head><body><h1>Shop</h1>{links}'
    )
    site.pages |= {f"/page{number}": markup for number in range(1, pages)}
    site.pages["/"] = markup
    site.pages["/tag.js"] = 'document.cookie = "promo_visitor=SECRET-VALUE; path=/; max-age=7776000"'


def upload_files(site, directory, path="/consent"):
    """What an owner does after publishing: copy the files to the web host."""
    site.pages |= {f"{path}/{file.name}": file.read_text(encoding="utf-8") for file in directory.iterdir()}


@pytest.fixture
def site():
    with FixtureSite() as running:
        yield running
