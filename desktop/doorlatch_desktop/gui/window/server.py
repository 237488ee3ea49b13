"""The page of one server."""

from functools import partial

from PySide6.QtWidgets import QLayout

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.policies import POLICY_NAMES
from doorlatch_core.settings.model import Policy
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_daemon.api.rules import is_write_allowed
from doorlatch_desktop.gui.actions import rules
from doorlatch_desktop.gui.actions.servers import (
    LaunchForm,
    ServerRow,
    build_launch_form,
    format_launch_summary,
    load_server_rows,
    save_launch_form,
)
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, build_button, build_line_field, build_text_field
from doorlatch_desktop.gui.widgets.form import build_copy_button, build_labelled_field
from doorlatch_desktop.gui.widgets.layout import STRETCH, build_banner, build_column, build_row
from doorlatch_desktop.gui.widgets.panels import build_empty_state, build_panel, build_panel_row
from doorlatch_desktop.gui.widgets.text import WrappedLabel, build_badge
from doorlatch_desktop.gui.window.add_server import AppCheckBoxGroup
from doorlatch_desktop.gui.window.page import GAP, ThrottledLoader, WindowPage, WindowShell, build_heading
from doorlatch_desktop.gui.window.tokens import build_tokens_section
from doorlatch_desktop.gui.window.tools import ToolListWidget

MAX_LOG_LENGTH = 30_000


