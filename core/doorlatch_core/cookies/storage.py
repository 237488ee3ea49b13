"""Whether a browser keeps a cookie, and under which domain and path (RFC 6265bis, section 5.7)."""

from enum import StrEnum
from functools import cache, lru_cache

from msgspec import Struct
from publicsuffixlist import PublicSuffixList

from doorlatch_core.cookies.header import SetCookie
from doorlatch_core.net.addresses import is_loopback_host, parse_ip_literal

MAX_COOKIE_BYTES = 4096
MAX_LIFETIME_DAYS = 400
DAY_SECONDS = 86_400
MAX_LIFETIME_SECONDS = MAX_LIFETIME_DAYS * DAY_SECONDS


class CookieRejection(StrEnum):
    """A reason for which a browser rejects a cookie."""

    CONTROL_CHARACTERS = "control-characters"
    EMPTY = "empty"
    AMBIGUOUS_NAME = "ambiguous-name"
    TOO_LARGE = "too-large"
    PUBLIC_SUFFIX = "public-suffix"
    FOREIGN_DOMAIN = "foreign-domain"
    INSECURE_CONNECTION = "insecure-connection"
    NONE_WITHOUT_SECURE = "none-without-secure"
    PARTITIONED_WITHOUT_SECURE = "partitioned-without-secure"
    PREFIX = "prefix"
    HTTP_PREFIX = "http-prefix"


class CookieStorageResult(Struct, frozen=True, gc=False):
    """The domain and path under which a browser stores a cookie, if `rejections` is empty."""

    domain: str
    host_only: bool
    path: str
    rejections: list[CookieRejection]


def is_secure_origin(scheme: str, host: str) -> bool:
    return scheme == "https" or is_loopback_host(host)


def evaluate_storage(cookie: SetCookie, *, host: str, request_path: str, secure_origin: bool) -> CookieStorageResult:
    """`host` is in lower case and ASCII; `secure_origin` comes from `is_secure_origin`."""
    host_only = cookie.domain is None or (cookie.domain == host and not _can_share_with_subdomains(host))
    rejections = _find_intrinsic_rejections(cookie)
    if cookie.secure and not secure_origin:
        rejections.append(CookieRejection.INSECURE_CONNECTION)
    if cookie.domain is not None and cookie.domain != host:
        if not host.endswith(f".{cookie.domain}") or parse_ip_literal(host):
            rejections.append(CookieRejection.FOREIGN_DOMAIN)
        elif not _is_within_one_site(cookie.domain, host):
            rejections.append(CookieRejection.PUBLIC_SUFFIX)
    if not cookie.name:
        # A nameless cookie is sent as its value alone, which could pass for a prefixed name.
        rejections += find_prefix_rejections(cookie.value, secure=False, http_only=False, host_wide=False)
    elif cookie.name.startswith("__"):
        rejections += find_prefix_rejections(
            cookie.name,
            secure=cookie.secure and secure_origin,
            http_only=cookie.http_only,
            host_wide=cookie.path == "/" and (cookie.domain is None or (host_only and bool(parse_ip_literal(host)))),
        )
    path = cookie.path or request_path.rpartition("/")[0] or "/"
    return CookieStorageResult(cookie.domain or host, host_only, path, rejections)


def _find_intrinsic_rejections(cookie: SetCookie) -> list[CookieRejection]:
    """Those that hold whichever site sets the cookie."""
    rejections = []
    if cookie.has_control_characters:
        rejections.append(CookieRejection.CONTROL_CHARACTERS)
    if not cookie.name and not cookie.value:
        rejections.append(CookieRejection.EMPTY)
    if not cookie.name and "=" in cookie.value:
        rejections.append(CookieRejection.AMBIGUOUS_NAME)
    if len(cookie.name) + len(cookie.value) > MAX_COOKIE_BYTES:
        rejections.append(CookieRejection.TOO_LARGE)
    if cookie.same_site == "none" and not cookie.secure:
        rejections.append(CookieRejection.NONE_WITHOUT_SECURE)
    if cookie.partitioned and not cookie.secure:
        rejections.append(CookieRejection.PARTITIONED_WITHOUT_SECURE)
    return rejections


def find_prefix_rejections(name: str, *, secure: bool, http_only: bool, host_wide: bool) -> list[CookieRejection]:
    """Return the requirements of the prefix of `name` that are not met. `host_wide` means no Domain, and Path=/."""
    name = name.lower()
    rejections = []
    if (name.startswith("__secure-") and not secure) or (name.startswith("__host-") and not (secure and host_wide)):
        rejections.append(CookieRejection.PREFIX)
    if name.startswith(("__http-", "__host-http-")) and not (secure and http_only):
        rejections.append(CookieRejection.HTTP_PREFIX)
    return rejections


def _can_share_with_subdomains(host: str) -> bool:
    return parse_ip_literal(host) is None and _get_registrable_domain(host) is not None


def _is_within_one_site(domain: str, host: str) -> bool:
    site = _get_registrable_domain(host)
    return site is not None and len(domain) >= len(site)


@lru_cache(maxsize=256)
def _get_registrable_domain(host: str) -> str | None:
    site: str | None = load_public_suffixes().privatesuffix(host)
    return site


@cache
def load_public_suffixes() -> PublicSuffixList:
    return PublicSuffixList()
