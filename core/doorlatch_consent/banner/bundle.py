"""The files that a site serves: one script with its styles and settings inside, and the declaration."""

import hashlib
import json
import re
from functools import cache

import msgspec

from doorlatch_consent.banner import declaration
from doorlatch_consent.banner.config import load_translations
from doorlatch_consent.banner.snapshot import BannerSnapshot
from doorlatch_consent.constants import Environment
from doorlatch_resources import RESOURCES

SCRIPT_NAME = "banner.js"


def render_published_files(
    snapshot: BannerSnapshot, site_id: str, environment: Environment, version: int, public_url: str | None
) -> dict[str, str]:
    return {
        "declaration.html": declaration.render_html(snapshot),
        "declaration.md": declaration.render_markdown(snapshot),
        SCRIPT_NAME: render_script(snapshot, site_id, environment, version, public_url),
    }


def render_snippet(site_id: str, environment: Environment, public_url: str | None) -> str:
    self_hosted_path = "/consent" if environment == "production" else "/consent-preview"
    base_url = f"{public_url}/banners/{site_id}/{environment}" if public_url else self_hosted_path
    return f'<script src="{base_url}/{SCRIPT_NAME}" data-doorlatch-site="{site_id}"></script>'


def render_script(
    snapshot: BannerSnapshot,
    site_id: str = "",
    environment: Environment = "production",
    version: int = 0,
    public_url: str | None = None,
) -> str:
    config = snapshot.config
    tracker_rows = [
        [
            tracker.category,
            tracker.kind,
            tracker.name,
            tracker.provider or tracker.service,
            tracker.purpose,
            tracker.duration,
        ]
        for tracker in declaration.list_trackers_with_choice_cookie(snapshot)
    ]
    services = [[item.category, item.name, item.provider, item.purpose, item.privacy_url] for item in snapshot.services]
    settings = msgspec.to_builtins(config) | {
        "texts": {language: load_translations()["en"] | config.get_texts(language) for language in config.languages},
        "site": site_id,
        "environment": environment,
        "version": version,
        "revision": _compute_revision(snapshot),
        "cookie": declaration.CHOICE_COOKIES[environment],
        "records": f"{public_url}/records/{site_id}" if public_url and environment == "production" else None,
        "services": services,
        "trackers": tracker_rows,
        "styles": _read_minified_resource("banner.css").replace("\n", ""),
    }
    # ASCII with no "<", so that it survives any host's character set, and being pasted into a page.
    data = json.dumps(settings, separators=(",", ":")).replace("<", r"\u003c")
    source = _read_minified_resource("banner.js")
    return f"/* Doorlatch consent banner, MIT licence */\n(function (config) {{\n{source}}})({data});\n"


def _compute_revision(snapshot: BannerSnapshot) -> str:
    """Hash the categories and parties that a visitor consents to.

    A new hash asks for consent again; a new colour does not change it.
    """
    parties = {(service.category, service.name) for service in snapshot.services}
    parties |= {(item.category, item.service or item.provider or item.name) for item in snapshot.trackers}
    consent_scope = [snapshot.config.categories, sorted(party for party in parties if party[0] != "necessary")]
    return hashlib.sha256(json.dumps(consent_scope).encode()).hexdigest()[:8]


@cache
def _read_minified_resource(name: str) -> str:
    """Return the resource `name` without indentation and whole-line comments."""
    text = (RESOURCES / "consent" / name).read_text(encoding="utf-8")
    return re.sub(r"(?m)^\s*(?://.*\n)?", "", text)