class ServerPage(WindowPage):
    """The page that shows one server's state, sign-in, tokens, policy and tools."""

    def __init__(self, shell: WindowShell, name: str) -> None:
        super().__init__(shell)
        self.name = name
        self.tool_list = ToolListWidget(self, name)
        back = build_row(
            build_button(_("\N{LEFTWARDS ARROW} All servers"), partial(shell.open_page, "servers"), "link"), STRETCH
        )
        self.set_items(
            build_column(
                back, ThrottledLoader(self, self._load_server, self._build_content, self.daemon.view_changed), gap=6
            ),
            self.tool_list,
        )

    def _load_server(self, api: DaemonApi) -> ServerRow | None:
        return next((server for server in load_server_rows(api) if server.name == self.name), None)

    def _build_content(self, server: ServerRow | None) -> QLayout:
        self.tool_list.setHidden(server is None)
        if server is None:
            return build_empty_state("server", _("This server is gone"), _("It is no longer in Doorlatch's settings."))
        policy = server.settings.policy
        options = {option: POLICY_NAMES[option] for option in (*rules.SERVER_POLICIES, policy)}
        policy_box = ChoiceBox(_("Its usual rule"), options, policy, partial(self._on_policy_selected, server))
        managed = " ".join((_("Set by your organisation:"), *server.managed_limits))
        edit_button = (
            build_button(_("Change…"), partial(self._show_edit_dialog, server)) if not server.settings.builtin else None
        )
        actions = build_row(
            build_button(_("Show its log"), self._show_log, "link"),
            build_button(_("Give it to an AI app…"), self._show_add_to_apps_dialog, "link"),
            STRETCH,
            build_button(_("Remove this server…"), partial(self._confirm_removal, server), "link"),
            gap=18,
            margins=(2, 0, 2, 0),
        )
        return build_column(
            build_heading(server.title, "", build_badge(server.state, server.tone)),
            build_banner(server.error_message, server.tone) if server.error_message else None,
            build_banner(managed, "muted", icon="lock") if server.managed_limits else None,
            build_panel(
                build_panel_row(
                    _("Its usual rule"), _("For every tool that has no rule of its own."), end=[policy_box]
                ),
                self._build_sign_in_row(server),
                build_panel_row(_("What it is"), format_launch_summary(server.settings), end=[edit_button]),
            ),
            actions,
            build_column(tokens, margins=(0, GAP - 12, 0, 0))
            if (tokens := build_tokens_section(self, server.tokens))
            else None,
            gap=12,
        )

    def _build_sign_in_row(self, server: ServerRow) -> QLayout | None:
        def sign_out() -> None:
            self.run_operation(lambda api: api.servers.sign_out(self.name))

        if server.is_signed_in is None:
            return None
        if server.is_signed_in:
            return build_panel_row(_("You are signed in"), end=[build_button(_("Sign out"), sign_out)])
        sign_in = build_button(_("Sign in"), self._sign_in, "primary" if server.error_message else "")
        return build_panel_row(_("You are not signed in"), _("Signing in opens your web browser."), end=[sign_in])

    def _sign_in(self) -> None:
        detail = _("Doorlatch has opened the service's own page there. This closes by itself when you are done.")
        form = self.create_form(_("Sign in, in your web browser"), WrappedLabel(detail)).show_dialog()
        form.run_operation(lambda api: api.servers.sign_in(self.name), can_cancel=True)
        form.accepted.connect(self.tool_list.load_tools)

    def _on_policy_selected(self, server: ServerRow, policy: Policy) -> None:
        def save_policy(api: DaemonApi) -> None:
            api.rules.set_server_policy(self.name, policy)

        if is_write_allowed(policy) and not is_write_allowed(server.settings.policy):
            title = _("Allow everything on {server}?").format(server=server.title)
            detail = _("Every AI app could then change and delete things through it without asking you.")
            self.confirm_operation(title, detail, _("Allow everything"), save_policy)
        else:
            self.run_operation(save_policy)

    def _show_edit_dialog(self, server: ServerRow) -> None:
        displayed, is_remote = build_launch_form(server.settings), bool(server.settings.url)
        target = build_line_field(_("Web address") if is_remote else _("Program"), displayed.target)
        arguments = build_text_field(_("What it is started with"), displayed.arguments, height=90)
        variables = build_text_field(_("Headers") if is_remote else _("Variables"), displayed.variables, height=70)
        limit = build_line_field(_("Most calls in a minute"), displayed.calls_per_minute, _("No limit"))
        form = self.create_form(
            _("Change the server {server}").format(server=server.title),
            build_labelled_field(target),
            None
            if is_remote
            else build_labelled_field(arguments, _("One on each line, such as a folder that it may use.")),
            build_labelled_field(
                variables, _("One on each line, as NAME=value. For a token, write NAME=${secret:any-name}.")
            ),
            build_labelled_field(limit),
        )

        def on_submit() -> None:
            values = LaunchForm(target.text(), arguments.toPlainText(), variables.toPlainText(), limit.text())
            form.run_operation(
                partial(save_launch_form, name=self.name, form=values), lambda _result: self.tool_list.load_tools()
            )

        form.show_with_submit(_("Save"), on_submit)

    def _show_log(self) -> None:
        def show_dialog(log: str) -> None:
            text = escape_invisible(log[-MAX_LOG_LENGTH:])
            field = build_text_field(_("The server's log"), text, _("It has printed nothing."), 340, read_only=True)
            field.moveCursor(field.textCursor().MoveOperation.End)
            note = build_row(
                WrappedLabel(_("These are the server's own words."), "small"),
                build_copy_button(_("Copy"), text),
                grow=0,
            )
            self.create_form(_("What the server printed lately"), field, note, close_label=_("Close")).show_dialog()

        self.daemon.run_operation(lambda api: api.servers.read_log(self.name), show_dialog, owner=self)

    def _show_add_to_apps_dialog(self) -> None:
        def show_dialog(apps: list[str]) -> None:
            app_boxes = AppCheckBoxGroup(apps)
            form = self.create_form(_("Give this server to AI apps"), app_boxes.build_field())

            def on_submit() -> None:
                selected_apps = app_boxes.checked_values
                on_success = partial(self.show_outcome, success_message=_("Done."))
                form.run_operation(lambda api: api.apps.add_to_apps(self.name, selected_apps), on_success)

            form.show_with_submit(
                _("Give it"),
                on_submit,
            )

        self.daemon.run_operation(lambda api: api.apps.list_installed_apps(), show_dialog, owner=self)

    def _confirm_removal(self, server: ServerRow) -> None:
        def on_removed(outcome: SetupOutcome) -> None:
            self.show_outcome(outcome, _("The server was removed."))
            self.shell.open_page("servers")

        self.confirm_operation(
            _("Remove the server {server}?").format(server=server.title),
            _("It is taken out of Doorlatch and out of your AI apps. Its history and its tokens stay."),
            _("Remove it"),
            lambda api: api.apps.remove_server(self.name),
            on_removed,
        )


PAGE_CLASS = ServerPage
