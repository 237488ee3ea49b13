"""Evaluates a collection under a policy. The result is a report in CookieGuard's format, which names cookies."""

import json
from collections import Counter, defaultdict
from typing import Literal

import msgspec

from doorlatch_core import __version__
from doorlatch_core.cookies import catalog
from doorlatch_core.cookies.baseline import AuditBaseline
from doorlatch_core.cookies.catalog import Status
from doorlatch_core.cookies.observation import (
    AuditMode,
    CookieCollection,
    CookieKey,
    CookieObservation,
    CookieStruct,
    ObservationSource,
    ObservedSameSite,
    SameSiteValue,
    StoreStatus,
)
from doorlatch_core.cookies.rules import (
    CookieIdentity,
    IdentityBasis,
    find_policy_violations,
    find_violations,
    identify_cookie,
)
from doorlatch_core.cookies.settings import SEVERITIES, CookiePolicy, Severity
from doorlatch_core.cookies.storage import DAY_SECONDS

FindingStatus = Literal["confirmed", "review"]

_RANK: dict[str, int] = {severity: rank for rank, severity in enumerate(SEVERITIES)}


class FindingEvidence(CookieStruct):
    """The cookie attributes on which a finding is based."""

    source: ObservationSource
    identity_basis: IdentityBasis
    secure: bool | None
    http_only: bool | None
    host_only: bool | None
    declared_same_site: ObservedSameSite
    effective_same_site: SameSiteValue | None
    remaining_lifetime_days: float | None
    store_status: StoreStatus
    header_warnings: list[str]
    changes: list[str]


class CookieFinding(CookieStruct):
    """One rule that one cookie violates, confirmed or for review."""

    rule_id: str
    severity: Severity
    status: FindingStatus
    cookie: CookieKey
    title: str
    evidence: FindingEvidence
    why: str  # an attribute of the documented Python API
    fix: str


class ReportSummary(CookieStruct):
    """The counts of cookies and findings."""

    cookies: int
    observations: int
    confirmed_auth: int
    candidate_auth: int
    unknown_identity: int
    confirmed_violations: int
    failures: int
    review_items: int


class BaselineComparison(CookieStruct):
    """The result of the comparison with a baseline."""

    status: Literal["not-requested", "not-comparable", "comparable"] = "not-requested"
    compared_cookies: int = 0


class ReportEntry(CookieStruct):
    """An observed cookie with its identity."""

    observation: CookieObservation
    identity: CookieIdentity


class Report(CookieStruct):
    """The complete result of a cookie audit."""

    schema_version: Literal[1]
    tool_version: str
    mode: AuditMode
    target: str | None
    status: Status
    classification_modes: list[str]
    policy: CookiePolicy
    summary: ReportSummary
    issues: list[str]
    limitations: list[str]
    comparison: BaselineComparison
    cookies: list[ReportEntry]
    findings: list[CookieFinding]

    @property
    def exit_code(self) -> int:
        return catalog.EXIT_CODES[self.status]


class _Evaluation(CookieStruct):
    cookie: CookieKey
    evidence: FindingEvidence
    violations: dict[str, bool]  # for each rule's id, whether it is confirmed


def build_report(collection: CookieCollection, policy: CookiePolicy, baseline: AuditBaseline | None = None) -> Report:
    observations = sorted(collection.observations, key=lambda c: (c.origin or "", c.name, c.domain, c.path, c.source))
    entries = [ReportEntry(cookie, identify_cookie(cookie, policy)) for cookie in observations]
    live = [entry for entry in entries if not entry.observation.deleted]
    comparison, regressions = _compare_with_baseline(live, collection, policy, baseline)
    findings = _build_findings([*(_evaluate_entry(entry, policy) for entry in entries), *regressions])
    confirmed = [finding for finding in findings if finding.status == "confirmed"]
    failures = sum(_is_failing_severity(finding.severity, policy) for finding in confirmed)
    issues = _find_issues(collection, live, policy, failures)
    identities = Counter({entry.observation.key: entry.identity.status for entry in live}.values())
    return Report(
        schema_version=1,
        tool_version=__version__,
        mode=collection.mode,
        target=collection.target,
        status="incomplete" if issues else "failed" if failures else "passed",
        classification_modes=sorted({cookie.triage.mode for cookie in observations}),
        policy=policy,
        summary=ReportSummary(
            cookies=identities.total(),
            observations=len(observations),
            confirmed_auth=identities["confirmed"],
            candidate_auth=identities["candidate"],
            unknown_identity=identities["unknown"],
            confirmed_violations=len(confirmed),
            failures=failures,
            review_items=len(findings) - len(confirmed),
        ),
        issues=issues,
        limitations=_list_limitations(collection, policy, comparison),
        comparison=comparison,
        cookies=entries,
        findings=findings,
    )


