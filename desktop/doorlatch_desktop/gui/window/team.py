"""The team page."""

from functools import partial

from PySide6.QtWidgets import QLayout

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import SlackSettings
from doorlatch_daemon.api.team import read_slack_manifest
from doorlatch_daemon.messages.team import (
    AuditExportState,
    ManagedRulesView,
    SlackConnectionState,
    SlackState,
    TeamView,
)
from doorlatch_desktop.gui.actions.team import SlackForm, save_audit_export_form, save_slack_form
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, build_button, build_line_field
from doorlatch_desktop.gui.widgets.form import (
    CheckBoxGroup,
    build_browse_button,
    build_copy_button,
    build_labelled_field,
)
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import LayoutItem, build_banner, build_column, build_row
from doorlatch_desktop.gui.widgets.panels import build_list_panel, build_panel, build_panel_row, build_section
from doorlatch_desktop.gui.widgets.text import WrappedLabel, build_badge
from doorlatch_desktop.gui.window.page import GAP, ThrottledLoader, WindowPage, WindowShell, build_heading
from doorlatch_desktop.gui.window.settings import format_duration

SLACK_STATES: dict[SlackConnectionState, tuple[str, Tone]] = {
    "connecting": (_("Connecting"), "caution"),
    "connected": (_("Connected"), "accent"),
    "failed": (_("Not working"), "danger"),
}
DELAY_OPTIONS_SECONDS = (0, 10, 20, 30)


