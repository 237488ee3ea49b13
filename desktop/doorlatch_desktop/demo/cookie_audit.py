"""The demo's cookie audit: a loopback site, and the tool calls that audit it."""

import secrets
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from doorlatch_core.base.files import write_atomically
from doorlatch_core.cookies.collect import CookieCollector, StoredCookie
from doorlatch_core.cookies.observation import CookieCollection
from doorlatch_core.cookies.report import build_report, format_json
from doorlatch_core.cookies.settings import CookiePolicy

COOKIE_NAME = "session_id"
EVIDENCE_FILE = "login.json"
COOKIE_ATTRIBUTES_BY_PATH = {
    "/safe": "Path=/; Secure; HttpOnly; SameSite=Lax",
    "/careless": "Path=/; Secure; SameSite=Lax",
}


@dataclass(frozen=True)
class CookieAuditStep:
    """One cookie audit tool call, with a check of its result."""

    title: str
    tool: str
    arguments: dict[str, str]
    check: Callable[[dict[str, Any]], bool]  # takes the result's structured content


class _SiteHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(204)
        if attributes := COOKIE_ATTRIBUTES_BY_PATH.get(self.path):
            self.send_header("Set-Cookie", f"{COOKIE_NAME}={secrets.token_urlsafe()}; {attributes}")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log."""


@contextmanager
def serve_demo_site(scratch_directory: Path) -> Iterator[tuple[dict[str, Any], list[CookieAuditStep]]]:
    """Yields the `options` of a `builtin = "cookies"` server, and the steps to run against it."""
    # Not HTTPServer, which looks up this computer's name and can stall for seconds.
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _SiteHandler) as server:
        server.daemon_threads = True
        origin = f"http://127.0.0.1:{server.server_address[1]}"
        directory = scratch_directory.resolve() / "cookie-evidence"
        _write_evidence(directory / EVIDENCE_FILE, origin)
        options = {"allowedOrigins": [origin], "policy": {"authCookies": [COOKIE_NAME]}, "evidenceDir": str(directory)}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield options, _build_steps(origin)
        finally:
            server.shutdown()


def _write_evidence(path: Path, origin: str) -> None:
    """A sample of what a browser test saves after a login. This cookie lacks Secure."""
    collector = CookieCollector(CookiePolicy())
    collector.add_stored_cookie(
        StoredCookie(COOKIE_NAME, domain="127.0.0.1", secure=False, http_only=True), "fixture", origin
    )
    write_atomically(
        path,
        format_json(build_report(CookieCollection(collector.finish(), "fixture", origin), CookiePolicy())).encode(),
    )


def _build_steps(origin: str) -> list[CookieAuditStep]:
    return [
        CookieAuditStep(
            "A page with a well-protected sign-in cookie passes",
            "cookieguard_scan",
            {"url": f"{origin}/safe"},
            lambda result: result["status"] == "passed" and not result["findings"],
        ),
        CookieAuditStep(
            "A page whose sign-in cookie any script can read fails",
            "cookieguard_scan",
            {"url": f"{origin}/careless"},
            lambda result: _has_failed_on(result, "CG001"),
        ),
        CookieAuditStep(
            "A page that sets no cookie is incomplete, not a pass",
            "cookieguard_scan",
            {"url": f"{origin}/about"},
            lambda result: result["status"] == "incomplete" and "no-cookies-observed" in result["issues"],
        ),
        CookieAuditStep(
            "The failure is explained, with its fix",
            "cookieguard_explain",
            {"id": "CG001"},
            lambda result: result["error"] is None and "HttpOnly" in result["explanation"]["fix"],
        ),
        CookieAuditStep(
            "A saved report is judged again, under your policy",
            "cookieguard_audit",
            {"evidenceFile": EVIDENCE_FILE},
            lambda result: _has_failed_on(result, "CG002") and not result["provenance"]["observedByServer"],
        ),
    ]


def _has_failed_on(result: dict[str, Any], rule_id: str) -> bool:
    confirmed = [finding["ruleId"] for finding in result["findings"] if finding["status"] == "confirmed"]
    return bool(result["status"] == "failed" and confirmed == [rule_id])
