"""Converts Set-Cookie headers and stored cookies to observations. Cookie values do not leave this module."""

import time
from collections.abc import Iterable
from typing import Literal

import httpx
from msgspec import Struct

from doorlatch_core.cookies.dates import parse_cookie_date
from doorlatch_core.cookies.deletions import mark_missed_deletions
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.header import SetCookie, parse_set_cookie
from doorlatch_core.cookies.observation import MAX_OBSERVATIONS, CookieObservation, HeaderFacts, SameSite, SameSiteValue
from doorlatch_core.cookies.origins import get_host, get_origin
from doorlatch_core.cookies.settings import CookiePolicy
from doorlatch_core.cookies.storage import CookieRejection, evaluate_storage, find_prefix_rejections, is_secure_origin
from doorlatch_core.cookies.triage import guess_purpose

NO_NAME = "(no name)"  # CookieGuard refuses a report with an empty name

_MIN_SECRET_LENGTH = 8
_DATE_ROUNDING_SECONDS = 5
_EFFECTIVE: dict[str, SameSiteValue] = {"strict": "strict", "lax": "lax", "none": "none", "no_restriction": "none"}
_INVALID = {
    "domain": "invalid-domain",
    "path": "invalid-path",
    "expires": "invalid-expiry",
    "max-age": "invalid-expiry",
    "samesite": "invalid-samesite",
}
_DOMAIN_REFUSALS = frozenset({CookieRejection.FOREIGN_DOMAIN, CookieRejection.PUBLIC_SUFFIX})
# Every warning that a header can carry. The browser rules' evidence uses this field, so the format is unchanged.
WARNINGS = {
    *map(str, CookieRejection),
    *_INVALID.values(),
    "ambiguous-attributes",
    "partitioned",
    "oversized-attribute",
    "deletion-missed",
}


class StoredCookie(Struct, rename="camel"):
    """A cookie as Playwright, a browser extension or Selenium lists it."""

    name: str
    value: str | None = None
    domain: str = ""
    path: str = "/"
    secure: bool | None = None
    http_only: bool | None = None
    host_only: bool | None = None
    same_site: str | None = None
    # In seconds since 1970, under the name that each of the three uses.
    expires: float | None = None
    expiration_date: float | None = None
    expiry: float | None = None


