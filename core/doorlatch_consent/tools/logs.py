"""Tools about consent records. None of them returns anything about a single visitor."""

from datetime import date, timedelta
from types import SimpleNamespace
from typing import Annotated

from msgspec import Meta
from sqlalchemy import select

from doorlatch_consent import clock
from doorlatch_consent.constants import DAY, HOUR, Cadence, Name
from doorlatch_consent.jobs import queue, schedules
from doorlatch_consent.operator_settings import BucketDestination
from doorlatch_consent.records import export
from doorlatch_consent.records.summary import summarize_records
from doorlatch_consent.store.models import Site
from doorlatch_consent.store.operations import RecordExport, Schedule
from doorlatch_consent.tools.call import (
    DeferredResult,
    ProgressReporter,
    Reference,
    SiteReference,
    ToolContext,
    ToolResult,
    WorkspaceChange,
    assign_fields,
    drop_none_values,
    pick_fields,
    require_unique_name,
)
from doorlatch_consent.tools.timing import append_clamps, clamp_schedule_cadence, describe_timing
from doorlatch_core.base.errors import DoorlatchError

LINK_LIFETIME_SECONDS, FILE_LIFETIME_SECONDS = HOUR, export.FILE_KEEP_DAYS * DAY
Day = Annotated[date, Meta(description="A day in UTC, as YYYY-MM-DD. It is included.")]
Destination = Annotated[Reference, Meta(description="A name from list_export_destinations.")]


def logs_summary(
    call: ToolContext, site: SiteReference | None = None, since: Day | None = None, until: Day | None = None
) -> ToolResult:
    """Counts visitors' choices by day, category and version: over the last 30 days, unless told."""
    until = until or clock.to_datetime(clock.now()).date()
    since = since or max(until, date.min + timedelta(days=29)) - timedelta(days=29)
    _require_order(since, until)
    return {
        "since": str(since),
        "until": str(until),
        **summarize_records(call.session, call.resolve_site(site).id, since, until),
    }


def logs_export(
    call: ToolContext,
    site: SiteReference | None = None,
    since: Day | None = None,
    until: Day | None = None,
    format: export.ExportFormat = "csv",
) -> ToolResult | DeferredResult:
    """Exports consent records for the owner, and returns only an expiring link or a file's path. Do not open it."""
    site_row, now, public_url = call.resolve_site(site), clock.now(), call.workspace.settings.public_url
    _require_order(since or date.min, until or date.max)
    row = call.add_row(
        RecordExport(
            site_id=site_row.id,
            format=format,
            since=clock.get_day_start(since) if since else 0,
            until=min(now, clock.get_day_start(until) + DAY) if until else now,
            expires_at=now + (LINK_LIFETIME_SECONDS if public_url else FILE_LIFETIME_SECONDS),
        )
    )
    call.record_change("logs_export", f"Export the consent records of {site_row.domain}.")
    result = {"id": row.id, "expires_at": clock.format_timestamp(row.expires_at)}
    if public_url:
        return result | {"url": public_url + export.create_signed_path(call.session, row)}

    def write_export(_: ProgressReporter) -> ToolResult:
        path = export.get_local_path(call.workspace, row)
        export.write_file(call.workspace, row, path)
        return result | {"path": str(path)}

    return DeferredResult(write_export)


def _require_order(since: date, until: date) -> None:
    if since > until:
        raise DoorlatchError(f"since ({since}) is after until ({until}). Swap them.")


def list_export_destinations(call: ToolContext) -> ToolResult:
    """Lists the folders and buckets to which exports can go. Only the operator sets them."""
    return {
        "destinations": [
            {
                "name": name,
                **(
                    {"kind": "s3", "bucket": destination.bucket}
                    if isinstance(destination, BucketDestination)
                    else {"kind": "folder"}
                ),
            }
            for name, destination in call.workspace.settings.destinations.items()
        ]
    }


