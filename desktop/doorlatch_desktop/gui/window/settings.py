"""The settings page."""

import asyncio
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QLayout

from doorlatch_core import __version__
from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.formatting import format_outcome
from doorlatch_core.base.i18n import _, ngettext
from doorlatch_core.install import autostart
from doorlatch_core.settings.model import Settings
from doorlatch_daemon.api.http import HttpAccessStatus
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.actions.protection import build_practice_prompt
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, Switch, build_button
from doorlatch_desktop.gui.widgets.form import build_copy_button
from doorlatch_desktop.gui.widgets.layout import build_banner, build_column
from doorlatch_desktop.gui.widgets.panels import build_panel, build_panel_row, build_section
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.page import GAP, ThrottledLoader, WindowPage, WindowShell, build_heading

TIMEOUT_OPTIONS_SECONDS = (30, 50, 120, 300, 900)
RETENTION_OPTIONS_DAYS = (30, 90, 365)


class SettingsPageState(NamedTuple):
    """The values that the settings page displays."""

    settings: Settings
    starts_at_login: bool
    http: HttpAccessStatus


async def load_page_state(api: DaemonApi) -> SettingsPageState:
    return SettingsPageState(api.settings.current, await asyncio.to_thread(autostart.is_enabled), api.http.get_status())


def format_duration(seconds: float) -> str:
    if seconds >= 60 and seconds % 60 == 0:
        return ngettext("{count:g} minute", "{count:g} minutes", int(seconds // 60)).format(count=seconds // 60)
    return ngettext("{count:g} second", "{count:g} seconds", int(seconds)).format(count=seconds)


def build_switch_row(title: str, detail: str, is_checked: bool, callback: Callable[[bool], object]) -> QLayout:
    return build_panel_row(title, detail, end=[Switch(title, is_checked, callback)])


class SettingsPage(WindowPage):
    """The page for approval options, history retention, HTTP access and undoing the set-up."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        self.set_items(
            build_heading(_("Settings")),
            ThrottledLoader(self, load_page_state, self._build_content, self.daemon.view_changed),
        )

    def _build_content(self, state: SettingsPageState) -> QLayout:
        at_login = build_switch_row(
            _("Start when I log in"),
            _("Otherwise Doorlatch starts when an AI app first needs it."),
            state.starts_at_login,
            lambda is_enabled: self.run_operation(lambda _api: asyncio.to_thread(autostart.set_enabled, is_enabled)),
        )
        undo = build_panel_row(
            _("Undo the set-up"),
            _("Put your AI apps back as they were before Doorlatch."),
            end=[build_button(_("Undo…"), self._preview_undo)],
        )
        quit_row = build_panel_row(
            _("Doorlatch {version}").format(version=__version__),
            _("Closing this window leaves it running."),
            end=[build_button(_("Quit Doorlatch"), self.daemon.ended.emit)],
        )
        return build_column(
            build_section(
                _("General"), build_panel(at_login, self._build_retention_row(state.settings.history.keep_days))
            ),
            build_section(_("Approval cards"), build_panel(*self._build_card_rows(state.settings))),
            build_section(_("Advanced"), build_panel(*self._build_http_rows(state), undo, quit_row)),
            gap=GAP,
        )

    def _build_card_rows(self, settings: Settings) -> list[QLayout]:
        seconds, title = settings.approvals.timeout_seconds, _("Time to answer")
        options = {option: format_duration(option) for option in sorted({*TIMEOUT_OPTIONS_SECONDS, seconds})}
        timeout_box = ChoiceBox(title, options, seconds, partial(self._set_value, ("approvals", "timeout_seconds")))
        practise = build_button(
            _("Show one"), lambda: self.shell.cards.show_practice_prompt(build_practice_prompt(), self, lambda _: None)
        )
        sound = partial(self._set_value, ("approvals", "sound"))
        return [
            build_panel_row(
                title, _("With no answer, the change is not made. Some apps wait only a minute."), end=[timeout_box]
            ),
            build_switch_row(_("Play a sound"), _("When a card appears."), settings.approvals.sound, sound),
            build_panel_row(_("Practice card"), _("Try answering, with nothing at stake."), end=[practise]),
        ]

    def _build_retention_row(self, days: int | None) -> QLayout:
        def on_selected(selected_days: int | None) -> None:
            def save_retention(api: DaemonApi) -> None:
                api.settings.update({("history", "keep_days"): selected_days})

            if selected_days is None or (days is not None and selected_days >= days):
                self.run_operation(save_retention)
                return
            detail = _(
                "Anything dated before {date:%d %B %Y} is erased now, and older calls from then on. "
                "That cannot be undone; you can export them first."
            ).format(date=date.today() - timedelta(days=selected_days))
            self.confirm_operation(
                _("Keep only the last {days}?").format(days=options[selected_days]),
                detail,
                _("Erase older"),
                save_retention,
            )

        options: dict[int | None, str] = {None: _("For ever")}
        for option in sorted({*RETENTION_OPTIONS_DAYS, days or RETENTION_OPTIONS_DAYS[0]}):
            options[option] = ngettext("{count} day", "{count} days", option).format(count=option)
        title = _("Keep the history")
        choices = ChoiceBox(title, options, None if self.daemon.config_file else days, on_selected)
        choices.setEnabled(self.daemon.config_file is None)  # a --config file's retention is ignored
        return build_panel_row(
            title, _("Anything older is erased. The rest can still be shown to be intact."), end=[choices]
        )

    def _build_http_rows(self, state: SettingsPageState) -> list[QLayout]:
        switch = build_switch_row(
            _("Let apps connect by address"),
            state.http.error_message
            or _("For apps that connect over HTTP. Only from this computer, and only with the token."),
            state.http.is_enabled,
            lambda is_enabled: self.run_operation(lambda api: api.http.set_enabled(is_enabled)),
        )
        if not state.http.url:
            return [switch]
        replace = partial(
            self.confirm_operation,
            _("Make a new token?"),
            _("Apps that have the old one lose their connection until you give them the new one."),
            _("Make a new token"),
            lambda api: api.http.replace_token(),
        )
        token = [
            build_button(_("Make a new one…"), replace, "link"),
            build_copy_button(_("Copy"), state.http.token, _("Token")),
        ]
        return [
            switch,
            build_panel_row(
                _("Address"), state.http.url, end=[build_copy_button(_("Copy"), state.http.url, _("Address"))]
            ),
            build_panel_row(_("Token"), _("The app may call it a bearer token."), end=token),
        ]

    def _set_value(self, path: tuple[str, ...], value: object) -> None:
        self.run_operation(lambda api: api.settings.update({path: value}))

    def _preview_undo(self) -> None:
        self.daemon.run_operation(lambda api: api.apps.preview_undo(), self._show_undo_dialog, owner=self)

    def _show_undo_dialog(self, preview: SetupOutcome) -> None:
        lines = "\n".join(format_outcome(preview, _("To put back")))
        if not preview.changed:
            title = (
                _("The set-up cannot be undone yet") if preview.error_messages else _("There is nothing to put back")
            )
            self.create_form(title, WrappedLabel(lines) if lines else None, close_label=_("Close")).show_dialog()
            return
        warning = _("Tokens go back into the apps' files, and changes will no longer ask you.")
        form = self.create_form(_("Undo the set-up?"), WrappedLabel(lines), build_banner(warning, "caution"))
        on_success = partial(self.show_outcome, success_message=_("The set-up was undone."))
        form.show_with_submit(
            _("Undo it"),
            lambda: form.run_operation(lambda api: api.apps.undo_setup(), on_success),
            "destructive",
        )


PAGE_CLASS = SettingsPage
