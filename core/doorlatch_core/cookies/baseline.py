"""Finds protections that a sign-in cookie has lost since an earlier report."""

from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from doorlatch_core.cookies.observation import CookieCollection, CookieObservation
from doorlatch_core.cookies.settings import CookiePolicy

# Each says whether a cookie has the protection: True, False, or None when that is unknown.
_PROTECTIONS: dict[str, Callable[[CookieObservation, CookiePolicy], bool | None]] = {
    "secure": lambda cookie, _: cookie.secure,
    "httpOnly": lambda cookie, _: cookie.http_only,
    "sameSite": lambda cookie, _: {"lax": True, "strict": True, "none": False}.get(cookie.same_site.declared),
    "hostOnly": lambda cookie, _: cookie.host_only,
    "lifetime": lambda cookie, policy: not policy.exceeds_max_lifetime(cookie.browser_lifetime),
}


class AuditBaseline(Struct):
    """An earlier report's observations, policy and status."""

    collection: CookieCollection
    policy: CookiePolicy
    status: str

    def is_comparable(self, collection: CookieCollection, policy: CookiePolicy) -> bool:
        return (
            self.status != "incomplete"
            and (self.collection.target, self.collection.mode) == (collection.target, collection.mode)
            and self.policy == policy
        )

    def compare(self, cookies: list[CookieObservation]) -> list[tuple[CookieObservation, list[str]]]:
        """Each of `cookies` that the baseline also has, with the protections that it has lost."""
        baseline_cookies = defaultdict(list)
        for old in self.collection.observations:
            if not old.deleted and old.confidence == "observed":
                baseline_cookies[old.origin, old.name, old.path, old.source].append(old)
        compared = []
        for cookie in cookies:
            same_name_cookies = baseline_cookies[cookie.origin, cookie.name, cookie.path, cookie.source]
            # A cookie that gains Domain=parent changes its domain, and is still the same cookie.
            if before := [old for old in same_name_cookies if old.domain == cookie.domain] or same_name_cookies:
                lost = [
                    name
                    for name, has_protection in _PROTECTIONS.items()
                    if has_protection(cookie, self.policy) is False
                    and all(has_protection(old, self.policy) for old in before)
                ]
                compared.append((cookie, lost))
        return compared
