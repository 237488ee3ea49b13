"""The static text of every rule, issue, error and status. It never includes text from a site."""

import tomllib
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from doorlatch_core.cookies.settings import Severity
from doorlatch_resources import RESOURCES

Status = Literal["passed", "failed", "incomplete"]
EXIT_CODES: dict[Status, Literal[0, 1, 2]] = {"passed": 0, "failed": 1, "incomplete": 2}


class CookieRule(Struct, rename="camel"):
    """The severity and texts of one audit rule."""

    title: str
    severity: Severity
    meaning: str
    fix: str
    confirmed_when: str
    review_when: str
    secure_example: str


class AuditExplanation(Struct, rename="camel", omit_defaults=True):
    """The meaning and fix of a rule, issue, error code or status."""

    id: str
    kind: Literal["rule", "issue", "error", "status"]
    title: str
    meaning: str
    fix: str | None = None
    severity: Severity | None = None
    confirmed_when: str | None = None
    review_when: str | None = None
    secure_example: str | None = None
    status: Status | None = None
    label: Literal["PASS", "FAIL", "INCOMPLETE"] | None = None
    exit_code: Literal[0, 1, 2] | None = None


@cache
def load_texts(name: str) -> dict[str, Any]:
    return tomllib.loads((RESOURCES / "cookies" / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def load_rules() -> dict[str, CookieRule]:
    groups = load_texts("rules").values()
    return {
        rule_id: msgspec.convert(group["shared"] | rule, CookieRule)
        for group in groups
        for rule_id, rule in group.items()
        if rule_id != "shared"
    }


@cache
def load_explanations() -> dict[str, AuditExplanation]:
    texts = load_texts("outcomes")
    entries = [
        *({"id": key, "kind": "rule", **msgspec.to_builtins(rule)} for key, rule in load_rules().items()),
        *(
            {"id": key, "kind": kind, "status": "incomplete", **entry}
            for kind in ("issue", "error")
            for key, entry in texts[kind].items()
        ),
        *(
            {"id": key, "kind": "status", "status": key, "exitCode": code, **texts["status"][key]}
            for key, code in EXIT_CODES.items()
        ),
    ]
    return {entry["id"]: msgspec.convert(entry, AuditExplanation) for entry in entries}


def find_explanation(identifier: str) -> AuditExplanation | None:
    normalized_id = identifier.strip().lower()
    return next((entry for entry in load_explanations().values() if entry.id.lower() == normalized_id), None)


def get_limitations(*names: str) -> list[str]:
    return [load_texts("outcomes")["limitation"][name] for name in names]
