"""A loopback site that sends exactly the bytes it is told to, and short ways to judge cookies."""

import socketserver
import threading
from contextlib import contextmanager, suppress

import httpx
import msgspec

from doorlatch_core.cookies.collect import CookieCollector
from doorlatch_core.cookies.deletions import mark_deleted_cookies
from doorlatch_core.cookies.observation import CookieCollection
from doorlatch_core.cookies.origins import get_origin
from doorlatch_core.cookies.report import build_report
from doorlatch_core.cookies.settings import validate_policy

ORIGIN = "https://www.example.com"
SAFE = "Path=/; Secure; HttpOnly; SameSite=Lax"


class FakeSite(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls = tls
        self.port = self.server_address[1]
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.pages = {}
        self.requests = []
        self.request_received = threading.Event()
        self.release = threading.Event()

    def add_page(self, path, *cookies, status=200, headers=(), body=""):
        lines = [f"HTTP/1.1 {status} X", *(f"Set-Cookie: {cookie}" for cookie in cookies), *headers]
        lines += ["Content-Type: text/html", "Cache-Control: no-store", "Connection: close", "", body]
        return self.add_raw_response(path, "\r\n".join(lines).encode())

    def add_redirect(self, path, location, *cookies):
        return self.add_page(path, *cookies, status=302, headers=[f"Location: {location}"])

    def add_raw_response(self, path, *parts):
        """Each part is bytes to send, or `self.release` to wait for."""
        self.pages[path] = parts
        return self.origin + path


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        site = self.server
        with suppress(OSError):
            connection = site.tls.wrap_socket(self.request, server_side=True) if site.tls else self.request
            with connection, connection.makefile("rb") as reader:
                lines = []
                while line := reader.readline().strip():
                    lines.append(line.decode("latin-1"))
                if lines:
                    site.requests.append(lines)
                    site.request_received.set()
                    for part in site.pages.get(lines[0].split()[1], [b"HTTP/1.1 404 X\r\nContent-Length: 0\r\n\r\n"]):
                        connection.sendall(part) if isinstance(part, bytes) else part.wait()


@contextmanager
def run_site(tls=None):
    with FakeSite(tls) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.release.set()
            site.shutdown()


def collect_cookies(*cookies, url=ORIGIN, headers=(), **policy):
    collector = CookieCollector(validate_policy(policy))
    collector.add_response(httpx.URL(url), [*((b"Set-Cookie", cookie.encode()) for cookie in cookies), *headers])
    observations = collector.finish()
    mark_deleted_cookies(observations)
    return CookieCollection(observations, "http", get_origin(httpx.URL(url)))


def audit_headers(*cookies, url=ORIGIN, headers=(), baseline=None, **policy):
    """The report on a response that sets `cookies`. Unless told otherwise, the policy names `sid`."""
    policy.setdefault("authCookies", ["sid"])
    return build_report(
        collect_cookies(*cookies, url=url, headers=headers, **policy), validate_policy(policy), baseline
    )


def build_document(*cookies, **options):
    return msgspec.json.decode(msgspec.json.encode(audit_headers(*cookies, **options)))


def list_rule_ids(report, status="confirmed"):
    return {finding.rule_id for finding in report.findings if finding.status == status}
