"""The list of suggested rules. Accepting one requires a confirmation."""

import asyncio
from functools import partial

from PySide6.QtWidgets import QLayout

from doorlatch_core.base.i18n import _
from doorlatch_daemon.api.suggestions import RuleSuggestion
from doorlatch_desktop.gui.actions.suggestions import decline_suggestion, format_suggestion_scope
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.panels import build_list_panel, build_panel_row, build_section
from doorlatch_desktop.gui.window.page import WindowPage


def build_suggestions_section(page: WindowPage, suggestions: list[RuleSuggestion]) -> QLayout | None:
    def on_accept(suggestion: RuleSuggestion) -> None:
        detail = _("Every AI app could then use {scope} without asking you. Each use is still in the history.")
        scope = format_suggestion_scope(suggestion)
        page.confirm_operation(
            _("Always allow this?"),
            detail.format(scope=scope),
            _("Always allow"),
            lambda api: api.rules.accept_suggestion(suggestion),
            variant="primary",
        )

    def on_decline(suggestion: RuleSuggestion) -> None:
        page.run_operation(lambda _api: asyncio.to_thread(decline_suggestion, suggestion))

    def build_item(suggestion: RuleSuggestion) -> QLayout:
        scope = format_suggestion_scope(suggestion)
        answers = [
            build_button(_("No, thanks"), partial(on_decline, suggestion), "link", scope),
            build_button(_("Always allow…"), partial(on_accept, suggestion), description=scope),
        ]
        reason = _("You have said yes {count} times in a row.").format(count=suggestion.approval_count)
        return build_panel_row(scope, reason, icon=Icon("bulb", "accent", 18, disc=34), end=answers)

    return build_section(_("Suggested rules"), build_list_panel(suggestions, build_item)) if suggestions else None
