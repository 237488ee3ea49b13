"""Summarises the daemon's view for the tray icon and the home page."""

from typing import Literal, NamedTuple

from doorlatch_core.base.i18n import _, ngettext
from doorlatch_daemon.messages.view import DaemonView, Prompt

Tone = Literal["accent", "caution", "danger", "muted"]


class StatusSummary(NamedTuple):
    """The overall state, with the number of pending prompts and a one-line description."""

    state: Literal["idle", "waiting", "attention", "stopped"]
    pending_count: int
    text: str


def is_popup_prompt(prompt: Prompt) -> bool:
    """Return whether `prompt` appears in the popup. Other prompts appear only in the inbox."""
    return prompt.kind == "call" or (prompt.kind == "question" and not prompt.postponed)


def summarize_status(view: DaemonView) -> StatusSummary:
    pending_count = sum(map(is_popup_prompt, view.prompts))
    if view.is_stopped:
        return StatusSummary("stopped", 0, _("Everything is stopped"))
    if pending_count:
        text = ngettext("{count} request is waiting for you", "{count} requests are waiting for you", pending_count)
        return StatusSummary("waiting", pending_count, text.format(count=pending_count))
    if view.health_issues:
        return StatusSummary("attention", 0, _("Doorlatch needs your attention"))
    if inbox_count := len(view.prompts):
        text = ngettext("{count} item is in your inbox", "{count} items are in your inbox", inbox_count)
        return StatusSummary("idle", 0, text.format(count=inbox_count))
    return StatusSummary("idle", 0, _("Nothing is waiting"))
