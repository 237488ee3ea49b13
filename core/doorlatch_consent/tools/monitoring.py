"""Tools that monitor a site: its scan schedule, its installed banner and its alerts."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from sqlalchemy import select
from sqlalchemy.orm import Session

from doorlatch_consent import clock
from doorlatch_consent.banner.releases import get_live_version
from doorlatch_consent.constants import Cadence, Prose
from doorlatch_consent.jobs import queue, schedules
from doorlatch_consent.scans.install import STATUS_DESCRIPTIONS
from doorlatch_consent.scans.plan import Pages, Patterns, States, Urls, get_scheduled_plan
from doorlatch_consent.store.operations import Alert, InstallCheck, Schedule
from doorlatch_consent.tools.call import (
    DeferredResult,
    Limit,
    Offset,
    Reference,
    SiteReference,
    ToolContext,
    ToolResult,
    WaitSeconds,
    WorkspaceChange,
    assign_fields,
    drop_none_values,
    paginate_rows,
    pick_fields,
)
from doorlatch_consent.tools.scans import validate_and_clamp_plan
from doorlatch_consent.tools.timing import append_clamps, clamp_schedule_cadence, describe_timing
from doorlatch_consent.tools.waiting import defer_until_done
from doorlatch_core.base.errors import DoorlatchError

AlertReference = Annotated[Reference, Meta(description="An alert's id; or its title or kind, if unique.")]


def get_scan_schedule(call: ToolContext, site: SiteReference | None = None) -> ToolResult:
    """Shows when and how a site is scanned by itself."""
    schedule = schedules.get_scan_schedule(call.session, call.resolve_site(site).id)
    if schedule is None:
        return {"schedule": None, "next": "This site has no schedule. Make one with set_scan_schedule."}
    return {"schedule": _get_settings(schedule) | describe_timing(call, schedule)}


def set_scan_schedule(
    call: ToolContext,
    site: SiteReference | None = None,
    cadence: Cadence | None = None,
    pages: Pages | None = None,
    states: States | None = None,
    urls: Urls | None = None,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    respect_robots: Annotated[bool, Meta(description="Holds for all of this site's scans.")] | None = None,
    paused: bool | None = None,
) -> WorkspaceChange:
    """Makes, changes or pauses a site's regular scan. A new schedule is weekly unless told, and runs at once."""
    site_row = call.resolve_site(site)
    schedule = schedules.get_scan_schedule(call.session, site_row.id)
    before, plan = _get_settings(schedule) if schedule else {}, get_scheduled_plan(call.session, site_row.id)
    schedule = schedule or call.add_row(
        Schedule(site_id=site_row.id, kind="scan", name="", cadence="weekly", paused=False, options={})
    )
    changes = drop_none_values(
        pages=pages, states=states, urls=urls, include=include, exclude=exclude, respect_robots=respect_robots
    )
    plan = msgspec.structs.replace(plan, **changes)
    assign_fields(schedule, cadence=cadence, paused=paused)
    clamps = [*validate_and_clamp_plan(call, site_row, plan), *clamp_schedule_cadence(call, schedule)]
    schedule.options = msgspec.to_builtins(plan)
    schedules.schedule_next_run(call.session, schedule, call.workspace.settings.limits)
    summary = f"Scan up to {plan.pages} pages of {site_row.domain} {schedule.cadence}"
    summary = f"Pause the regular scans of {site_row.domain}" if schedule.paused else summary
    summary += "" if plan.respect_robots else ", ignoring its robots.txt"
    return append_clamps(WorkspaceChange(summary, before, _get_settings(schedule)), clamps)


def _get_settings(schedule: Schedule) -> ToolResult:
    return pick_fields(schedule, "cadence", "paused") | schedule.options


def get_install_status(call: ToolContext, site: SiteReference | None = None) -> ToolResult:
    """Says whether the last scan or check found the published banner on the site."""
    return _describe_install_status(call.session, call.resolve_site(site).id)


