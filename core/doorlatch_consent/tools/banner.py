"""Tools that read, change and lint the draft banner."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from doorlatch_consent import rules
from doorlatch_consent.banner import declaration, lint, releases
from doorlatch_consent.banner.config import BannerConfig, apply_patch, read_config
from doorlatch_consent.banner.screenshot import ScreenshotRequest
from doorlatch_consent.banner.snapshot import BannerSnapshot, build_draft_snapshot, load_snapshot
from doorlatch_consent.constants import ENVIRONMENTS, Prose, Regime
from doorlatch_consent.scans import issues
from doorlatch_consent.status import get_site_status
from doorlatch_consent.store.models import BannerVersion, ConsentIssue, Site
from doorlatch_consent.tools.call import Reference, SiteReference, ToolContext, ToolResult, WorkspaceChange
from doorlatch_consent.tools.definition import build_json_schema
from doorlatch_core.base.errors import DoorlatchError

VersionSelector = Annotated[
    str | int,
    Meta(description="draft, preview, production, live (as published, or else the draft), or a number or id."),
]
IssueReference = Annotated[Reference, Meta(description="An issue's id; or its code or its tracker's name, if unique.")]
_Changes = Annotated[
    dict[str, Any],
    Meta(
        description="Only the settings to change, as a JSON Merge Patch: null restores a default.",
        extra_json_schema={"properties": build_json_schema(BannerConfig)["properties"]},
    ),
]


def rules_reference(
    regime: Literal[Regime, "france", "germany", "doorlatch"] | None = None,
    topic: Annotated[str, Meta(max_length=100, description="A rule's id, or words in it.")] = "",
) -> ToolResult:
    """Summarises the consent rules of the EU, the UK and California, with their sources. Not a legal assessment."""
    in_regime = [rule for rule in rules.load_rules().values() if regime in (None, rule["regime"])]
    matching_rules = [
        rule
        for rule in in_regime
        if all(word in f"{rule['id']} {rule['summary']} {rule['pinpoint']}".lower() for word in topic.lower().split())
    ]
    hint = (
        {}
        if matching_rules
        else {"next": f"No rule has those words. Try: {', '.join(rule['id'] for rule in in_regime)}."}
    )
    return {"rules": matching_rules, **hint, "notice": rules.LEGAL_NOTICE}


def get_banner(call: ToolContext, site: SiteReference | None = None, version: VersionSelector = "draft") -> ToolResult:
    """Shows a banner's settings and wording, with its lint: the draft, unless a version is named."""
    site_row = call.resolve_site(site)
    snapshot, version_label = select_snapshot(call, site_row, version)
    live = _get_visible_production(call, site_row)
    return {
        "version": version_label,
        "config": msgspec.to_builtins(snapshot.config),
        "wording": {language: snapshot.config.get_texts(language) for language in snapshot.config.languages},
        "same_as_production": live == snapshot if call.permissions.covers_environment("production") else None,
        "lint": lint.lint_snapshot(snapshot, site_row.regimes),
    }


def update_banner(call: ToolContext, changes: _Changes, site: SiteReference | None = None) -> WorkspaceChange:
    """Changes the draft banner, and shows its lint. Visitors see nothing until it is published."""
    site_row = call.resolve_site(site)
    summary = f"Change the draft cookie banner of {site_row.domain}; visitors will not see it until it is published."
    return replace_draft(call, site_row, apply_patch(read_config(site_row.draft), changes), summary)


def replace_draft(call: ToolContext, site: Site, config: BannerConfig, summary: str) -> WorkspaceChange:
    before = build_draft_snapshot(call.session, site)
    site.draft = msgspec.to_builtins(config)
    return build_draft_change(call, site, before, summary)


def build_draft_change(
    call: ToolContext, site: Site, before: BannerSnapshot, summary: str, category: str | None = None
) -> WorkspaceChange:
    """Call this after any write to the draft or its declaration."""
    after = build_draft_snapshot(call.session, site)
    call.update_issues(site)
    details = {"lint": lint.lint_snapshot(after, site.regimes)}
    return WorkspaceChange(
        summary,
        before.to_diffable_dict(),
        after.to_diffable_dict(),
        details,
        screenshot_request=ScreenshotRequest(after, category),
    )


def get_compliance_status(call: ToolContext, site: SiteReference | None = None) -> ToolResult:
    """Sums up a site: its open and suppressed issues with their rules, and the lint of its draft and live banners."""
    site_row = call.resolve_site(site)
    status, unresolved = (
        get_site_status(call.session, site_row),
        issues.list_unresolved_issues(call.session, site_row.id),
    )
    live = _get_visible_production(call, site_row)
    return {
        "state": status.state,
        "headline": status.headline,
        "regimes": site_row.regimes,
        **issues.describe_issues_with_rules([issue for issue in unresolved if not issue.suppressed_because]),
        "suppressed": [issues.describe_issue(issue) for issue in unresolved if issue.suppressed_because][:100],
        "draft_lint": lint.lint_snapshot(build_draft_snapshot(call.session, site_row), site_row.regimes),
        "production_version": status.production_version,
        "production_lint": lint.lint_snapshot(live, site_row.regimes) if live else None,
    }


