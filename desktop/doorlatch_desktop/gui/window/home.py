"""The home page."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QLayout

from doorlatch_core.app_setup.formatting import SERVER_STATES
from doorlatch_core.app_setup.status import AppStatus
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _, ngettext
from doorlatch_core.history.activity import ActivityCategory
from doorlatch_core.secrets.keys import BACKEND_ERRORS
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.actions.history import count_calls_today
from doorlatch_desktop.gui.actions.protection import ProtectionHeadline, build_headline
from doorlatch_desktop.gui.actions.servers import load_server_rows
from doorlatch_desktop.gui.actions.suggestions import list_suggestions
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import build_column, build_row
from doorlatch_desktop.gui.widgets.panels import build_list_panel, build_panel_row, build_section
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.chart import build_activity_panel
from doorlatch_desktop.gui.window.page import ThrottledLoader, WindowPage, WindowShell
from doorlatch_desktop.gui.window.protect import build_app_row
from doorlatch_desktop.gui.window.suggestions import build_suggestions_section


class AttentionItem(NamedTuple):
    """One row of the home page's attention list, with an optional button."""

    icon: str
    tone: Tone
    text: str
    label: str = ""
    page: tuple[str, ...] = ()  # if empty, the button unlocks the keyring


async def load_headline(api: DaemonApi) -> ProtectionHeadline:
    return build_headline(api.get_view(), await api.apps.get_statuses(), api.settings.uses_default_file)


def load_attention_items(api: DaemonApi) -> list[AttentionItem]:
    view = api.get_view()
    items = [
        AttentionItem("warning", "danger", sanitize_line(health_issue), *_choose_remediation(health_issue))
        for health_issue in view.health_issues
    ]
    if count := len(view.prompts):
        text = ngettext(
            "{count} item in your inbox needs an answer.", "{count} items in your inbox need answers.", count
        )
        items.append(AttentionItem("inbox", "caution", text.format(count=count), _("Open the inbox"), ("inbox",)))
    for server in load_server_rows(api):
        if server.error_message and server.error_message not in view.health_issues:
            is_named = f" {server.name} " in server.error_message
            text = server.error_message if is_named else f"{server.title}: {server.error_message}"
            items.append(AttentionItem("server", server.tone, text, _("Look at it"), ("server", server.name)))
    return items


def _choose_remediation(health_issue: str) -> tuple[str, tuple[str, ...]]:
    if health_issue == BACKEND_ERRORS["locked"]:
        return _("Unlock…"), ()
    return (_("Open the history"), ("history",)) if _("history") in health_issue else ("", ())


class HomePage(WindowPage):
    """The page that shows the protection status, items that need attention, and today's activity."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        daemon = self.daemon
        self.set_items(
            ThrottledLoader(self, load_headline, self._build_headline, daemon.view_changed, daemon.apps_changed),
            ThrottledLoader(self, load_attention_items, self._build_attention_section, daemon.view_changed),
            ThrottledLoader(
                self,
                lambda _api: count_calls_today(),
                self._build_activity_section,
                daemon.history_appended,
                daemon.history_indexed,
            ),
            ThrottledLoader(
                self,
                lambda api: api.apps.get_statuses(),
                self._build_apps_section,
                daemon.apps_changed,
            ),
            ThrottledLoader(self, list_suggestions, partial(build_suggestions_section, self), daemon.view_changed),
        )

    def _build_headline(self, status: ProtectionHeadline) -> QLayout:
        label, callback = {
            "protect": (_("Protect…"), partial(self.shell.open_page, "protect")),
            "resume": (_("Allow calls again"), partial(self.daemon.set_stopped, False)),
            "add": (_("Go to Servers"), partial(self.shell.open_page, "servers")),
        }.get(status.action, ("", None))
        labels = build_column(WrappedLabel(status.title, "title"), WrappedLabel(status.detail, "muted"), gap=2)
        action = build_button(label, callback, "primary") if callback else None
        return build_row(
            Icon(status.icon, status.tone, 30, disc=56), labels, action, gap=16, margins=(0, 4, 0, 0), grow=1
        )

    def _build_attention_section(self, items: list[AttentionItem]) -> QLayout | None:
        def build_item(item: AttentionItem) -> QLayout:
            callback = partial(self.shell.open_page, *item.page) if item.page else self._unlock_keys
            action_button = build_button(item.label, callback, description=item.text) if item.label else None
            return build_panel_row(item.text, icon=Icon(item.icon, item.tone, 18, disc=34), end=[action_button])

        return build_section(_("Needs your attention"), build_list_panel(items, build_item)) if items else None

    def _unlock_keys(self) -> None:
        self.run_operation(lambda api: api.secrets.unlock_keys())

    def _build_activity_section(self, hours: list[Counter[ActivityCategory]]) -> QLayout:
        more = build_button(_("See the history"), partial(self.shell.open_page, "history"), "link")
        return build_section(_("Today"), build_activity_panel(hours), end=[more])

    def _build_apps_section(self, apps: list[AppStatus]) -> QLayout | None:
        def build_item(app: AppStatus) -> QLayout:
            notable_servers = [server for server in app.servers if app.state != "unprotected" or server.reason]
            lines = [
                f"{server.name}: {SERVER_STATES[server.state]}. {server.reason}"
                for server in notable_servers
                if server.state not in ("protected", "waiting")
            ]
            return build_app_row(app, *lines, *app.error_messages, *app.coverage_notes)

        return build_section(_("Your AI apps"), build_list_panel(apps, build_item)) if apps else None


PAGE_CLASS = HomePage
