"""The results that an agent receives. A report names every cookie; a result names only the configured ones."""

from typing import Literal

import msgspec

from doorlatch_core.cookies import catalog
from doorlatch_core.cookies.catalog import AuditExplanation, Status
from doorlatch_core.cookies.errors import CookieAuditError
from doorlatch_core.cookies.observation import CookieCollection, CookieKey, CookieStruct, ObservationSource, Producer
from doorlatch_core.cookies.report import CookieFinding, FindingStatus, ReportSummary, build_report
from doorlatch_core.cookies.rules import IdentityBasis
from doorlatch_core.cookies.settings import CookiePolicy, Severity

MAX_FINDINGS = 100


class AuditErrorDetail(CookieStruct):
    """An error's code and message."""

    code: str
    message: str


class ListedFinding(CookieStruct):
    """A finding that names its cookie only if the user configured that name."""

    cookie_id: str
    cookie_name: str | None
    rule_id: str
    severity: Severity
    status: FindingStatus
    title: str
    reason: str = msgspec.field(name="why")
    fix: str
    evidence_source: ObservationSource
    identity_basis: IdentityBasis


class Provenance(CookieStruct):
    """Where the observations came from."""

    source: Literal["http-scan", "evidence-file"]
    producer: Producer
    observed_by_server: bool


class AuditResult(CookieStruct):
    """The result of cookieguard_scan and cookieguard_audit."""

    schema_version: Literal[1]
    status: Status
    exit_code: Literal[0, 1, 2]
    target: str | None
    summary: ReportSummary | None
    issues: list[str]
    limitations: list[str]
    findings: list[ListedFinding]
    omitted_findings: int
    provenance: Provenance | None
    error: AuditErrorDetail | None


class ExplainResult(CookieStruct):
    """The result of cookieguard_explain."""

    schema_version: Literal[1]
    explanation: AuditExplanation | None
    known_ids: list[str]
    error: AuditErrorDetail | None


def build_audit_result(collection: CookieCollection, policy: CookiePolicy) -> AuditResult:
    report = build_report(collection, policy)
    numbers: dict[CookieKey, int] = {}
    findings = [
        ListedFinding(
            cookie_id=f"cookie-{numbers.setdefault(finding.cookie, len(numbers) + 1)}",
            cookie_name=finding.cookie.name if finding.cookie.name in policy.auth_cookies else None,
            rule_id=finding.rule_id,
            severity=finding.severity,
            status=finding.status,
            title=finding.title,
            reason=finding.why,
            fix=finding.fix,
            evidence_source=finding.evidence.source,
            identity_basis=finding.evidence.identity_basis,
        )
        for finding in _truncate_findings(report.findings)
    ]
    return AuditResult(
        schema_version=1,
        status=report.status,
        exit_code=catalog.EXIT_CODES[report.status],
        target=report.target,
        summary=report.summary,
        issues=report.issues,
        limitations=[*report.limitations, *catalog.get_limitations("names-withheld", "not-enforced")],
        findings=findings,
        omitted_findings=len(report.findings) - len(findings),
        provenance=Provenance(
            "evidence-file" if collection.supplied else "http-scan", collection.producer, not collection.supplied
        ),
        error=None,
    )


def _truncate_findings(findings: list[CookieFinding]) -> list[CookieFinding]:
    """When the list is cut, confirmed findings are kept first: they are why the audit failed."""
    confirmed = [index for index, finding in enumerate(findings) if finding.status == "confirmed"]
    for_review = [index for index, finding in enumerate(findings[:MAX_FINDINGS]) if finding.status == "review"]
    return [findings[index] for index in sorted([*confirmed, *for_review][:MAX_FINDINGS])]


def build_error_result(error: CookieAuditError) -> AuditResult:
    return AuditResult(
        schema_version=1,
        status="incomplete",
        exit_code=2,
        target=None,
        summary=None,
        issues=["scan-not-completed"],
        limitations=catalog.get_limitations("attributes-only", "not-enforced"),
        findings=[],
        omitted_findings=0,
        provenance=None,
        error=AuditErrorDetail(error.code, str(error)),
    )


def build_explain_result(identifier: str) -> ExplainResult:
    if explanation := catalog.find_explanation(identifier):
        return ExplainResult(1, explanation, list(catalog.load_explanations()), None)
    return build_explain_error_result(AuditErrorDetail("UNKNOWN_ID", "Nothing has that id. Use one of knownIds."))


def build_explain_error_result(error_detail: AuditErrorDetail) -> ExplainResult:
    return ExplainResult(1, None, list(catalog.load_explanations()), error_detail)