def check_install(
    call: ToolContext, site: SiteReference | None = None, wait_seconds: WaitSeconds = 30
) -> DeferredResult:
    """Queues a look at whether the site shows its published banner, and waits for it unless told not to."""
    site_id = call.resolve_site(site).id
    if not queue.list_pending_jobs(call.session, "install_check", site_id):
        queue.add_job(call.session, "install_check", site_id)
        call.record_change("check_install", "Check that the banner is installed.")

    def poll_progress(session: Session) -> tuple[int, int, str] | None:
        return (0, 1, "Checking the site") if queue.list_pending_jobs(session, "install_check", site_id) else None

    return defer_until_done(
        call, wait_seconds, poll_progress, lambda session: _describe_install_status(session, site_id)
    )


def _describe_install_status(session: Session, site_id: str) -> ToolResult:
    check, live = session.get(InstallCheck, site_id), get_live_version(session, site_id, "production")
    status = check.status if check else "not_checked"
    if check and live and status == "installed" and check.version != live.number:
        status = "outdated"  # as far as anyone has seen since the last publish
    check_details = (
        drop_none_values(
            version_seen=check.version, detail=check.detail, checked_at=clock.format_timestamp(check.checked_at)
        )
        if check
        else {}
    )
    return {
        "status": status,
        "meaning": STATUS_DESCRIPTIONS[status],
        **check_details,
        "production_version": live.number if live else None,
        "check_under_way": bool(queue.list_pending_jobs(session, "install_check", site_id)),
    }


def list_alerts(
    call: ToolContext,
    site: SiteReference | None = None,
    status: Literal["unresolved", "open", "acknowledged", "resolved", "all"] = "unresolved",
    limit: Limit = 20,
    offset: Offset = 0,
) -> ToolResult:
    """Lists alerts about new trackers, new issues, failed scans and a missing banner, the newest first."""

    def describe(alert: Alert) -> ToolResult:
        attributes = pick_fields(alert, "id", "site_id", "kind", "title", "status", "note")
        return attributes | {
            "created_at": clock.format_timestamp(alert.created_at),
            "from_page": {"subjects": alert.subjects},
        }

    statuses = {"unresolved": ("open", "acknowledged"), "all": ("open", "acknowledged", "resolved")}.get(
        status, (status,)
    )
    return paginate_rows(
        "alerts", [alert for alert in _query_alerts(call, site) if alert.status in statuses], describe, limit, offset
    )


def acknowledge_alert(
    call: ToolContext, alert: AlertReference, site: SiteReference | None = None, note: Prose | None = None
) -> WorkspaceChange:
    """Marks an alert as seen."""
    return _set_status(call, site, alert, "acknowledged", note)


def resolve_alert(
    call: ToolContext, alert: AlertReference, site: SiteReference | None = None, note: Prose | None = None
) -> WorkspaceChange:
    """Closes an alert. The issues behind it stay open until a scan finds them fixed."""
    return _set_status(call, site, alert, "resolved", note)


def _query_alerts(call: ToolContext, site: str | None) -> list[Alert]:
    query = select(Alert).where(Alert.site_id.in_(call.resolve_site_ids(site)))
    return list(call.session.scalars(query.order_by(Alert.created_at.desc(), Alert.id)))


def _set_status(call: ToolContext, site: str | None, reference: str, status: str, note: str | None) -> WorkspaceChange:
    current = [alert for alert in _query_alerts(call, site) if alert.status != "resolved" or alert.id == reference]
    alert = call.find_row("alert", reference, current, lambda row: [row.title, row.kind])
    if alert.status == "resolved" != status:
        raise DoorlatchError("That alert is resolved already, so there is nothing to acknowledge.")
    call.site_id, before = alert.site_id, pick_fields(alert, "title", "status", "note")
    assign_fields(alert, status=status, note=note)
    summary = f"Mark the alert “{alert.title}” as {'seen' if status == 'acknowledged' else 'dealt with'}."
    return WorkspaceChange(summary, before, pick_fields(alert, "title", "status", "note"))
