"""The audit's settings, with the keys of CookieGuard's settings file. Unknown keys are errors."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from doorlatch_core.cookies.documents import KIB, read_json
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.origins import parse_origin
from doorlatch_core.cookies.storage import DAY_SECONDS

MAX_ORIGINS = 20
MAX_SETTINGS_BYTES = 64 * KIB

Severity = Literal["info", "low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
SAME_SITE_VALUES = ("lax", "none", "strict")

_COOKIE_NAME = re.compile(r"[^\x00-\x20\x7f;=,]{1,256}")


class CookieSettingsSection(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """The base of the audit's settings and tool arguments: immutable, in camel case, and without unknown keys."""


class AuthEvidence(CookieSettingsSection, frozen=True, order=True):
    """One exact cookie that the site's owner has shown to carry a session."""

    name: Annotated[str, Meta(min_length=1)]
    domain: Annotated[str, Meta(min_length=1)]
    path: Annotated[str, Meta(pattern="^/")]
    origin: str
    validation: Literal["server-session-validated"]


class CookiePolicy(CookieSettingsSection, frozen=True):
    """The authentication cookies, and the attributes that they must have."""

    auth_cookies: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    auth_evidence: Annotated[tuple[AuthEvidence, ...], Meta(max_length=100)] = ()
    fail_on: str = "high"
    allowed_same_site: tuple[str, ...] = ("lax", "strict")
    require_explicit_same_site: bool = False
    require_host_only: bool = False
    max_lifetime_days: int | float = 30

    @property
    def has_auth_cookies(self) -> bool:
        return bool(self.auth_cookies or self.auth_evidence)

    def exceeds_max_lifetime(self, seconds: float | None) -> bool:
        return seconds is not None and seconds > self.max_lifetime_days * DAY_SECONDS


class CookieAuditSettings(CookieSettingsSection, frozen=True):
    """The allowed origins, policy, timeout and evidence directory of the audit server."""

    allowed_origins: tuple[str, ...] = ()
    policy: CookiePolicy = CookiePolicy()
    timeout_ms: Annotated[int, Meta(ge=100, le=10_000)] = 10_000
    evidence_dir: str | None = None


def validate_options(options: object) -> CookieAuditSettings:
    """Validate and normalize the `options` table of a `builtin = "cookies"` server.

    An empty table is valid: that server starts, and each audit explains how to add an origin. Raises CookieAuditError
    (CONFIG), whose message names the invalid key.
    """
    return CookieAuditSettings() if options == {} else _validate_settings(options)


def load_settings(path: str) -> CookieAuditSettings:
    file = Path(os.path.expanduser(path))
    if not file.is_absolute():
        raise _build_config_error("Give the settings file's full path: an AI app can start this server in any folder.")
    return _validate_settings(read_json(file, "The settings file", "CONFIG", MAX_SETTINGS_BYTES))


def validate_policy(policy: Mapping[str, object]) -> CookiePolicy:
    return _normalize_policy(_convert_document(policy, CookiePolicy))


def validate_origins(origins: Sequence[str], key: str) -> tuple[str, ...]:
    if len(origins) > MAX_ORIGINS:
        raise _build_config_error(f"{key} lists more than {MAX_ORIGINS} sites. Remove some.")
    return tuple(dict.fromkeys(_validate_origin(text, f"Entry {n} of {key}") for n, text in enumerate(origins, 1)))


def _validate_settings(document: object) -> CookieAuditSettings:
    settings = _convert_document(document, CookieAuditSettings)
    if not settings.allowed_origins:
        raise _build_config_error("allowedOrigins lists no site. Add the one to audit, such as https://example.com.")
    return replace(
        settings,
        allowed_origins=validate_origins(settings.allowed_origins, "allowedOrigins"),
        policy=_normalize_policy(settings.policy),
        evidence_dir=None if settings.evidence_dir is None else _validate_directory(settings.evidence_dir),
    )


def _normalize_policy(policy: CookiePolicy) -> CookiePolicy:
    """Two policies that mean the same are equal afterwards, which a baseline comparison needs."""
    names = {name.strip() for name in policy.auth_cookies}
    if not all(map(_COOKIE_NAME.fullmatch, names)):
        raise _build_config_error(
            "Each entry of authCookies is one cookie's name, with no value, space, comma or semicolon."
        )
    fail_on = policy.fail_on.strip().lower()
    if fail_on not in SEVERITIES:
        raise _build_config_error(f"failOn must be one of {', '.join(SEVERITIES)}.")
    same_site = {value.strip().lower() for value in policy.allowed_same_site}
    if not same_site or not same_site.issubset(SAME_SITE_VALUES):
        raise _build_config_error(f"allowedSameSite must list one or more of {', '.join(SAME_SITE_VALUES)}.")
    if not 0 < policy.max_lifetime_days <= 36_500:
        raise _build_config_error("maxLifetimeDays must be above 0, and at most 36500.")
    evidence = {
        replace(
            entry,
            domain=entry.domain.strip().removeprefix(".").lower(),
            origin=_validate_origin(entry.origin, "An origin in authEvidence"),
        )
        for entry in policy.auth_evidence
    }
    return replace(
        policy,
        auth_cookies=tuple(sorted(names)),
        auth_evidence=tuple(sorted(evidence)),
        fail_on=fail_on,
        allowed_same_site=tuple(sorted(same_site)),
    )


def _validate_origin(text: str, description: str) -> str:
    # The text is not repeated in the message: it may hold a password.
    if origin := parse_origin(text):
        return origin.text
    raise _build_config_error(
        f"{description} is not a site's address. Write it like https://example.com or http://localhost:3000, "
        "with no path, wildcard or password."
    )


def _validate_directory(text: str) -> str:
    with suppress(ValueError):  # it has a character that no path can hold
        directory = os.path.expanduser(text)
        if os.path.isabs(directory) and os.path.isdir(directory):
            return os.path.realpath(directory)
    raise _build_config_error(
        "evidenceDir must be the full path of a folder that exists. Create it, or leave the setting out."
    )


def _convert_document[Shape](document: object, result_type: type[Shape]) -> Shape:
    try:
        return msgspec.convert(_coerce_json_values(document), result_type)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`")
        raise _build_config_error(f"The cookie audit's settings are wrong: {cause}. Correct that setting.") from None


def _coerce_json_values(value: object, depth: int = 2) -> object:
    """CookieGuard takes null for a setting's default, and 500.0 for 500."""
    if isinstance(value, dict) and depth:
        return {key: _coerce_json_values(item, depth - 1) for key, item in value.items() if item is not None}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _build_config_error(message: str) -> CookieAuditError:
    return CookieAuditError("CONFIG", message)
