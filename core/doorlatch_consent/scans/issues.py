"""Derives issues from findings. An issue is resolved only by a scan that covered it and did not observe it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from doorlatch_consent import clock, rules
from doorlatch_consent.banner.declaration import CHOICE_COOKIES
from doorlatch_consent.banner.releases import get_live_version
from doorlatch_consent.banner.snapshot import format_tracker_label, list_declared_trackers, load_snapshot
from doorlatch_consent.constants import Severity
from doorlatch_consent.lookup import get_site_hosts
from doorlatch_consent.scans.collector import ScanCoverage
from doorlatch_consent.scans.redaction import REDACTED
from doorlatch_consent.store.models import ConsentIssue, Scan, ScanFinding, Site
from doorlatch_consent.trackers.classify import TrackerClassifier, build_classifier


class IssueText(NamedTuple):
    """The description of an issue code and its remediation. The field names are keys of tool results."""

    problem: str
    mend: str


_BLOCK_TRACKER_REMEDIATION = (
    'Hold back whatever sets or loads it, with type="text/plain" and data-category, then scan again.'
)
ISSUE_TEXTS = {
    "tracking_before_consent": IssueText(
        "A tracker is used before the visitor has chosen.", _BLOCK_TRACKER_REMEDIATION
    ),
    "tracking_after_refusal": IssueText("A tracker is used after the visitor refused.", _BLOCK_TRACKER_REMEDIATION),
    "gpc_ignored": IssueText("A marketing tracker is used despite Global Privacy Control.", _BLOCK_TRACKER_REMEDIATION),
    "unclassified_before_consent": IssueText(
        "Something unclassified is used before the visitor has chosen.",
        "Find out what it is for, and say so with classify_tracker.",
    ),
    "undeclared_tracker": IssueText(
        "The declaration does not list this.", "Declare it with classify_tracker or add_service, then publish."
    ),
    "no_banner_seen": IssueText(
        "The site uses trackers, and the scan recognised no consent banner.",
        "Publish a banner and install its snippet. A banner that the scan does not know may be there already.",
    ),
    "no_first_layer_refusal": IssueText(
        "The banner has a button to accept, and the scan found none to refuse.", "Put a reject button beside it."
    ),
}


class IssueKey(NamedTuple):
    """The columns that identify an issue within a site."""

    code: str
    kind: str = ""
    name: str = ""
    domain: str = ""


def get_latest_scan(session: Session, site_id: str, *, before: int | None = None) -> Scan | None:
    completed = select(Scan).where(Scan.site_id == site_id, Scan.status == "completed")
    if before is not None:
        completed = completed.where(Scan.number < before)
    return session.scalar(completed.order_by(Scan.number.desc()).limit(1))


def list_findings(session: Session, scan: Scan) -> list[ScanFinding]:
    findings = session.scalars(select(ScanFinding).where(ScanFinding.scan_id == scan.id))
    return sorted(findings, key=lambda finding: (finding.kind, finding.name, finding.domain))


def load_coverage(scan: Scan) -> ScanCoverage:
    return msgspec.convert(scan.coverage, ScanCoverage)


def list_unresolved_issues(session: Session, site_id: str) -> list[ConsentIssue]:
    rows = session.scalars(
        select(ConsentIssue).where(ConsentIssue.site_id == site_id, ConsentIssue.resolved_at.is_(None))
    )
    return sorted(rows, key=lambda issue: (issue.severity, _get_key(issue)))


def list_open_issues(session: Session, site_id: str) -> list[ConsentIssue]:
    return [issue for issue in list_unresolved_issues(session, site_id) if issue.suppressed_because is None]


def count_open_issues(session: Session, site_id: str) -> Counter[Severity]:
    is_open = (
        ConsentIssue.site_id == site_id,
        ConsentIssue.resolved_at.is_(None),
        ConsentIssue.suppressed_because.is_(None),
    )
    rows = session.execute(select(ConsentIssue.severity, func.count()).where(*is_open).group_by(ConsentIssue.severity))
    return Counter(dict(rows.all()))


def update_issues(session: Session, site: Site) -> list[ConsentIssue]:
    """Evaluate the latest scan under the current classifications. Return the issues that this opened."""
    scan = get_latest_scan(session, site.id)
    if scan is None:
        return []
    coverage = load_coverage(scan)
    existing_issues = {
        _get_key(issue): issue for issue in session.scalars(select(ConsentIssue).where(ConsentIssue.site_id == site.id))
    }
    findings = list_findings(session, scan)
    opened, current = [], dict(_IssueDetector(session, site, coverage).detect_issues(findings))
    for key, attributes in current.items():
        issue = existing_issues.get(key) or ConsentIssue(site_id=site.id, **key._asdict())
        if (key not in existing_issues or issue.resolved_at) and issue.suppressed_because is None:
            opened.append(issue)
        for name, value in {**attributes, "resolved_at": None, "needs_browser": not coverage.partial}.items():
            setattr(issue, name, value)
        session.add(issue)
    states_by_tracker: dict[tuple[str, ...], Any] = {
        (finding.kind, finding.name, finding.domain): finding.seen for finding in findings
    }
    for key, issue in existing_issues.items():
        was_checked = issue.state in states_by_tracker.get(key[1:], ()) or _is_covered(coverage, issue)
        if key not in current and issue.resolved_at is None and was_checked:
            issue.resolved_at = clock.now()
    session.flush()
    return opened


def _is_covered(coverage: ScanCoverage, issue: ConsentIssue) -> bool:
    if issue.page in coverage.gone:
        return True
    pages = next((pages for state, pages in coverage.visited.items() if state == issue.state), [])
    # A redacted URL changes once that cookie is no longer set, so it could be any page.
    could_be_any = REDACTED in issue.page and bool(pages) and coverage.is_exhaustive
    was_visited = (issue.page in pages or could_be_any) and issue.page not in coverage.skipped
    return was_visited and issue.state not in coverage.inconclusive and not (coverage.partial and issue.needs_browser)


def _get_key(issue: ConsentIssue) -> IssueKey:
    return IssueKey(issue.code, issue.kind, issue.name, issue.domain)


DetectedIssues = Iterator[tuple[IssueKey, dict[str, Any]]]


class _IssueDetector:
    def __init__(self, session: Session, site: Site, coverage: ScanCoverage) -> None:
        self.site, self.coverage = site, coverage
        self.classifier = build_classifier(session, site)
        # What counts is the declaration that visitors can read; until there is one, the draft.
        observed_environment = coverage.banner.environment if coverage.banner else None
        live = get_live_version(session, site.id, "preview" if observed_environment == "preview" else "production")
        declared = load_snapshot(live).trackers if live else list_declared_trackers(session, site)
        self.declared = TrackerClassifier(declared, get_site_hosts(session, site.id))

    def detect_issues(self, findings: list[ScanFinding]) -> DetectedIssues:
        uses_trackers = False
        for finding in findings:
            if finding.name not in CHOICE_COOKIES.values():
                category = self.classifier.classify(finding.kind, finding.name, finding.domain).category
                uses_trackers |= category not in (None, "necessary")
                yield from self._detect_finding_issues(finding, category)
        banner = self.coverage.banner
        state, pages = next(iter(sorted(self.coverage.visited.items(), reverse=True)), ("untouched", [self.site.url]))
        if self.coverage.partial:
            return
        if banner is None and uses_trackers:
            yield from self._build_issue(
                IssueKey("no_banner_seen"), "warning", ["eu.storage", "uk.storage"], state, pages[0]
            )
        if banner and not banner.can_reject:
            cited = ["eu.first_layer_refusal", "uk.storage", "california.symmetry"]
            yield from self._build_issue(IssueKey("no_first_layer_refusal"), "error", cited, state, pages[0])

    def _detect_finding_issues(self, finding: ScanFinding, category: str | None) -> DetectedIssues:
        def build_state_issue(code: str, severity: Severity, rule_ids: list[str], state: str) -> DetectedIssues:
            if state in finding.seen:
                key = IssueKey(code, finding.kind, finding.name, finding.domain)
                yield from self._build_issue(key, severity, rule_ids, state, finding.seen[state], category)

        cited = rules.get_category_rule_ids(category, ("eu", "uk"))
        if category is None:
            yield from build_state_issue("unclassified_before_consent", "warning", cited, "untouched")
        elif category != "necessary":
            may_be_exempt = category != "marketing" and "eu" not in self.site.regimes
            yield from build_state_issue(
                "tracking_before_consent", "warning" if may_be_exempt else "error", cited, "untouched"
            )
            yield from build_state_issue("tracking_after_refusal", "error", [*cited, "doorlatch.truthful"], "rejected")
        if category == "marketing":
            yield from build_state_issue("gpc_ignored", "error", ["california.signal"], "gpc")
        if not self.declared.classify(finding.kind, finding.name, finding.domain).row:
            cited = ["eu.cookie_list", "eu.duration", "uk.storage", "doorlatch.truthful"]
            yield from build_state_issue("undeclared_tracker", "warning", cited, max(finding.seen))

    def _build_issue(
        self, key: IssueKey, severity: Severity, rule_ids: list[str], state: str, page: str, category: str | None = None
    ) -> DetectedIssues:
        if cited := rules.filter_applicable(rule_ids, self.site.regimes):
            yield key, {"severity": severity, "rule_ids": cited, "state": state, "page": page, "category": category}


def format_label(issue: ConsentIssue) -> str:
    return f"{issue.code}: {format_tracker_label(issue.kind, issue.name, issue.domain)}" if issue.kind else issue.code


def describe_issue(issue: ConsentIssue) -> dict[str, Any]:
    subject = {"name": issue.name, "domain": issue.domain} if issue.kind else {}
    return {
        "id": issue.id,
        "code": issue.code,
        "severity": issue.severity,
        **ISSUE_TEXTS[issue.code]._asdict(),
        **({"kind": issue.kind, "category": issue.category or "unclassified"} if issue.kind else {}),
        "from_page": {**subject, "page": issue.page},
        "rules": issue.rule_ids,
        **({"suppressed_because": issue.suppressed_because} if issue.suppressed_because else {}),
    }


def describe_issues_with_rules(issues: list[ConsentIssue], limit: int = 100) -> dict[str, Any]:
    listed_issues = issues[:limit]
    return {
        "open_errors": sum(issue.severity == "error" for issue in issues),
        "open_warnings": sum(issue.severity == "warning" for issue in issues),
        "issues": [describe_issue(issue) for issue in listed_issues],
        **({"issues_not_shown": len(issues) - limit} if len(issues) > limit else {}),
        "rules": rules.cite_rules(rule_id for issue in listed_issues for rule_id in issue.rule_ids),
        "notice": rules.LEGAL_NOTICE,
    }
