"""Finds the rules that one observation violates, and whether each violation is confirmed or only for review."""

from typing import Literal

from doorlatch_core.cookies.observation import CookieObservation, CookieStruct, GuessBasis
from doorlatch_core.cookies.settings import SAME_SITE_VALUES, CookiePolicy
from doorlatch_core.cookies.storage import MAX_LIFETIME_SECONDS, CookieRejection

IdentityBasis = Literal["developer-name", "validated-auth-flow", GuessBasis]

_BROWSER_RULES: dict[str, str] = {
    CookieRejection.HTTP_PREFIX: "DL001",
    CookieRejection.NONE_WITHOUT_SECURE: "DL002",
    CookieRejection.PARTITIONED_WITHOUT_SECURE: "DL003",
    CookieRejection.INSECURE_CONNECTION: "DL004",
    CookieRejection.TOO_LARGE: "DL006",
    "oversized-attribute": "DL007",
    CookieRejection.PUBLIC_SUFFIX: "DL008",
    CookieRejection.FOREIGN_DOMAIN: "DL008",
    CookieRejection.CONTROL_CHARACTERS: "DL009",
    CookieRejection.AMBIGUOUS_NAME: "DL009",
    "ambiguous-attributes": "DL010",
}


class CookieIdentity(CookieStruct):
    """Whether a cookie signs someone in, and how that is known."""

    status: Literal["confirmed", "candidate", "unknown", "non-auth-candidate"]
    basis: IdentityBasis


def identify_cookie(cookie: CookieObservation, policy: CookiePolicy) -> CookieIdentity:
    if cookie.name in policy.auth_cookies:
        return CookieIdentity("confirmed", "developer-name")
    for entry in policy.auth_evidence:
        if entry.name == cookie.name and (entry.origin, entry.domain, entry.path) == (
            cookie.origin,
            cookie.domain,
            cookie.path,
        ):
            return CookieIdentity("confirmed", "validated-auth-flow")
    match cookie.triage.label:
        case "authentication":
            return CookieIdentity("candidate", cookie.triage.origin)
        case "other":
            return CookieIdentity("unknown", cookie.triage.origin)
    return CookieIdentity("non-auth-candidate", cookie.triage.origin)


def find_violations(cookie: CookieObservation, identity: CookieIdentity, policy: CookiePolicy) -> dict[str, bool]:
    """The id of each rule that the cookie breaks, and whether that is confirmed."""
    certain = cookie.confidence == "observed"
    configured = identity.status == "confirmed"
    # What a browser does rests on no guess, so with no cookie named, these rules hold for every cookie.
    violations = dict.fromkeys(
        _find_browser_violations(cookie), certain and (configured or not policy.has_auth_cookies)
    )
    if cookie.deleted or identity.status == "non-auth-candidate":
        return violations
    for rule, binding in find_policy_violations(cookie, policy).items():
        violations[rule] = certain and configured and binding
    if not configured:
        violations["CG008"] = False
    if _is_unclear(cookie, policy):
        violations["CG009"] = False
    return violations


def find_policy_violations(cookie: CookieObservation, policy: CookiePolicy) -> dict[str, bool]:
    """The rules for sign-in cookies that it breaks, and whether each would be confirmed for one."""
    violations = {}
    if cookie.http_only is False:
        violations["CG001"] = True
    if cookie.secure is False:
        violations["CG002"] = True
    declared, effective = cookie.same_site.declared, cookie.same_site.effective
    if declared in SAME_SITE_VALUES:
        if declared not in policy.allowed_same_site:
            violations["CG003"] = True
    elif declared != "unknown":
        if policy.require_explicit_same_site:  # browsers treat an invalid value as absent
            violations["CG003"] = True
    elif effective and effective not in policy.allowed_same_site:
        violations["CG003"] = False  # it may be the browser's default
    if cookie.host_only is False:
        violations["CG004"] = policy.require_host_only
    if policy.exceeds_max_lifetime(cookie.browser_lifetime):
        violations["CG005"] = True
    return violations


def _find_browser_violations(cookie: CookieObservation) -> list[str]:
    if cookie.header is None:
        return []
    if cookie.deleted:
        return ["DL011"] if "deletion-missed" in cookie.header.warnings else []
    rules = [_BROWSER_RULES[warning] for warning in cookie.header.warnings if warning in _BROWSER_RULES]
    if cookie.header.prefix_valid is False:
        rules.append("CG006")
    if (cookie.lifetime_seconds or 0) > MAX_LIFETIME_SECONDS:
        rules.append("DL005")
    return rules


def _is_unclear(cookie: CookieObservation, policy: CookiePolicy) -> bool:
    return (
        cookie.same_site.declared not in SAME_SITE_VALUES
        or cookie.confidence == "uncertain"
        or cookie.secure is None
        or cookie.http_only is None
        or (policy.require_host_only and cookie.host_only is None)
        or cookie.store_status == "not-observed"
        or any(warning.startswith(("invalid-", "ambiguous-")) for warning in cookie.warnings)
    )
