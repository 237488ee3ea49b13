"""View models of history entries and of today's activity."""

import asyncio
from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from doorlatch_core.base.display_text import escape_invisible, sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import CardField
from doorlatch_core.cards.fields import build_fields, format_json
from doorlatch_core.cards.sentence import format_server_title
from doorlatch_core.history.activity import ActivityCategory, count_activity
from doorlatch_core.history.reader import CallOutcome, CallRecord, HistoryNote
from doorlatch_core.history.search import HistoryQuery, search_history
from doorlatch_core.history.terms import format_call_summary, get_categories
from doorlatch_core.policy.decision import RuleKind, parse_rule_kind
from doorlatch_core.tool import as_object
from doorlatch_daemon.api.base import USER_ACTOR
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.status import Tone

PAGE_SIZE = 50
OUTCOME_ICONS: dict[CallOutcome, tuple[str, Tone]] = {
    "waiting": ("clock", "caution"),
    "running": ("clock", "muted"),
    "ran": ("done", "muted"),
    "failed": ("warning", "caution"),
    "blocked": ("blocked", "danger"),
    "denied": ("denied", "danger"),
    "timed-out": ("clock", "caution"),
    "withdrawn": ("denied", "muted"),
    "unknown": ("question", "caution"),
}
LATE_LABELS = {
    "allowed": _("allowed later"),
    "denied": _("denied later"),
    "spent": _("allowed later, and run"),
    "expired": _("expired"),
    "superseded": _("asked again"),
}
VIA_LABELS = {"preview": _("Doorlatch's own look"), "replay": _("run from the inbox"), "retry": _("tried again")}
RULE_LABELS = {
    RuleKind.SERVER_POLICY: _("The rule for this server"),
    RuleKind.TOOL_POLICY: _("The rule for this tool"),
    RuleKind.ARGUMENT_RULE: _("A limit on this tool"),
    RuleKind.SELF_PROTECTION: _("The guard on Doorlatch's own files"),
    RuleKind.HALTED: _("The stop on all calls"),
    RuleKind.CHANGED_TOOL: _("The check for changed tools"),
    RuleKind.KNOWN_TOOLS: _("The list of known tools"),
    "redaction marker": _("The guard on stored tokens"),
    "stored tokens unavailable": _("The guard on stored tokens"),
    "sensitive path": _("The guard on start-up and password files"),
    RuleKind.UNDECIDED: "",
}
GRANT_PREFIX = "the longer yes"  # starts the stored `decided_by` of a call that a grant allowed
GRANT_LABEL = _("Your longer yes")


class HistoryRow(NamedTuple):
    """One history entry, formatted for the list."""

    entry: CallRecord | HistoryNote
    sentence: str
    summary: str
    icon: str
    tone: Tone


class HistoryRows(NamedTuple):
    """One page of search results, and whether the whole history was searched."""

    rows: list[HistoryRow]
    is_complete: bool


class CallDetail(NamedTuple):
    """One call, formatted for the detail dialog."""

    fields: tuple[CardField, ...]
    arguments: tuple[CardField, ...]
    raw_json: str


async def load_history_rows(api: DaemonApi, query: HistoryQuery, before: int) -> HistoryRows:
    def run_search() -> HistoryRows:
        results = search_history(query, PAGE_SIZE, before)
        return HistoryRows([build_history_row(entry) for entry in results.entries], results.is_complete)

    rows = await asyncio.to_thread(run_search)
    if not rows.is_complete:
        api.history.request_index_update()
    return rows


def build_history_row(entry: CallRecord | HistoryNote) -> HistoryRow:
    if isinstance(entry, HistoryNote):
        return HistoryRow(entry, sanitize_line(entry.text), "Doorlatch", "info", "muted")
    was_allowed = "allowed" in get_categories(entry)
    outcome, decider = entry.outcome_label, _format_decider(entry)
    if decider and (was_allowed or entry.outcome in ("denied", "blocked")):
        decider = (
            decider[0].lower() + decider[1:]
            if decider.startswith(USER_ACTOR) or decider in (GRANT_LABEL, *RULE_LABELS.values())
            else decider
        )
        outcome = (_("{outcome}, allowed by {who}") if was_allowed else _("{outcome} by {who}")).format(
            outcome=outcome, who=decider
        )
    labels = (
        LATE_LABELS.get(entry.late or ""),
        VIA_LABELS.get(entry.via or ""),
        _("flagged") if entry.flagged else None,
    )
    summary = " · ".join(filter(None, (outcome, format_server_title(entry.server), *labels)))
    icon, tone = OUTCOME_ICONS[entry.outcome]
    return HistoryRow(
        entry, format_call_summary(entry), summary, icon, "accent" if was_allowed and entry.outcome == "ran" else tone
    )


def build_call_detail(call: CallRecord) -> CallDetail:
    values = {
        _("Outcome"): ", ".join(filter(None, (call.outcome_label, LATE_LABELS.get(call.late or "")))),
        _("Decided by"): _format_decider(call),
        (_("Because") if call.outcome == "blocked" else _("Asked because")): call.reason,
        _("App"): call.app,
        _("Through"): f"{format_server_title(call.server)} › {call.tool}",
        _("Took"): call.duration_ms and _("{seconds:.3f} seconds").format(seconds=call.duration_ms / 1000),
        _("Number"): ", ".join(filter(None, (str(call.id), VIA_LABELS.get(call.via or "")))),
    }
    fields = tuple(CardField(name, sanitize_line(value)) for name, value in values.items() if value)
    return CallDetail(fields, build_fields(as_object(call.arguments))[0], escape_invisible(format_json(call.arguments)))


def get_start_of_day(days_ago: int = 0) -> datetime:
    return datetime.now().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days_ago)


async def count_calls_today() -> list[Counter[ActivityCategory]]:
    """Return the call counts for each hour of today."""
    return await asyncio.to_thread(
        count_activity, [(get_start_of_day() + timedelta(hours=hour)).timestamp() for hour in range(25)]
    )


def _format_decider(call: CallRecord) -> str:
    if call.decided_by.startswith(GRANT_PREFIX):
        return GRANT_LABEL
    return RULE_LABELS.get(parse_rule_kind(call.decided_by), sanitize_line(call.decided_by))
