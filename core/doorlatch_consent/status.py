"""Summarizes a site's consent status in one line."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent.banner.releases import get_live_version
from doorlatch_consent.scans import issues
from doorlatch_consent.scans.collector import ScanCoverage
from doorlatch_consent.store.models import Scan, Site
from doorlatch_consent.views import SiteStatus


def _is_conclusive(coverage: ScanCoverage) -> bool:
    needed = ("untouched", "rejected", "accepted") if coverage.banner else ("untouched",)
    concluded = coverage.visited.keys() - coverage.inconclusive
    return not (coverage.partial or coverage.has_gaps) and concluded.issuperset(needed)


def _has_last_scan_failed(session: Session, site: Site) -> bool:
    ended = select(Scan.status).where(Scan.site_id == site.id, Scan.status.in_(("completed", "failed")))
    return session.scalar(ended.order_by(Scan.number.desc()).limit(1)) == "failed"


def get_site_status(session: Session, site: Site) -> SiteStatus:
    scan, counts = issues.get_latest_scan(session, site.id), issues.count_open_issues(session, site.id)
    errors, warnings = counts["error"], counts["warning"]
    production, preview = (get_live_version(session, site.id, name) for name in ("production", "preview"))
    coverage = issues.load_coverage(scan) if scan else None
    failed = _has_last_scan_failed(session, site)
    caveat = ", and the last scan failed" if failed else ""
    if coverage is None:
        state, headline = "not_scanned", "Not scanned yet"
    elif errors:
        state, headline = "problems", f"{errors} problem{'s' * (errors > 1)} to fix{caveat}"
    elif warnings:
        state, headline = "warnings", f"{warnings} thing{'s' * (warnings > 1)} to check{caveat}"
    elif failed:
        state, headline = "partial", "The last scan failed"
    elif not _is_conclusive(coverage):
        state, headline = "partial", "Nothing found, but the scan could not check everything"
    else:
        state, headline = "clean", "The last scan found nothing wrong"
    return SiteStatus(
        id=site.id,
        name=site.name,
        domain=site.domain,
        state=state,
        headline=headline,
        open_errors=errors,
        open_warnings=warnings,
        last_scan_at=scan.finished_at if scan else None,
        production_version=production.number if production else None,
        preview_version=preview.number if preview else None,
    )