class CookieCollector:
    """Gathers the cookies of one audit, in the order in which they were set."""

    def __init__(self, policy: CookiePolicy) -> None:
        self._observations: list[CookieObservation] = []
        self._values: set[str] = set()
        self._configured = {*policy.auth_cookies, *(text for e in policy.auth_evidence for text in (e.name, e.path))}

    def add_response(self, url: httpx.URL, headers: Iterable[tuple[bytes, bytes]]) -> None:
        lowered = [(name.lower(), value) for name, value in headers]
        now = time.time()
        clock = _get_server_time(dict(lowered).get(b"date", b""), now)
        host, origin = get_host(url), get_origin(url)
        request_path = url.raw_path.partition(b"?")[0].decode("ascii")
        secure_origin = is_secure_origin(url.scheme, host)
        for cookie in (parse_set_cookie(value) for name, value in lowered if name == b"set-cookie"):
            placement = evaluate_storage(cookie, host=host, request_path=request_path, secure_origin=secure_origin)
            if not (cookie.name or cookie.value):
                continue
            expires_at = cookie.get_expiry_time(clock)
            lifetime = None if expires_at is None else max(0, round(expires_at - clock))
            name, value = _decode_as_utf8(cookie.name), _decode_as_utf8(cookie.value)
            self._values.add(value.strip('"'))
            self._observations.append(
                CookieObservation(
                    schema_version=1,
                    name=name or NO_NAME,
                    domain=_decode_as_utf8(placement.domain),
                    path=_decode_as_utf8(placement.path),
                    secure=cookie.secure,
                    http_only=cookie.http_only,
                    host_only=cookie.domain is None,
                    same_site=SameSite(cookie.same_site),
                    expires_at=None if expires_at is None else round(expires_at - clock + now),
                    lifetime_seconds=lifetime,
                    deleted=lifetime == 0,
                    source="header",
                    origin=origin,
                    confidence="observed",
                    header=build_header_facts(cookie, placement.rejections, url.scheme, secure_origin),
                    triage=guess_purpose(name, value),
                )
            )

    def add_stored_cookie(
        self, cookie: StoredCookie, source: Literal["browser", "fixture", "legacy"], origin: str | None = None
    ) -> None:
        # Playwright gives -1 for a session cookie.
        expires_at = cookie.expires or cookie.expiration_date or cookie.expiry or -1
        lifetime = max(0, round(expires_at - time.time())) if expires_at > 0 else None
        host_only = cookie.host_only
        if host_only is None and (cookie.domain.startswith(".") or source == "browser"):
            host_only = not cookie.domain.startswith(".")
        value = cookie.value or ""
        self._values.add(value.strip('"'))
        self._observations.append(
            CookieObservation(
                schema_version=1,
                name=cookie.name or NO_NAME,
                domain=cookie.domain.removeprefix(".").lower(),
                path=cookie.path,
                secure=cookie.secure,
                http_only=cookie.http_only,
                host_only=host_only,
                same_site=SameSite("unknown", _EFFECTIVE.get((cookie.same_site or "").lower())),
                expires_at=expires_at if expires_at > 0 else None,
                lifetime_seconds=lifetime,
                deleted=lifetime == 0,
                source=source,
                origin=origin,
                confidence="observed",
                store_status="present" if source == "browser" else "unverified",
                triage=guess_purpose(cookie.name, value),
            )
        )

    def finish(self) -> list[CookieObservation]:
        mark_missed_deletions(self._observations)
        self._redact_values()
        return self._observations

    def _redact_values(self) -> None:
        """A site can repeat a session id in a name or a path, which reports show."""
        displayed_texts = {
            text
            for observation in self._observations
            for text in (observation.name, observation.domain, observation.path)
        }
        joined_text, max_length = "\n".join(displayed_texts), max(map(len, displayed_texts), default=0)
        secrets = [value for value in self._values if _MIN_SECRET_LENGTH <= len(value) <= max_length]
        repeated = sorted((s for s in secrets if s in joined_text or s.lower() in joined_text), key=len, reverse=True)
        if not repeated:
            return

        def redact_text(text: str) -> str:
            if text in self._configured:
                return text
            for secret in repeated:
                text = text.replace(secret, "[redacted]").replace(secret.lower(), "[redacted]")
            return text

        for observation in self._observations:
            observation.name, observation.path = redact_text(observation.name), redact_text(observation.path)
            if not _DOMAIN_REFUSALS.isdisjoint(observation.warnings):  # any other domain is part of the site's own name
                observation.domain = redact_text(observation.domain)


def build_header_facts(
    cookie: SetCookie, refusals: Iterable[CookieRejection], scheme: str, secure_origin: bool
) -> HeaderFacts:
    warnings = set(map(str, refusals))
    for attribute in cookie.invalid:
        warnings.add(_INVALID[attribute])
    if not _DOMAIN_REFUSALS.isdisjoint(warnings):
        warnings.add("invalid-domain")
    if cookie.conflicting:
        warnings.add("ambiguous-attributes")
    if cookie.oversized:
        warnings.add("oversized-attribute")
    if cookie.partitioned:
        warnings.add("partitioned")
    prefix_valid = False if CookieRejection.PREFIX in warnings else None
    if cookie.name.lower().startswith(("__host-", "__secure-")):
        # Stricter than a browser, which forgives Domain=127.0.0.1: the same header would be dropped on a real site.
        prefix_valid = CookieRejection.PREFIX not in find_prefix_rejections(
            cookie.name,
            secure=cookie.secure and secure_origin,
            http_only=cookie.http_only,
            host_wide=cookie.domain is None and cookie.path == "/",
        )
    return HeaderFacts(prefix_valid, "https" if scheme == "https" else "http", sorted(warnings))


def check_cookie_count(count: int) -> None:
    if count > MAX_OBSERVATIONS:
        raise CookieAuditError(
            "INPUT", f"There are more than {MAX_OBSERVATIONS:,} cookies. Audit a smaller part at a time."
        )


def _get_server_time(date_header: bytes, now: float) -> float:
    """Browsers measure Expires from the response's Date header, which compensates for the server's clock skew."""
    date = parse_cookie_date(date_header.decode("latin-1"))
    return now if date is None or 0 <= now - date < _DATE_ROUNDING_SECONDS else date


def _decode_as_utf8(text: str) -> str:
    return text if text.isascii() else text.encode("latin-1").decode("utf-8", "replace")
