"""Describes the audit to a program: its checks, results and limits."""

from typing import Any

import msgspec

from doorlatch_core import __version__
from doorlatch_core.cookies import catalog
from doorlatch_core.cookies.catalog import Status
from doorlatch_core.cookies.observation import CookieStruct
from doorlatch_core.cookies.report import Report
from doorlatch_core.cookies.results import AuditResult
from doorlatch_core.cookies.settings import SEVERITIES, CookiePolicy, Severity

# The schemas are published, and may be pinned, so they must not follow a class's name or docstring.
_SCHEMA_NAMES = {
    "AuditErrorDetail": "Problem",
    "AuditExplanation": "Explanation",
    "BaselineComparison": "Comparison",
    "CheckDescription": "Check",
    "CookieFinding": "Finding",
    "CookieIdentity": "Identity",
    "CookieObservation": "Observation",
    "CookiePolicy": "Policy",
    "FindingEvidence": "Evidence",
    "ReportEntry": "Entry",
    "ReportSummary": "Summary",
    "ResultsDescription": "Results",
}
_DESCRIBED_SCHEMAS = ("AuthEvidence", "Identity", "Triage")


class CheckDescription(CookieStruct):
    """One rule that the audit checks."""

    rule_id: str
    title: str
    severity: Severity
    confirmed_when: str
    review_when: str
    fix: str


class StatusMeaning(CookieStruct):
    """One audit status, with its label and exit code."""

    status: Status
    label: str
    exit_code: int
    meaning: str


class ResultsDescription(CookieStruct):
    """The statuses and codes that a result can contain."""

    statuses: list[StatusMeaning]
    finding_statuses: list[dict[str, str]]
    fail_on_levels: list[Severity]
    default_fail_on: str
    issue_codes: list[str]
    error_codes: list[str]


class AuditCapabilities(CookieStruct):
    """A machine-readable description of the audit."""

    schema_version: int
    summary: str
    use_when: list[str]
    do_not_use_when: list[str]
    checks: list[CheckDescription]
    results: ResultsDescription
    integrations: list[dict[str, str]]
    privacy: list[str]
    authorization: list[str]
    evidence_requirements: list[str]
    limitations: list[str]


def build_capabilities() -> dict[str, Any]:
    """Return the AuditCapabilities fields, which the command line and the server share."""
    texts = catalog.load_texts("capabilities")
    explanations = catalog.load_explanations().values()
    document = texts | {
        "schemaVersion": 1,
        "checks": [{"ruleId": rule_id, **msgspec.to_builtins(rule)} for rule_id, rule in catalog.load_rules().items()],
        "results": texts["results"]
        | {
            "statuses": msgspec.to_builtins([entry for entry in explanations if entry.kind == "status"]),
            "failOnLevels": SEVERITIES,
            "defaultFailOn": CookiePolicy().fail_on,
            "issueCodes": [entry.id for entry in explanations if entry.kind == "issue"],
            "errorCodes": [entry.id for entry in explanations if entry.kind == "error"],
        },
        "integrations": [entry | {"package": "doorlatch", "version": __version__} for entry in texts["integrations"]],
        "limitations": catalog.get_limitations("attributes-only", "guesses", "headers-only", "not-enforced"),
    }
    described: dict[str, Any] = msgspec.to_builtins(msgspec.convert(document, AuditCapabilities))
    return described


def build_command_line_capabilities() -> dict[str, Any]:
    document = build_capabilities()
    struct_types = {"report": Report, "mcpAuditResult": AuditResult, "explanation": catalog.AuditExplanation}
    document["results"]["schemas"] = {
        name: build_json_schema(struct_type) for name, struct_type in struct_types.items()
    }
    tool = {"id": "cookieguard", "name": "Doorlatch cookie audit", "version": __version__, "license": "MIT"}
    return document | {"tool": tool}


def build_json_schema(struct_type: type) -> dict[str, Any]:
    """With the object itself at the top, as MCP requires, rather than a reference to it."""
    text = msgspec.json.encode(msgspec.json.schema(struct_type)["$defs"]).decode()
    for class_name, schema_name in _SCHEMA_NAMES.items():
        text = text.replace(f'"#/$defs/{class_name}"', f'"#/$defs/{schema_name}"')
    definitions = {}
    for class_name, definition in msgspec.json.decode(text).items():
        definition["title"] = schema_name = _SCHEMA_NAMES.get(class_name, class_name)
        if schema_name not in _DESCRIBED_SCHEMAS:
            definition.pop("description", None)
        definitions[schema_name] = definition
    schema: dict[str, Any] = definitions.pop(_SCHEMA_NAMES.get(struct_type.__name__, struct_type.__name__))
    return schema | {"$defs": definitions} if definitions else schema
