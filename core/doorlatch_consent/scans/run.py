"""The scan jobs: queues a scan, runs it, and stores its results."""

import asyncio
import time
from contextlib import suppress

import httpx
import msgspec
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.browser.launcher import find_browser
from doorlatch_consent.jobs import queue, schedules
from doorlatch_consent.operator_settings import OperatorSettings
from doorlatch_consent.scans import install, issues, scan_events
from doorlatch_consent.scans.collector import ScanCollector
from doorlatch_consent.scans.crawl import CrawlFrontier, ScanProgressCallback
from doorlatch_consent.scans.headers import scan_headers
from doorlatch_consent.scans.plan import ScanPlan, ScanTarget, build_target, get_scheduled_plan
from doorlatch_consent.scans.redaction import REDACTED
from doorlatch_consent.store.models import Domain, Scan, ScanFinding, Site
from doorlatch_consent.store.operations import Schedule
from doorlatch_consent.store.workspace import ConsentWorkspace, StoreUnavailableError
from doorlatch_core.base.errors import DoorlatchError

SCAN_TIMEOUT_SECONDS = 15 * 60
UNFINISHED_STATUSES = ("queued", "running")


def list_unfinished_scans(session: Session, site: Site) -> list[Scan]:
    return list(session.scalars(select(Scan).where(Scan.site_id == site.id, Scan.status.in_(UNFINISHED_STATUSES))))


def queue_scan(session: Session, site: Site, plan: ScanPlan, started_by: str) -> Scan:
    last_number = session.scalar(select(func.max(Scan.number)).where(Scan.site_id == site.id)) or 0
    scan = Scan(site_id=site.id, number=last_number + 1, started_by=started_by, plan=msgspec.to_builtins(plan))
    session.add(scan)
    session.flush()
    queue.add_job(session, "scan", scan.id)
    return scan


def crawl_site(
    settings: OperatorSettings, target: ScanTarget, plan: ScanPlan, on_progress: ScanProgressCallback = lambda *_: None
) -> ScanCollector:
    browser = find_browser(settings, for_public_site=not (target.allows_loopback or target.allows_private_network))
    collector = ScanCollector(target, partial=browser is None)

    async def run_crawl() -> None:
        frontier = CrawlFrontier(plan, collector, on_progress)
        try:
            async with asyncio.timeout(SCAN_TIMEOUT_SECONDS):
                if browser:
                    from doorlatch_consent.scans.browser_crawler import scan_in_browser

                    await scan_in_browser(browser, frontier)
                else:
                    await scan_headers(frontier)
        except TimeoutError:
            collector.coverage.has_gaps = True
            collector.coverage.notes.append(f"The scan stopped at its limit of {SCAN_TIMEOUT_SECONDS // 60} minutes.")
        frontier.require_visited_page()

    asyncio.run(run_crawl())
    collector.redact_values()
    return collector


def run_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    with workspace.begin_write() as session:
        scan = session.get_one(Scan, job.subject)
        scan.status = "running" if scan.status in UNFINISHED_STATUSES else scan.status
        target = _build_permitted_target(session, scan.site_id, workspace.settings)
        plan = msgspec.convert(scan.plan, ScanPlan)
        # Only another visit to its page can resolve an issue. A redacted URL is reached through its link.
        pages = {issue.page: None for issue in issues.list_unresolved_issues(session, scan.site_id)}
        plan.urls += [page for page in pages if REDACTED not in page and plan.includes_path(httpx.URL(page).path)]
    reported_at = 0.0

    def on_progress(done: int, planned: int) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > 0.5:
            reported_at = time.monotonic()
            with suppress(StoreUnavailableError), workspace.begin_write() as session:
                if queue.get_leased_job(session, job):
                    scan = session.get_one(Scan, job.subject)
                    scan.visits_done, scan.visits_planned = done, planned

    collector = crawl_site(workspace.settings, target, plan, on_progress)
    return lambda session: _store_results(session, session.get_one(Scan, job.subject), collector)


def _store_results(session: Session, scan: Scan, collector: ScanCollector) -> None:
    scan.status, scan.finished_at = "completed", clock.now()
    scan.coverage = msgspec.to_builtins(collector.coverage)
    scan.visits_done = scan.visits_planned = sum(map(len, collector.coverage.visited.values()))
    session.add_all(
        ScanFinding(scan_id=scan.id, kind=kind, name=name, domain=domain, **vars(observation))
        for (kind, name, domain), observation in collector.observations.items()
    )
    site = session.get_one(Site, scan.site_id)
    scan_events.report_completion(session, site, scan, issues.update_issues(session, site))
    install.record_install_status(session, site, collector.coverage)


def on_failure(session: Session, failure: queue.JobFailure) -> None:
    scan = session.get_one(Scan, failure.job.subject)
    scan.status, scan.error, scan.finished_at = "failed", failure.reason, clock.now()
    scan_events.report_failure(session, session.get_one(Site, scan.site_id), scan)


def run_schedule_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    def store_result(session: Session) -> None:
        schedule, limits = session.get_one(Schedule, job.subject), workspace.settings.limits
        if not schedules.is_due(schedule, limits):
            schedules.schedule_next_run(session, schedule, limits)
            return
        site, plan = session.get_one(Site, schedule.site_id), msgspec.convert(schedule.options, ScanPlan)
        result = "skipped, as another scan was under way"
        if not list_unfinished_scans(session, site):
            requested_pages, plan.pages = plan.pages, min(plan.pages, limits.pages_per_scan)
            result = f"started scan {queue_scan(session, site, plan, 'its schedule').number}"
            result += (
                f", held to {plan.pages} pages by the limit pages_per_scan" if plan.pages < requested_pages else ""
            )
        schedules.finish_run(session, schedule, limits, result)

    return store_result


def run_install_check_job(workspace: ConsentWorkspace, job: queue.JobLease) -> queue.ResultWriter:
    with workspace.begin_read() as session:
        target = _build_permitted_target(session, job.subject, workspace.settings)
        plan = ScanPlan(1, ["untouched"], respect_robots=get_scheduled_plan(session, job.subject).respect_robots)
    coverage = crawl_site(workspace.settings, target, plan).coverage
    return lambda session: install.record_install_status(session, session.get_one(Site, job.subject), coverage)


def on_install_check_failure(session: Session, failure: queue.JobFailure) -> None:
    install.record_unreachable(session, failure.job.subject, failure.reason)


def _build_permitted_target(session: Session, site_id: str, settings: OperatorSettings) -> ScanTarget:
    unverified = select(Domain.host).where(Domain.site_id == site_id, Domain.verified_at.is_(None))
    if settings.verified_domains_only and (host := session.scalar(unverified.order_by(Domain.host))):
        raise DoorlatchError(f"This workspace scans only verified domains, and {host} is not one. Use verify_domain.")
    return build_target(session, session.get_one(Site, site_id), settings)
