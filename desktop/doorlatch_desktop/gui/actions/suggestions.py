"""View models of the suggested rules."""

import asyncio

from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.sentence import sanitize_label
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.api.suggestions import RuleSuggestion
from doorlatch_desktop.gui.actions.rules import format_tool_title
from doorlatch_desktop.gui.actions.window_state import load_window_state, update_window_state


async def list_suggestions(api: DaemonApi) -> list[RuleSuggestion]:
    window_state = await asyncio.to_thread(load_window_state)
    return await api.rules.list_suggestions(window_state.declined_suggestions)


def format_suggestion_scope(suggestion: RuleSuggestion) -> str:
    tool = format_tool_title(suggestion.tool)
    if directories := sorted({sanitize_label(directory, 120) for _name, directory in suggestion.directories}):
        return _("“{tool}” inside {directory}").format(tool=tool, directory=format_list(directories))
    return _("“{tool}” on {server}").format(tool=tool, server=sanitize_label(suggestion.server))


def decline_suggestion(suggestion: RuleSuggestion) -> None:
    update_window_state(
        declined_suggestions=(*load_window_state().declined_suggestions, (suggestion.server, suggestion.tool))
    )
