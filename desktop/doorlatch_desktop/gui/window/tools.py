"""The list of a server's tools."""

from functools import partial

from PySide6.QtWidgets import QLayout, QWidget

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.policies import POLICY_NAMES
from doorlatch_core.settings.model import Policy
from doorlatch_core.tool import Json
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.api.rules import is_write_allowed
from doorlatch_desktop.gui.actions import rules
from doorlatch_desktop.gui.actions.rules import ToolRow
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, build_button, build_line_field
from doorlatch_desktop.gui.widgets.layout import ContentContainer, build_banner, build_column
from doorlatch_desktop.gui.widgets.panels import build_list_panel, build_panel_row, build_section
from doorlatch_desktop.gui.widgets.text import WrappedLabel, build_badge
from doorlatch_desktop.gui.window.page import ThrottledLoader, WindowPage

EFFECT_STYLES: dict[str, tuple[str, Tone, str]] = {
    "read": (_("Reads"), "muted", ""),
    "change": (_("Changes"), "accent", _("Every AI app could then make changes with it without asking you.")),
    "delete": (_("Deletes"), "danger", _("Every AI app could then delete things with it without asking you.")),
    "sql": (_("Database"), "caution", _("Every AI app could then change or delete any data without asking you.")),
    "shell": (_("Runs commands"), "danger", _("Every AI app could then run anything at all without asking you.")),
}
INITIAL_TOOL_COUNT = 20


class ToolListWidget(QWidget):
    """A filterable list of a server's tools, each with a policy selector."""

    def __init__(self, page: WindowPage, server: str) -> None:
        super().__init__()
        self._page, self._server = page, server
        self._rows = ContentContainer()
        self._filter = build_line_field(_("Find a tool"), placeholder=_("Find a tool"))
        self._filter.setFixedWidth(200)
        hint = _("Block refuses a tool. Hide also keeps AI apps from seeing it.")
        self.setLayout(build_section(_("Tools"), self._rows, hint=hint, end=[self._filter]))
        self.load_tools()

    def load_tools(self) -> None:
        self._filter.hide()
        self._rows.set_content(build_banner(_("Asking the server what it offers…"), "muted", icon="clock"))
        self._page.daemon.run_operation(
            lambda api: api.servers.list_tools(self._server), self._on_loaded, self._on_failed, self
        )

    def _on_failed(self, reason: str) -> None:
        text = _("Its tools cannot be listed. {reason}").format(reason=escape_invisible(reason[:1000]))
        self._rows.set_content(build_banner(text, "muted", build_button(_("Try again"), self.load_tools)))

    def _on_loaded(self, definitions: list[Json]) -> None:
        load = partial(rules.load_tool_rows, name=self._server, definitions=definitions)
        loader = ThrottledLoader(self._page, load, self._build_list, self._page.daemon.view_changed)
        self._filter.textChanged.connect(loader.force_refresh)
        self._filter.setVisible(len(definitions) > INITIAL_TOOL_COUNT // 2)
        self._rows.set_content(build_column(loader))

    def _build_list(self, tools: list[ToolRow]) -> QWidget:
        filter_text = self._filter.text().casefold().strip()
        matches = [tool for tool in tools if filter_text in f"{tool.title} {tool.name} {tool.description}".casefold()]
        if not matches:
            return WrappedLabel(_("No tool matches that.") if tools else _("This server offers no tools."), "muted")
        return build_list_panel(matches, self._build_tool_row, INITIAL_TOOL_COUNT)

    def _build_tool_row(self, tool: ToolRow) -> QLayout:
        options: dict[Policy | None, str] = {None: tool.default_label}
        options.update(rules.TOOL_POLICIES.items())
        if tool.policy and tool.policy not in options:
            options[tool.policy] = POLICY_NAMES[tool.policy]
        if tool.is_disabled:
            options = {tool.policy: _("Switched off")}
        name = _("The rule for {tool}").format(tool=tool.title)
        policy_box = ChoiceBox(name, options, tool.policy, partial(self._on_policy_selected, tool))
        policy_box.setFixedWidth(max(170, policy_box.sizeHint().width()))
        policy_box.setEnabled(not tool.is_disabled)
        remove_limits = partial(self._confirm_limit_removal, tool)
        text, tone, _risk = EFFECT_STYLES[tool.effect]
        return build_panel_row(
            tool.title,
            tool.description and f"“{tool.description}”",
            *tool.limits,
            " ".join((_("Set by your organisation:"), *tool.managed_limits)) if tool.managed_limits else "",
            end=[
                build_button(_("Reset…"), remove_limits, "link", name) if tool.limits else None,
                build_badge(text, tone),
                policy_box,
            ],
        )

    def _on_policy_selected(self, tool: ToolRow, policy: Policy | None) -> None:
        def save_policy(api: DaemonApi) -> None:
            api.rules.set_tool_policy(self._server, tool.name, policy)

        if (risk := EFFECT_STYLES[tool.effect][2]) and is_write_allowed(policy):
            self._page.confirm_operation(
                _("Always allow “{tool}”?").format(tool=tool.title), risk, _("Always allow"), save_policy
            )
        else:
            self._page.run_operation(save_policy)

    def _confirm_limit_removal(self, tool: ToolRow) -> None:
        self._page.confirm_operation(
            _("Remove the limits on “{tool}”?").format(tool=tool.title),
            _("If it was allowed within those limits, it goes back to the server's usual rule."),
            _("Remove them"),
            lambda api: api.rules.remove_tool_limits(self._server, tool.name),
        )