def list_export_schedules(call: ToolContext, site: SiteReference | None = None) -> ToolResult:
    """Lists the regular exports, with how each last went."""
    rows = _query_schedules(call, site)
    return {
        "schedules": [
            pick_fields(row, "id", "site_id") | _get_settings(row) | describe_timing(call, row) for row in rows
        ]
    }


def create_export_schedule(
    call: ToolContext,
    destination: Destination,
    site: SiteReference | None = None,
    name: Name | None = None,
    cadence: Cadence = "daily",
    format: export.ExportFormat = "csv",
) -> WorkspaceChange:
    """Exports a site's records regularly. The first run, at once, takes them all; later runs take the new ones."""
    site_row, destination_name = call.resolve_site(site), _find_destination(call, destination)
    require_unique_name("export schedule", name or destination_name, _query_schedules(call, site_row.id))
    options = {"destination": destination_name, "format": format}
    row = call.add_row(
        Schedule(
            site_id=site_row.id,
            kind="export",
            name=name or destination_name,
            cadence=cadence,
            paused=False,
            options=options,
        )
    )
    change = _reschedule_export(call, row, {})
    change.outcome = {"schedule": pick_fields(row, "id", "name")}
    return change


def update_export_schedule(
    call: ToolContext,
    schedule: Reference,
    site: SiteReference | None = None,
    name: Name | None = None,
    destination: Destination | None = None,
    cadence: Cadence | None = None,
    format: export.ExportFormat | None = None,
    paused: bool | None = None,
) -> WorkspaceChange:
    """Changes or pauses a regular export. It carries on from the last record that it sent."""
    row = _find_schedule(call, site, schedule)
    before = _get_settings(row)
    require_unique_name("export schedule", name or row.name, _query_schedules(call, row.site_id), excluded_row=row)
    options = row.options | drop_none_values(
        destination=destination and _find_destination(call, destination), format=format
    )
    assign_fields(row, name=name, cadence=cadence, paused=paused, options=options)
    return _reschedule_export(call, row, before)


def delete_export_schedule(
    call: ToolContext, schedule: Reference, site: SiteReference | None = None
) -> WorkspaceChange:
    """Ends a regular export. Files that it wrote stay where they are."""
    row = _find_schedule(call, site, schedule)
    queue.cancel_jobs(call.session, row.id)
    call.session.delete(row)
    return WorkspaceChange(f"Stop the regular export “{row.name}” for good.", _get_settings(row), {})


def _reschedule_export(call: ToolContext, row: Schedule, before: ToolResult) -> WorkspaceChange:
    clamps, domain = clamp_schedule_cadence(call, row), call.session.get_one(Site, row.site_id).domain
    schedules.schedule_next_run(call.session, row, call.workspace.settings.limits)
    summary = f"Copy the consent records of {domain} to “{row.options['destination']}” {row.cadence}"
    summary = f"Pause the export “{row.name}” of {domain}" if row.paused else summary
    return append_clamps(WorkspaceChange(summary, before, _get_settings(row)), clamps)


def _get_settings(row: Schedule) -> ToolResult:
    return pick_fields(row, "name", "cadence", "paused") | row.options


def _query_schedules(call: ToolContext, site: str | None) -> list[Schedule]:
    exports = select(Schedule).where(Schedule.kind == "export", Schedule.site_id.in_(call.resolve_site_ids(site)))
    return list(call.session.scalars(exports.order_by(Schedule.name, Schedule.id)))


def _find_schedule(call: ToolContext, site: str | None, reference: str) -> Schedule:
    row = call.find_row("export schedule", reference, _query_schedules(call, site), lambda row: [row.name])
    call.site_id = row.site_id
    return row


def _find_destination(call: ToolContext, reference: str) -> str:
    destinations = [SimpleNamespace(id=name) for name in call.workspace.settings.destinations]
    if not destinations:
        raise DoorlatchError("There is no export destination. Ask the operator to add one to the consent settings.")
    return str(call.find_row("destination", reference, destinations, lambda destination: [destination.id]).id)