class TeamPage(WindowPage):
    """The page for managed rules, Slack approvals and audit export."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        detail = _("For working with others. All of it is off until you set it up.")
        self.set_items(
            build_heading(_("Team"), detail),
            ThrottledLoader(self, lambda api: api.team.get_view(), self._build_content, self.daemon.view_changed),
        )

    def _build_content(self, team: TeamView) -> QLayout:
        return build_column(
            _build_organisation_section(team.managed_rules),
            self._build_slack_section(team.slack),
            self._build_export_section(team.exports),
            gap=GAP,
        )

    def _build_slack_section(self, slack: SlackState) -> QLayout:
        icon = Icon("team", "muted", 18, disc=34)
        if slack.state == "off":
            detail = _("The same card goes to a channel, where people whom you list can answer it.")
            line = build_panel_row(
                _("Let colleagues answer"), detail, icon=icon, end=[build_button(_("Set up…"), self._show_slack_dialog)]
            )
        else:
            end: list[LayoutItem] = [
                build_badge(*SLACK_STATES[slack.state]),
                build_button(_("Turn off"), partial(self.run_operation, lambda api: api.team.turn_off_slack()), "link"),
                build_button(_("Change…"), self._show_slack_dialog, description="Slack"),
            ]
            line = build_panel_row(_("Cards also go to Slack"), sanitize_line(slack.text), icon=icon, end=end)
        return build_section(_("Approvals in Slack"), build_panel(line))

    def _build_export_section(self, exports: tuple[AuditExportState, ...]) -> QLayout:
        def build_item(export: AuditExportState) -> QLayout:
            state = build_badge(_("Not working"), "danger") if export.error_message else build_badge(_("On"), "accent")
            return build_panel_row(
                _("To a file") if export.kind == "file" else _("To a log collector"),
                *(sanitize_line(value) for value in (export.location, export.error_message) if value),
                icon=Icon("lock" if export.required else "clock", "muted", 18, disc=34),
                end=[build_badge(_("Set by your organisation"), "muted") if export.required else None, state],
            )

        title = _("Copies of the history")
        if exports:
            return build_section(
                title,
                build_list_panel(exports, build_item),
                end=[build_button(_("Change…"), self._show_export_dialog, "link", title)],
            )
        detail = _("Send every call to a file, or to your company's log collector (OpenTelemetry).")
        set_up = build_button(_("Set up…"), self._show_export_dialog, description=title)
        return build_section(
            title,
            build_panel(build_panel_row(_("Keep a copy"), detail, icon=Icon("clock", "muted", 18, 34), end=[set_up])),
        )

    def _show_slack_dialog(self) -> None:
        stored = self.daemon.view.settings.slack
        current, keep_hint = stored or SlackSettings("", ()), _("Leave empty to keep the stored one")
        bot = build_line_field(_("Bot User OAuth Token"), placeholder=keep_hint if stored else "xoxb-…", secret=True)
        app = build_line_field(_("App-Level Token"), placeholder=keep_hint if stored else "xapp-…", secret=True)
        channel = build_line_field(_("Channel ID"), current.channel, "C012AB3CD")
        approvers = build_line_field(_("Who may answer"), ", ".join(current.approvers), "U012AB3CD, U045EF6GH")
        later = _("If I have not answered within {time}")
        delays = {
            seconds: later.format(time=format_duration(seconds)) if seconds else _("At once")
            for seconds in sorted({*DELAY_OPTIONS_SECONDS, current.after_seconds})
        }
        delay = ChoiceBox(_("Send a card"), delays, current.after_seconds)
        previews = CheckBoxGroup(
            {True: _("Also send previews, which show parts of files and rows")}, [current.previews]
        )
        steps = _("At api.slack.com/apps, create an app from this manifest, install it, and invite it to a channel.")
        form = self.create_form(
            _("Approvals in Slack"),
            build_row(
                WrappedLabel(steps), build_copy_button(_("Copy the manifest"), read_slack_manifest()), gap=14, grow=0
            ),
            build_row(build_labelled_field(bot), build_labelled_field(app), gap=12),
            build_labelled_field(channel, _("In Slack, it is at the foot of the channel's details.")),
            build_labelled_field(approvers, _("In Slack, open each person's profile and choose Copy member ID.")),
            build_labelled_field(delay),
            previews,
        )

        def on_submit() -> None:
            values = SlackForm(
                channel.text(), approvers.text(), delay.value, any(previews.checked_values), bot.text(), app.text()
            )
            form.run_operation(partial(save_slack_form, form=values))

        form.show_with_submit(_("Save"), on_submit)

    def _show_export_dialog(self) -> None:
        current = self.daemon.view.settings.audit
        file = build_line_field(_("A file"), current.file or "", _("None"))
        endpoint = build_line_field(
            _("A log collector"), current.otlp_endpoint or "", "https://collector.example.com:4318"
        )
        header = build_line_field(_("Its header"), next(iter(current.otlp_headers), "Authorization"))
        token = build_line_field(
            _("Its token"), placeholder=_("Unchanged") if current.otlp_headers else _("None"), secret=True
        )
        form = self.create_form(
            _("Copies of the history"),
            WrappedLabel(_("Copies are masked as the history is. Leave a field empty for no copy there.")),
            build_labelled_field(
                file, _("One line for each call, as JSON Lines."), build_browse_button(file, "doorlatch.jsonl")
            ),
            build_labelled_field(endpoint, _("The address that takes OpenTelemetry logs over HTTP.")),
            build_row(build_labelled_field(header), build_labelled_field(token), gap=12),
        )

        def on_submit() -> None:
            values = (file.text(), endpoint.text(), header.text(), token.text())
            form.run_operation(lambda api: save_audit_export_form(api, *values))

        form.show_with_submit(_("Save"), on_submit)


def _build_organisation_section(organisation: ManagedRulesView | None) -> QLayout | None:
    if organisation is None:
        return None
    rules = build_list_panel(
        organisation.rules, lambda rule: build_panel_row(rule.label, rule.value, icon=Icon("lock"))
    )
    return build_section(
        _("Set by {organisation}").format(organisation=organisation.name),
        build_banner(sanitize_line(organisation.error_message), "danger") if organisation.error_message else None,
        rules if organisation.rules else None,
        hint=_("Your own rules can be stricter than these, but not looser."),
    )


PAGE_CLASS = TeamPage
