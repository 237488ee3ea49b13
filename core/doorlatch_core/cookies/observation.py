"""What is known about one cookie, in CookieGuard's report format. It never holds the cookie's value."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from doorlatch_core.cookies.storage import MAX_LIFETIME_SECONDS

MAX_OBSERVATIONS = 1000

AuditMode = Literal["http", "browser", "fixture"]
ObservationSource = Literal["header", "browser", "fixture", "legacy"]
SameSiteValue = Literal["strict", "lax", "none"]
ObservedSameSite = Literal["strict", "lax", "none", "absent", "invalid", "unknown"]
StoreStatus = Literal["present", "not-observed", "unverified"]
PurposeLabel = Literal["authentication", "tracking", "preference", "other"]
GuessBasis = Literal["extension-rule-heuristic", "extension-onnx-uncalibrated"]
Producer = Literal["cookieguard-http-scan", "cookieguard-report", "cookieguard-browser-use"]


class CookieStruct(Struct, rename="camel", gc=False):
    """The base of the report's Structs.

    They hold no cycles and an audit creates thousands, so they are not tracked by the GC.
    """


class CookieKey(Struct, frozen=True, cache_hash=True, gc=False):
    """The origin, name, domain and path that identify a cookie."""

    origin: str | None
    name: str
    domain: str
    path: str


class SameSite(CookieStruct):
    """A cookie's SameSite value as declared, and as the browser applied it."""

    declared: ObservedSameSite
    effective: SameSiteValue | None = None


class HeaderFacts(CookieStruct):
    """What only a Set-Cookie header shows: prefix validity, scheme and warnings."""

    prefix_valid: bool | None = None
    scheme: Literal["http", "https"] = "http"
    warnings: Annotated[list[str], Meta(max_length=20)] = []


class Triage(Struct, frozen=True):
    """A guess at what the cookie is for."""

    mode: Literal["rule", "onnx"]
    label: PurposeLabel
    score: Annotated[float, Meta(ge=0, le=1)]
    origin: GuessBasis = "extension-rule-heuristic"


class CookieObservation(CookieStruct, kw_only=True):
    """The attributes of one cookie, without its value."""

    schema_version: Literal[1]
    name: str
    domain: str
    path: str
    secure: bool | None = None
    http_only: bool | None = None
    host_only: bool | None = None
    same_site: SameSite
    expires_at: float | None = None
    lifetime_seconds: float | None = None
    deleted: bool = False
    source: ObservationSource
    origin: str | None = None
    confidence: Literal["observed", "uncertain"]
    header: HeaderFacts | None = None
    store_status: StoreStatus = "unverified"
    triage: Triage

    @property
    def key(self) -> CookieKey:
        return CookieKey(self.origin, self.name, self.domain, self.path)

    @property
    def warnings(self) -> list[str]:
        return self.header.warnings if self.header else []

    @property
    def browser_lifetime(self) -> float | None:
        """The lifetime in seconds, capped as browsers cap it."""
        return None if self.lifetime_seconds is None else min(self.lifetime_seconds, MAX_LIFETIME_SECONDS)


class CookieCollection(Struct):
    """The observations of one audit, before evaluation."""

    observations: list[CookieObservation]
    mode: AuditMode
    target: str | None
    complete: bool = True
    producer: Producer = "cookieguard-report"
    supplied: bool = False  # read from a file, so someone else saw it
