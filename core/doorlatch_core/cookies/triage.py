"""Guesses what a cookie is for. A guess decides what is listed for review, and never confirms a finding.

The patterns are model-labelled, and the scores only rank them: they are not probabilities.
"""

import re

from doorlatch_core.cookies.observation import Triage

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SIGNED_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.")
# These are for a name in lower case.
_TRACKER = re.compile(
    r"(__(secure|host-http|host|http)-)?"
    r"(_(ga|gat|gac|gcl|pk|pin)_|_(ga|gat|gid|fbp|fbc|ttp|clck|clsk|uetsid|uetvid)$|_hj|__utm|__hs|hubspotutk$"
    r"|(ajs|amp|mp|amcvs?|_vwo|_mkto)_|optimizely)"
)
_CSRF_TOKEN = re.compile(r"csrf|xsrf|antiforgery|requestverification")
_SIGN_IN = re.compile(r"sess|auth(?!or\b)|token|login|logged|jwt|remember|identity|saml|oidc")
_SIGN_IN_WORDS = frozenset("sid ssid sso access refresh bearer".split())
_PREFERENCE_WORDS = frozenset(
    "lang language locale theme currency timezone tz pref prefs preference preferences consent cookieconsent "
    "dark font".split()
)

_TRACKING = Triage("rule", "tracking", 0.8)
_AUTHENTICATION = Triage("rule", "authentication", 0.7)
_PREFERENCE = Triage("rule", "preference", 0.6)
_OTHER = Triage("rule", "other", 0.5)


def guess_purpose(name: str, value: str) -> Triage:
    lowered = name.lower()
    if _TRACKER.match(lowered):
        return _TRACKING
    if _CSRF_TOKEN.search(lowered):  # often named "token", and meant to be read by the page
        return _OTHER
    if _SIGN_IN.search(lowered) or _SIGNED_TOKEN.match(value):
        return _AUTHENTICATION
    name_tokens = set(map(str.lower, _WORD.findall(name)))
    if name_tokens & _SIGN_IN_WORDS:
        return _AUTHENTICATION
    return _PREFERENCE if name_tokens & _PREFERENCE_WORDS else _OTHER
