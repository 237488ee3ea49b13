"""The workspace's enumerations, scopes and constrained string types."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

OptionalCategory = Literal["preferences", "analytics", "marketing"]
Category = Literal["necessary", "preferences", "analytics", "marketing"]
TrackerKind = Literal["cookie", "local_storage", "session_storage", "indexed_db", "host"]
ConsentState = Literal["untouched", "rejected", "accepted", "gpc"]
Regime = Literal["eu", "uk", "california"]
Environment = Literal["preview", "production"]
Severity = Literal["error", "warning"]
Cadence = Literal["hourly", "daily", "weekly", "monthly"]

OPTIONAL_CATEGORIES: tuple[OptionalCategory, ...] = get_args(OptionalCategory)
CATEGORIES: tuple[Category, ...] = get_args(Category)
STATES: tuple[ConsentState, ...] = get_args(ConsentState)
REGIMES: tuple[Regime, ...] = get_args(Regime)
ENVIRONMENTS: tuple[Environment, ...] = get_args(Environment)

MINUTE, HOUR, DAY = 60, 3600, 86400
CADENCE_SECONDS: dict[Cadence, int] = {"hourly": HOUR, "daily": DAY, "weekly": 7 * DAY, "monthly": 30 * DAY}

KIND_NAMES = {
    "cookie": "cookie",
    "local_storage": "local storage item",
    "session_storage": "session storage item",
    "indexed_db": "browser database",
    "host": "outside host",
}

SCOPES = {
    "sites:read": "See sites, their domains and where their alerts go",
    "sites:write": "Add and change sites, webhooks and alert channels",
    "scans:read": "See scans and alerts",
    "scans:run": "Run and schedule scans, and close alerts",
    "banner:read": "See the banner, its versions and its issues",
    "banner:write": "Change the draft banner, and publish it to preview",
    "banner:publish": "Publish the banner to visitors",
    "analytics:read": "See daily totals of visitors' choices",
    "logs:export": "Export consent records",
}

Name = Annotated[str, Meta(min_length=1, max_length=100, pattern=r"^[^\n]*$")]
Prose = Annotated[str, Meta(min_length=1, max_length=1000)]
HttpUrl = Annotated[str, Meta(max_length=2000, pattern=r"^https?://[^\s<>]+$")]
