"""Whether a site really shows the banner that was published for it."""

from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.banner.releases import get_live_version
from doorlatch_consent.notifications.events import update_standing_alert
from doorlatch_consent.scans.collector import ScanCoverage
from doorlatch_consent.store.models import Site
from doorlatch_consent.store.operations import InstallCheck

STATUS_DESCRIPTIONS = {
    "not_checked": "Nothing has looked yet. Run check_install.",
    "installed": "The page shows the published banner.",
    "outdated": "The page shows another version than the published one. Upload the new files, or wait for caches.",
    "snippet_found": "The snippet is in the page. With no browser, whether the banner appears was not checked.",
    "preview": "The page shows the preview banner. Install the production snippet, from get_site.",
    "wrong_site": "The page has another site's snippet. Install this site's, from get_site.",
    "other_banner": "The page shows a banner that is not Doorlatch's.",
    "missing": "The page shows no banner. Install the snippet from get_site, and upload the published files.",
    "unreachable": "The page could not be checked.",
}
_PRESENT_STATUSES = ("installed", "outdated", "snippet_found")


def record_install_status(session: Session, site: Site, coverage: ScanCoverage) -> None:
    banner, live = coverage.banner, get_live_version(session, site.id, "production")
    if banner is None:
        status = "missing"
    elif banner.site != site.id:
        status = "wrong_site" if banner.site else "other_banner"
    elif coverage.partial:
        status = "snippet_found"
    elif banner.environment == "preview":
        status = "preview"
    else:
        status = "installed" if live and banner.version == live.number else "outdated"
    _save_check(session, site.id, status, banner.version if banner else None, None)
    is_missing = live is not None and status not in _PRESENT_STATUSES
    title = f"The published cookie banner is missing from {site.domain}. {STATUS_DESCRIPTIONS[status]}"
    update_standing_alert(session, site, "banner_missing", title if is_missing else None)


def record_unreachable(session: Session, site_id: str, reason: str) -> None:
    _save_check(session, site_id, "unreachable", None, reason)


def _save_check(session: Session, site_id: str, status: str, version: int | None, detail: str | None) -> None:
    session.merge(InstallCheck(site_id=site_id, status=status, version=version, detail=detail, checked_at=clock.now()))
