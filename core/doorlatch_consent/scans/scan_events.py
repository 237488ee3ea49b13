"""Creates the alerts and webhook events for a finished scan."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent.banner.declaration import CHOICE_COOKIES
from doorlatch_consent.banner.snapshot import format_tracker_label
from doorlatch_consent.notifications.events import create_alert, publish_event, update_standing_alert
from doorlatch_consent.scans import issues
from doorlatch_consent.store.models import ConsentIssue, Scan, ScanFinding, Site
from doorlatch_consent.trackers.classify import OWNER_SOURCE, build_classifier


def report_completion(session: Session, site: Site, scan: Scan, opened_issues: list[ConsentIssue]) -> None:
    update_standing_alert(session, site, "scan_failed", None)
    if trackers := _find_new_trackers(session, site, scan):
        create_alert(session, site, "new_tracker", f"New trackers on {site.domain}: {len(trackers)}", trackers)
    if opened_issues:
        labels = [issues.format_label(issue) for issue in sorted(opened_issues, key=lambda issue: issue.severity)]
        create_alert(session, site, "new_issue", f"New consent issues on {site.domain}: {len(opened_issues)}", labels)
    scan_fields = {"id": scan.id, "number": scan.number, "partial": issues.load_coverage(scan).partial}
    publish_event(
        session,
        site,
        "scan.completed",
        scan=scan_fields,
        open_issues=issues.count_open_issues(session, site.id).total(),
    )


def report_failure(session: Session, site: Site, scan: Scan) -> None:
    update_standing_alert(session, site, "scan_failed", f"A scan of {site.domain} failed. {scan.error}")
    publish_event(session, site, "scan.failed", scan={"id": scan.id, "number": scan.number, "error": scan.error})


def _find_new_trackers(session: Session, site: Site, scan: Scan) -> list[str]:
    """Those that no earlier scan saw and the owner has not declared. The first scan is only the baseline."""
    if issues.get_latest_scan(session, site.id, before=scan.number) is None:
        return []
    keys = select(ScanFinding.kind, ScanFinding.name, ScanFinding.domain).join(Scan).where(Scan.site_id == site.id)
    unseen = session.execute(keys.where(Scan.id == scan.id).except_(keys.where(Scan.number < scan.number))).all()
    classifier = build_classifier(session, site)
    return sorted(
        format_tracker_label(kind, name, domain)
        for kind, name, domain in unseen
        if getattr(classifier.classify(kind, name, domain).table, "source", None) != OWNER_SOURCE
        and name not in CHOICE_COOKIES.values()
    )
