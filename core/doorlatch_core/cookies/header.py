"""Reads one Set-Cookie header as RFC 6265bis (section 5.6) does, keeping note of what a browser would ignore.

The standard library's parsers lose cookies that have newer attributes, and hide invalid or repeated ones.
Where Chromium differs from the draft, this follows Chromium. `storage.py` says whether the cookie is then kept.
"""

import re
from typing import Literal

from msgspec import Struct

from doorlatch_core.cookies.dates import parse_cookie_date

MAX_ATTRIBUTE_BYTES = 1024

DeclaredSameSite = Literal["strict", "lax", "none", "absent", "invalid"]

_SPACE = " \t"
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_AGE = re.compile(r"[-+]?[0-9]+")  # Chromium takes the plus sign too
_MAX_AGE_LIMIT = 10**12
_SAME_SITE: dict[str, DeclaredSameSite] = {"strict": "strict", "lax": "lax", "none": "none"}
_WITH_VALUES = frozenset({"domain", "path", "expires", "max-age", "samesite"})


class SetCookie(Struct, gc=False):
    """The name, value and attributes of one Set-Cookie header."""

    name: str
    value: str
    domain: str | None = None  # in lower case, without a leading dot
    path: str | None = None  # None when the default path applies
    expires: int | None = None
    max_age: int | None = None
    same_site: DeclaredSameSite = "absent"
    secure: bool = False
    http_only: bool = False
    partitioned: bool = False
    has_control_characters: bool = False
    # Names of attributes, in lower case.
    invalid: frozenset[str] = frozenset()
    oversized: frozenset[str] = frozenset()
    conflicting: frozenset[str] = frozenset()  # repeated with another value; the last one counts

    def __repr__(self) -> str:
        """Without the value, which must reach no log or traceback."""
        return f"SetCookie({self.name!r})"

    def get_expiry_time(self, now: float) -> float | None:
        """The declared end of life, or None for a cookie that lasts until the browser closes."""
        return self.expires if self.max_age is None else now + self.max_age


def parse_set_cookie(header: bytes | str) -> SetCookie:
    """Never fails. Bytes are read as Latin-1, so that a length in characters is a length in bytes."""
    text = header.decode("latin-1") if isinstance(header, bytes) else header
    pair, *attributes = text.split(";")
    name, value = pair.split("=", 1) if "=" in pair else ("", pair)
    cookie = SetCookie(name.strip(_SPACE), value.strip(_SPACE))
    cookie.has_control_characters = not text.isprintable() and _has_control_characters(text)
    first_settings: dict[str, str] = {}
    for attribute in attributes:
        key, _, setting = attribute.partition("=")
        key, setting = key.strip(_SPACE).lower(), setting.strip(_SPACE)
        if len(setting) > MAX_ATTRIBUTE_BYTES:
            cookie.oversized |= {key}
            continue
        if key in _WITH_VALUES and first_settings.setdefault(key, setting).lower() != setting.lower():
            cookie.conflicting |= {key}
        if not _apply_attribute(cookie, key, setting):
            cookie.invalid |= {key}
    return cookie


def _has_control_characters(text: str) -> bool:
    """A tab counts, unless it only pads a name or a value."""
    return any(_CONTROL.search(side.strip(_SPACE)) for part in text.split(";") for side in part.split("=", 1))


def _apply_attribute(cookie: SetCookie, key: str, setting: str) -> bool:
    """Returns whether the attribute's value is valid. Unknown attributes are ignored."""
    match key:
        case "secure":
            cookie.secure = True
        case "httponly":
            cookie.http_only = True
        case "partitioned":
            cookie.partitioned = True
        case "domain":
            cookie.domain = setting.removeprefix(".").lower() or setting or None
            return cookie.domain is not None
        case "path":
            cookie.path = setting if setting.startswith("/") else None
            return cookie.path is not None
        case "samesite":
            cookie.same_site = _SAME_SITE.get(setting.lower(), "invalid")
            return cookie.same_site != "invalid"
        case "expires":
            cookie.expires = parse_cookie_date(setting)
            return cookie.expires is not None
        case "max-age":
            cookie.max_age = max(0, min(int(setting), _MAX_AGE_LIMIT)) if _MAX_AGE.fullmatch(setting) else None
            return cookie.max_age is not None
    return True
