"""The servers page."""

from functools import partial

from PySide6.QtWidgets import QLayout, QWidget

from doorlatch_core.approvals.grants import Grant
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.policies import POLICY_NAMES
from doorlatch_desktop.gui.actions.servers import ServerRow, load_server_rows
from doorlatch_desktop.gui.actions.settings import list_tokens
from doorlatch_desktop.gui.actions.suggestions import list_suggestions
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.panels import (
    LayoutButton,
    build_empty_state,
    build_list_panel,
    build_panel_row,
    build_section,
)
from doorlatch_desktop.gui.widgets.text import build_badge
from doorlatch_desktop.gui.window.add_server import show_snippet_dialog
from doorlatch_desktop.gui.window.page import ThrottledLoader, WindowPage, WindowShell, build_heading, format_timestamp
from doorlatch_desktop.gui.window.suggestions import build_suggestions_section
from doorlatch_desktop.gui.window.tokens import build_tokens_section


class ServersPage(WindowPage):
    """The page that lists the servers, active grants, suggested rules and stored tokens."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        changed = self.daemon.view_changed
        add = build_button(_("Add a server…"), partial(show_snippet_dialog, self), "primary")
        self.set_items(
            build_heading(_("Servers"), _("A server lets an AI app work with your files, mail or data."), add),
            ThrottledLoader(self, load_server_rows, self._build_server_list, changed),
            ThrottledLoader(self, lambda api: api.get_view().grants, self._build_grants_section, changed),
            ThrottledLoader(self, list_suggestions, partial(build_suggestions_section, self), changed),
            ThrottledLoader(self, list_tokens, partial(build_tokens_section, self), changed),
        )

    def _build_server_list(self, rows: list[ServerRow]) -> QWidget | QLayout:
        def build_item(server: ServerRow) -> QWidget:
            rule = POLICY_NAMES[server.settings.policy]
            if any(tool.policy for tool in server.settings.tools.values()):
                rule = _("{rule}, except tools with their own rule").format(rule=rule)
            if server.managed_limits:
                rule = _("{rule} · limited by your organisation").format(rule=rule)
            icon = "globe" if server.settings.url else "cookie" if server.settings.builtin else "server"
            end = [build_badge(server.state, server.tone), Icon("next", "faint", 16)]
            content = build_panel_row(server.title, rule, icon=Icon(icon, "muted", 18, disc=34), end=end)
            return LayoutButton(
                f"{server.title}: {server.state}", content, partial(self.shell.open_page, "server", server.name)
            )

        detail = _("Protect an AI app under Home to bring its servers here, or add one from its instructions.")
        return build_list_panel(rows, build_item) if rows else build_empty_state("server", _("No servers yet"), detail)

    def _build_grants_section(self, grants: tuple[Grant, ...]) -> QLayout | None:
        def build_item(grant: Grant) -> QLayout:
            until = (
                _("Until {time}").format(time=format_timestamp(grant.expires_at))
                if grant.expires_at
                else _("Until the app closes")
            )
            text = _("{app} may use {scope}").format(app=sanitize_line(grant.app), scope=grant.scope)
            revoke = build_button(
                _("Revoke"),
                lambda: self.run_operation(lambda api: api.approvals.revoke_grant(grant.id)),
                description=text,
            )
            return build_panel_row(text, until, icon=Icon("clock", "accent", 18, disc=34), end=[revoke])

        return build_section(_("Allowed for a while"), build_list_panel(grants, build_item)) if grants else None


PAGE_CLASS = ServersPage
