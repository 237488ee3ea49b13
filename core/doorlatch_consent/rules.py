"""Summaries of the rules that the lint and the scans apply, with where each comes from."""

import tomllib
from collections.abc import Iterable
from functools import cache
from typing import Any

from doorlatch_resources import RESOURCES

LEGAL_NOTICE = (
    "This is a summary of a rule, not a legal assessment. Check the source, and ask a lawyer where it matters."
)
_PROVENANCE_TEXTS = {
    "issuer": "Summarised from the issuer's own text.",
    "copy": "Summarised from a third party's copy of the text.",
    "summary": "Summarised from other people's quotations or summaries; the text itself was not read.",
    "ours": "Doorlatch's own rule, not law.",
}


@cache
def load_rules() -> dict[str, dict[str, Any]]:
    document = tomllib.loads((RESOURCES / "consent" / "rules.toml").read_text(encoding="utf-8"))
    return {
        rule_id: {
            "id": rule_id,
            "regime": rule_id.partition(".")[0],
            "summary": rule["summary"],
            "pinpoint": rule.get("pinpoint"),
            "url": document["sources"][rule["source"]] if "source" in rule else None,
            "quote": None,  # no wording has been checked against the primary text
            "checked": _PROVENANCE_TEXTS[rule["read"]],
            "notice": LEGAL_NOTICE,
        }
        for rule_id, rule in document["rules"].items()
    }


def filter_applicable(rule_ids: Iterable[str], regimes: Iterable[str]) -> list[str]:
    """Doorlatch's own rules hold in every regime."""
    return [rule_id for rule_id in rule_ids if load_rules()[rule_id]["regime"] in (*regimes, "doorlatch")]


def cite_rules(rule_ids: Iterable[str]) -> list[dict[str, Any]]:
    return [load_rules()[rule_id] for rule_id in dict.fromkeys(rule_ids)]


def get_category_rule_ids(category: str | None, regimes: Iterable[str]) -> list[str]:
    by_category = {
        "necessary": ["eu.storage", "eu.cookie_list", "uk.storage"],
        "preferences": ["eu.storage", "uk.exemptions"],
        "analytics": ["eu.storage", "uk.exemptions"],
        "marketing": ["eu.storage", "uk.storage", "california.signal"],
    }
    return filter_applicable(by_category.get(category or "", ["eu.storage", "uk.storage"]), regimes)