def check_first_layer(
    call: ToolContext, site: SiteReference | None = None, version: VersionSelector = "draft"
) -> ToolResult:
    """Checks what a visitor sees first (refusal, wording, contrast, links), and says what the last scan saw there."""
    site_row = call.resolve_site(site)
    snapshot, version_label = select_snapshot(call, site_row, version)
    report = lint.lint_snapshot(snapshot, site_row.regimes)
    checks = []
    for code, check in lint.CHECKS.items():
        if check.first_layer and (cited := rules.filter_applicable(check.rule_ids, site_row.regimes)):
            messages = [
                violation["message"]
                for violation in (*report["errors"], *report["warnings"])
                if violation["code"] == code
            ]
            checks.append(
                {"check": code, "result": check.severity if messages else "pass", "faults": messages, "rules": cited}
            )
    scan = issues.get_latest_scan(call.session, site_row.id)
    scan_details = (
        {"from_page": {"banner_in_last_scan": msgspec.to_builtins(issues.load_coverage(scan).banner)}} if scan else {}
    )
    return {
        "version": version_label,
        "passes": all(check["result"] != "error" for check in checks),
        "checks": checks,
        **scan_details,
        "rules": rules.cite_rules(rule_id for check in checks for rule_id in check["rules"]),
        "notice": rules.LEGAL_NOTICE,
    }


def get_declaration(
    call: ToolContext, site: SiteReference | None = None, version: VersionSelector = "live"
) -> ToolResult:
    """Gives the cookie declaration in Markdown: as published, or the draft until then."""
    snapshot, version_label = select_snapshot(call, call.resolve_site(site), version)
    return {
        "version": version_label,
        "markdown": declaration.render_markdown(snapshot),
        "trackers": len(snapshot.trackers),
    }


def suppress_issue(
    call: ToolContext, issue: IssueReference, reason: Prose, site: SiteReference | None = None
) -> WorkspaceChange:
    """Sets an issue aside, with a reason. It stays suppressed in later scans."""
    return _set_suppression(call, call.resolve_site(site), issue, reason)


def unsuppress_issue(call: ToolContext, issue: IssueReference, site: SiteReference | None = None) -> WorkspaceChange:
    """Brings a suppressed issue back."""
    return _set_suppression(call, call.resolve_site(site), issue, None)


def _set_suppression(call: ToolContext, site: Site, reference: str, reason: str | None) -> WorkspaceChange:
    def get_names(issue: ConsentIssue) -> list[str]:
        return [issues.format_label(issue), issue.code, issue.name]

    def get_state() -> ToolResult:
        status = "suppressed" if issue.suppressed_because else "open"
        return {issues.format_label(issue): {"status": status, "reason": issue.suppressed_because}}

    candidates = [
        issue for issue in issues.list_unresolved_issues(call.session, site.id) if reason or issue.suppressed_because
    ]
    issue = call.find_row("issue", reference, candidates, get_names)
    before, issue.suppressed_because = get_state(), reason
    description = issues.ISSUE_TEXTS[issue.code].problem.removesuffix(".").lower() + (
        f" (“{issue.name}”)" if issue.name else ""
    )
    verb = "Stop reporting, without fixing it," if reason else "Report again"
    return WorkspaceChange(
        f"{verb} this issue on {site.domain}: {description}.", before, get_state(), {"from_page": {"name": issue.name}}
    )


def list_visible_versions(call: ToolContext, site: Site) -> list[BannerVersion]:
    """A token that is limited to one environment sees only what has been live there."""
    return releases.list_versions(call.session, site.id, call.permissions.environment)


def _get_visible_production(call: ToolContext, site: Site) -> BannerSnapshot | None:
    live = (
        releases.get_live_version(call.session, site.id, "production")
        if call.permissions.covers_environment("production")
        else None
    )
    return load_snapshot(live) if live else None


def select_snapshot(call: ToolContext, site: Site, selector: str | int) -> tuple[BannerSnapshot, str | int]:
    version = None
    if selector == "live":
        version = releases.get_live_version(call.session, site.id, call.resolve_environment(None, "production"))
    elif selector in ENVIRONMENTS:
        version = releases.get_live_version(call.session, site.id, call.resolve_environment(selector, "production"))
        if version is None:
            raise DoorlatchError(f"Nothing is published to {selector} yet. Publish with push_config.")
    elif selector != "draft":
        version = call.find_numbered_row("version", selector, list_visible_versions(call, site))
    return (load_snapshot(version), version.number) if version else (build_draft_snapshot(call.session, site), "draft")
