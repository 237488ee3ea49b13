"""Writes an evidence file from a Playwright browser context, after your own code has logged in.

    responses = watch(context)  # optional; before the login
    ...
    write_report(context, "evidence/login.json", "https://example.com", {"authCookies": ["sid"]}, responses)

The browser's cookie store cannot show what a site declared, nor the cookies that it dropped. `watch` adds both.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import msgspec
from playwright import async_api, sync_api

from doorlatch_core.base.files import write_atomically
from doorlatch_core.cookies.collect import CookieCollector, StoredCookie
from doorlatch_core.cookies.deletions import mark_deleted_cookies
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.observation import MAX_OBSERVATIONS, CookieCollection, CookieObservation
from doorlatch_core.cookies.origins import get_host, get_origin, is_domain_match, parse_url
from doorlatch_core.cookies.report import Report, build_report
from doorlatch_core.cookies.settings import validate_origins, validate_policy
from doorlatch_core.cookies.storage import DAY_SECONDS

_CONTEXT_CLOSED_MESSAGE = "The browser context could not be read. Write the report before closing it."
_HEADERS_TIMEOUT_SECONDS = 5
_EXPIRY_TOLERANCE_SECONDS = 60


@dataclass
class ObservedResponse:
    """The URL and the Set-Cookie and Date headers of a response that `watch` observed."""

    url: httpx.URL | None
    headers: list[tuple[bytes, bytes]] | None = field(default=None, repr=False)  # None unless they could be read
    is_pending: bool = True

    @contextmanager
    def track_read(self) -> Iterator[None]:
        with suppress(sync_api.Error):
            yield
        self.is_pending = False

    def store_headers(self, headers: Iterable[Mapping[str, Any]]) -> None:
        relevant_headers = (header for header in headers if header["name"].lower() in ("set-cookie", "date"))
        self.headers = [(header["name"].encode(), header["value"].encode()) for header in relevant_headers]


def watch(context: sync_api.BrowserContext | async_api.BrowserContext) -> list[ObservedResponse]:
    """Returns a list that fills with the context's responses. Headers are read at once, as a login window may close."""
    responses: list[ObservedResponse] = []

    def record_response(url: str) -> ObservedResponse:
        responses.append(ObservedResponse(parse_url(url)))
        return responses[-1]

    def on_response(response: sync_api.Response) -> None:
        with (observed := record_response(response.url)).track_read():
            observed.store_headers(response.headers_array())

    async def on_response_async(response: async_api.Response) -> None:
        with (observed := record_response(response.url)).track_read():
            observed.store_headers(await response.headers_array())

    if isinstance(context, sync_api.BrowserContext):
        context.on("response", on_response)
    else:
        context.on("response", on_response_async)
    return responses


def write_report(
    context: sync_api.BrowserContext,
    path: str | Path,
    origin: str,
    policy: Mapping[str, object] | None = None,
    responses: Sequence[ObservedResponse] = (),
) -> Report:
    """Only the cookies of `origin` are reported, and never their values. `policy` has the settings file's keys."""
    writer = _ReportWriter(origin, policy, responses)
    for _ in writer.iterate_polls():
        with _translate_errors():
            cookies = context.cookies()
    return writer.write(Path(path), cookies)


async def write_report_async(
    context: async_api.BrowserContext,
    path: str | Path,
    origin: str,
    policy: Mapping[str, object] | None = None,
    responses: Sequence[ObservedResponse] = (),
) -> Report:
    writer = _ReportWriter(origin, policy, responses)
    for _ in writer.iterate_polls():
        with _translate_errors():
            cookies = await context.cookies()
    return writer.write(Path(path), cookies)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except sync_api.Error:
        raise CookieAuditError("COLLECT", _CONTEXT_CLOSED_MESSAGE) from None


class _ReportWriter:
    def __init__(self, origin: str, policy: Mapping[str, object] | None, responses: Sequence[ObservedResponse]) -> None:
        (self._origin,) = validate_origins([origin], "origin")
        self._policy = validate_policy(policy or {})
        self._responses = [
            (observed.url, observed)
            for observed in responses
            if observed.url and get_origin(observed.url) == self._origin
        ]

    def iterate_polls(self) -> Iterator[None]:
        """Yield once, then again while headers are pending: Playwright delivers them only during a call."""
        deadline = time.monotonic() + _HEADERS_TIMEOUT_SECONDS
        yield
        while any(observed.is_pending for _, observed in self._responses) and time.monotonic() < deadline:
            yield

    def write(self, path: Path, cookies: object) -> Report:
        collector = CookieCollector(self._policy)
        for url, observed in self._responses:
            collector.add_response(url, observed.headers or ())
        host = get_host(httpx.URL(self._origin))
        for cookie in msgspec.convert(cookies, list[StoredCookie]):
            is_shared = cookie.domain.startswith(".") and is_domain_match(cookie.domain[1:], host)
            if is_shared or cookie.domain.strip("[]") == host:
                collector.add_stored_cookie(cookie, "browser", self._origin)
        observations = collector.finish()
        mark_deleted_cookies(observations)  # the store comes last, so a cookie that it still holds is evaluated
        merged_observations = _merge_observations(observations)
        complete = len(merged_observations) <= MAX_OBSERVATIONS and all(
            observed.headers is not None for _, observed in self._responses
        )
        report = build_report(
            CookieCollection(merged_observations[:MAX_OBSERVATIONS], "browser", self._origin, complete), self._policy
        )
        write_atomically(path, msgspec.json.encode(report))
        return report


def _merge_observations(observations: list[CookieObservation]) -> list[CookieObservation]:
    """Replace each stored cookie with the header that set it, if there is one. A repeated header counts once."""
    headers = {
        _get_deduplication_key(observation): observation
        for observation in observations
        if observation.source == "header"
    }.values()
    for header in headers:
        header.store_status = "not-observed"
    unexplained = []
    for stored in (observation for observation in observations if observation.source == "browser"):
        if cause := next((header for header in headers if _is_source_header(header, stored)), None):
            cause.store_status, cause.same_site.effective = "present", stored.same_site.effective
        else:
            unexplained.append(stored)
    return [*unexplained, *headers]


def _get_deduplication_key(header: CookieObservation) -> tuple[object, ...]:
    """The lifetime is rounded up to days, since the time left until a fixed Expires shrinks with each response."""
    days = None if header.lifetime_seconds is None else math.ceil(header.lifetime_seconds / DAY_SECONDS)
    flags = (header.secure, header.http_only, header.host_only)
    return header.key, flags, header.same_site.declared, days, *header.warnings


def _is_source_header(header: CookieObservation, stored: CookieObservation) -> bool:
    """False too when a script has since weakened the cookie, or lengthened its life."""
    return (
        header.key == stored.key
        and not header.deleted
        and (header.secure, header.http_only) == (stored.secure, stored.http_only)
        and (stored.host_only or not header.host_only)
        and header.same_site.declared in (stored.same_site.effective, "absent", "invalid")
        and (stored.lifetime_seconds or 0) <= (header.lifetime_seconds or 0) + _EXPIRY_TOLERANCE_SECONDS
    )
