"""What scan and export schedules share."""

from doorlatch_consent import clock
from doorlatch_consent.jobs import schedules
from doorlatch_consent.store.operations import Schedule
from doorlatch_consent.tools.call import ToolContext, ToolResult, WorkspaceChange


def _find_cadence_clamps(call: ToolContext, schedule: Schedule) -> list[ToolResult]:
    allowed = schedules.clamp_cadence(schedule.cadence, call.workspace.settings.limits)
    clamp = {"limit": "fastest_cadence", "asked": schedule.cadence, "applied": allowed}
    return [clamp] if allowed != schedule.cadence else []


def clamp_schedule_cadence(call: ToolContext, schedule: Schedule) -> list[ToolResult]:
    clamps = _find_cadence_clamps(call, schedule)
    schedule.cadence = clamps[0]["applied"] if clamps else schedule.cadence
    return clamps


def append_clamps(change: WorkspaceChange, clamps: list[ToolResult]) -> WorkspaceChange:
    """Add `clamps` to the details of `change` and to its summary, and end the summary with a full stop."""
    change.summary += (
        "".join(f"; {clamp['asked']} was asked for, but the limit is {clamp['applied']}" for clamp in clamps) + "."
    )
    change.details |= {"clamped": clamps} if clamps else {}
    return change


def describe_timing(call: ToolContext, schedule: Schedule) -> ToolResult:
    clamps = _find_cadence_clamps(call, schedule)  # the operator has lowered the limit since
    return {
        "next_run_at": clock.format_timestamp(schedules.get_next_run_time(call.session, schedule)),
        "last_run_at": clock.format_timestamp(schedule.last_run_at),
        "last_result": schedule.last_result,
        **({"clamped": clamps} if clamps else {}),
    }
