"""Formats reports and explanations for a terminal."""

import json
from collections import defaultdict

from doorlatch_core.cookies import catalog
from doorlatch_core.cookies.catalog import AuditExplanation
from doorlatch_core.cookies.observation import CookieKey
from doorlatch_core.cookies.report import CookieFinding, Report


def format_report(report: Report) -> str:
    summary = report.summary
    lines = [
        f"Cookie audit of {report.target or 'a file'}",
        f"Cookies: {summary.cookies}. Sign-in cookies: {summary.confirmed_auth} named by you, "
        f"{summary.candidate_auth} guessed. Purpose unknown: {summary.unknown_identity}.",
    ]
    if report.comparison.status == "comparable":
        lines.append(f"Cookies compared with the baseline: {report.comparison.compared_cookies}.")
    for status, heading in (("confirmed", "Confirmed"), ("review", "To review (these never fail an audit)")):
        by_rule = defaultdict(list)
        for finding in report.findings:
            if finding.status == status:
                by_rule[finding.rule_id].append(finding)
        if by_rule:
            lines += ["", heading]
        for findings in by_rule.values():
            lines += _format_rule_lines(findings)
    lines += ["", "Limits", *(f"  {limitation}" for limitation in report.limitations), ""]
    for issue in report.issues:
        explanation = catalog.load_explanations()[issue]
        lines += [f"{explanation.title} ({issue})", f"  Fix: {explanation.fix}"]
    lines.append(
        f"Result: {report.status.upper()}. Confirmed findings at or above {report.policy.fail_on}: {summary.failures}."
    )
    return "\n".join(lines) + "\n"


def format_explanation(explanation: AuditExplanation) -> str:
    parts = {
        "Severity": explanation.severity,
        "Meaning": explanation.meaning,
        "Confirmed when": explanation.confirmed_when,
        "For review when": explanation.review_when,
        "Exit code": explanation.exit_code,
        "Fix": explanation.fix,
        "Example": explanation.secure_example,
    }
    lines = [f"{label}: {text}\n" for label, text in parts.items() if text is not None]
    return f"{explanation.id}: {explanation.title}\n" + "".join(lines)


def _format_rule_lines(findings: list[CookieFinding]) -> list[str]:
    rule = findings[0]
    cookies = [
        _format_cookie(finding.cookie)
        + (f", lost: {', '.join(finding.evidence.changes)}" if finding.evidence.changes else "")
        for finding in findings
    ]
    return [
        f"  {rule.severity.upper()} {rule.rule_id}: {rule.title}",
        *(f"    {cookie}" for cookie in dict.fromkeys(cookies)),
        f"    Fix: {rule.fix}",
    ]


def _format_cookie(cookie: CookieKey) -> str:
    # Quoted and escaped: a site chooses these, and must not be able to inject terminal control sequences.
    return f"{json.dumps(cookie.name)} on {json.dumps(cookie.domain + cookie.path)}"