def format_json(document: object) -> str:
    """The output is ASCII, so that a cookie's name cannot inject terminal control sequences."""
    return json.dumps(msgspec.to_builtins(document), indent=2) + "\n"


def _evaluate_entry(entry: ReportEntry, policy: CookiePolicy) -> _Evaluation:
    return _Evaluation(
        entry.observation.key, _build_evidence(entry, []), find_violations(entry.observation, entry.identity, policy)
    )


def _build_findings(evaluations: list[_Evaluation]) -> list[CookieFinding]:
    """Sort by severity, then rule, then the order of `evaluations`. A cookie that is set twice is reported once."""
    rules = catalog.load_rules()
    by_rule: dict[str, dict[object, CookieFinding]] = defaultdict(dict)
    for evaluation in evaluations:
        cookie, evidence = evaluation.cookie, evaluation.evidence
        for rule_id, confirmed in evaluation.violations.items():
            rule = rules[rule_id]
            status: FindingStatus = "confirmed" if confirmed else "review"
            by_rule[rule_id][cookie, evidence.source, status] = CookieFinding(
                rule_id, rule.severity, status, cookie, rule.title, evidence, rule.meaning, rule.fix
            )
    order = sorted(by_rule, key=lambda rule_id: (-_RANK[rules[rule_id].severity], rule_id))
    return [finding for rule_id in order for finding in by_rule[rule_id].values()]


def _build_evidence(entry: ReportEntry, changes: list[str]) -> FindingEvidence:
    cookie = entry.observation
    return FindingEvidence(
        source=cookie.source,
        identity_basis=entry.identity.basis,
        secure=cookie.secure,
        http_only=cookie.http_only,
        host_only=cookie.host_only,
        declared_same_site=cookie.same_site.declared,
        effective_same_site=cookie.same_site.effective,
        remaining_lifetime_days=None
        if cookie.lifetime_seconds is None
        else round(cookie.lifetime_seconds / DAY_SECONDS, 3),
        store_status=cookie.store_status,
        header_warnings=cookie.warnings,
        changes=changes,
    )


def _compare_with_baseline(
    live: list[ReportEntry], collection: CookieCollection, policy: CookiePolicy, baseline: AuditBaseline | None
) -> tuple[BaselineComparison, list[_Evaluation]]:
    if baseline is None:
        return BaselineComparison(), []
    if not baseline.is_comparable(collection, policy):
        return BaselineComparison("not-comparable"), []
    compared = baseline.compare(
        [e.observation for e in live if e.identity.status == "confirmed" and e.observation.confidence == "observed"]
    )
    regressions = [
        _Evaluation(
            cookie.key, _build_evidence(ReportEntry(cookie, identify_cookie(cookie, policy)), lost), {"CG007": True}
        )
        for cookie, lost in compared
        if lost
    ]
    return BaselineComparison("comparable", len({cookie.key for cookie, _ in compared})), regressions


def _is_failing_severity(severity: Severity, policy: CookiePolicy) -> bool:
    return _RANK[severity] >= _RANK[policy.fail_on]


def _find_issues(
    collection: CookieCollection, live: list[ReportEntry], policy: CookiePolicy, failures: int
) -> list[str]:
    # A header does not show a login if the browser dropped its cookie, or has lost it since.
    keys = {entry.observation.key for entry in live if entry.observation.store_status != "not-observed"}
    issues = {
        "collection-incomplete": not collection.complete,
        "no-cookies-observed": not collection.observations,
        "expected-auth-cookie-not-observed": not {key.name for key in keys}.issuperset(policy.auth_cookies),
        "validated-auth-cookie-not-observed": any(
            CookieKey(e.origin, e.name, e.domain, e.path) not in keys for e in policy.auth_evidence
        ),
        # A guess cannot fail an audit, but "passed" would be misleading while no cookie is configured.
        "auth-cookie-not-configured": not policy.has_auth_cookies
        and not failures
        and any(
            _has_failing_violation(entry.observation, policy) for entry in live if entry.identity.status == "candidate"
        ),
    }
    return [issue for issue, applies in issues.items() if applies]


def _has_failing_violation(cookie: CookieObservation, policy: CookiePolicy) -> bool:
    return any(
        binding and _is_failing_severity(catalog.load_rules()[rule_id].severity, policy)
        for rule_id, binding in find_policy_violations(cookie, policy).items()
    )


def _list_limitations(collection: CookieCollection, policy: CookiePolicy, comparison: BaselineComparison) -> list[str]:
    conditions = {
        "attributes-only": True,
        "guesses": True,
        "no-auth-cookies": not policy.has_auth_cookies,
        "headers-only": collection.mode == "http",
        "stored-same-site": any(cookie.source != "header" for cookie in collection.observations),
        "not-comparable": comparison.status == "not-comparable",
        "supplied": collection.supplied,
    }
    return catalog.get_limitations(*(name for name, applies in conditions.items() if applies))
