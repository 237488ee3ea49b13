"""The history page."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QLayout

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.sentence import format_server_title
from doorlatch_core.history.search import MAX_ID, HistoryQuery
from doorlatch_core.history.terms import EntryCategory
from doorlatch_desktop.gui.actions.history import PAGE_SIZE, HistoryRows, get_start_of_day, load_history_rows
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import ChoiceBox, build_button, build_line_field
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    ContentContainer,
    add_items,
    build_banner,
    build_column,
    build_frame,
    build_row,
)
from doorlatch_desktop.gui.widgets.panels import build_empty_state
from doorlatch_desktop.gui.widgets.text import PlainLabel
from doorlatch_desktop.gui.window import history_forms
from doorlatch_desktop.gui.window.history_list import HistoryListModel, HistoryListView
from doorlatch_desktop.gui.window.page import MARGINS, WindowPage, WindowShell, build_heading

KIND_LABELS: dict[EntryCategory | None, str] = {
    None: _("Everything"),
    "allowed": _("Allowed"),
    "denied": _("Denied"),
    "missed": _("Missed"),
    "blocked": _("Blocked"),
    "failed": _("Failed"),
    "flagged": _("Flagged"),
    "preview": _("Previews"),
    "note": _("Doorlatch's notes"),
}
PERIOD_LABELS: dict[int | None, str] = {None: _("Any time"), 0: _("Today"), 6: _("Last 7 days"), 29: _("Last 30 days")}
SEARCH_DEBOUNCE_MS, REFRESH_INTERVAL_MS = 60, 700


class HistoryPage(WindowPage):
    """The page that searches, filters and verifies the history."""

    def __init__(self, shell: WindowShell) -> None:
        super().__init__(shell)
        self._search_generation = 0  # only the newest search's answer is shown
        self._is_complete = True
        self.search_field = build_line_field(_("Search the history"), placeholder=_("Search"))
        self.search_field.setClearButtonEnabled(True)
        self.kind_box = ChoiceBox(_("Outcome"), KIND_LABELS, None, lambda _kind: self.start_search())
        names = self.daemon.view.settings.servers
        servers: dict[str | None, str] = {None: _("All servers"), **{name: format_server_title(name) for name in names}}
        self.server_box = ChoiceBox(_("Server"), servers, None, lambda _server: self.start_search())
        self.period_box = ChoiceBox(_("Period"), PERIOD_LABELS, None, lambda _period: self.start_search())
        self.model = HistoryListModel(self)
        self.list_view = HistoryListView(self.model)
        self._panel = build_frame(build_column(self.list_view, margins=4), "panel")
        self.integrity_status = ContentContainer()
        self._integrity_banner = ContentContainer()
        self.indexing_banner = ContentContainer()
        self.empty_state = ContentContainer()
        self._build_layout()
        self._debounce_timer = QTimer(self, singleShot=True, interval=SEARCH_DEBOUNCE_MS)
        self._refresh_timer = QTimer(self, singleShot=True, interval=REFRESH_INTERVAL_MS)
        self.search_field.textChanged.connect(lambda: self._debounce_timer.start())
        self.search_field.returnPressed.connect(self.start_search)
        self._debounce_timer.timeout.connect(self.start_search)
        self._refresh_timer.timeout.connect(self._refresh_if_idle)
        self.model.more_requested.connect(lambda: self._load_rows(self.model.rows[-1].entry.id))
        self.list_view.row_activated.connect(lambda line: history_forms.show_detail_dialog(self, line))
        self.daemon.history_appended.connect(self._on_history_appended)
        self.daemon.history_indexed.connect(self._on_history_indexed)
        QShortcut(QKeySequence.StandardKey.Find, self, self.search_field.setFocus)
        self.start_search()

    def start_search(self) -> None:
        self._debounce_timer.stop()
        self._load_rows(MAX_ID)

    def verify_history(self) -> None:
        self.integrity_status.set_content(_build_status("clock", "muted", _("Checking the history…")))
        self.daemon.run_operation(lambda api: api.history.verify(), self._on_verified, self._on_verified, self)

    def _build_layout(self) -> None:
        export = build_button(_("Export…"), lambda: history_forms.show_export_dialog(self))
        layout = build_column(
            build_heading(_("History"), "", self.integrity_status, 8, export),
            self._integrity_banner,
            build_row(self.search_field, self.kind_box, self.server_box, self.period_box, grow=0),
            self.indexing_banner,
            gap=14,
            margins=MARGINS,
        )
        add_items(layout, self._panel, self.empty_state, stretch=1)
        self.setLayout(layout)

    def _build_query(self) -> HistoryQuery:
        since = 0 if self.period_box.value is None else get_start_of_day(self.period_box.value).timestamp()
        return HistoryQuery(self.search_field.text(), self.kind_box.value, self.server_box.value, since)

    def _load_rows(self, before: int) -> None:
        self._search_generation += 1
        generation, query = self._search_generation, self._build_query()

        def on_loaded(result: HistoryRows) -> None:
            if generation == self._search_generation:
                self._show_rows(result, query, append=before != MAX_ID)

        self.daemon.run_operation(lambda api: load_history_rows(api, query, before), on_loaded, self._on_failed, self)

    def _show_rows(self, result: HistoryRows, query: HistoryQuery, append: bool) -> None:
        self._is_complete = result.is_complete
        if append or result.rows != self.model.rows:
            self.model.set_rows(result.rows, len(result.rows) == PAGE_SIZE, append)
        preparing = _("Older calls are still being prepared for searching. They will appear here by themselves.")
        self.indexing_banner.set_content(None if result.is_complete else build_banner(preparing, "muted", icon="clock"))
        self._panel.setVisible(bool(self.model.rows))
        self.empty_state.set_content(None if self.model.rows else self._build_empty_state(query))
        if self.integrity_status.content is None:  # after the first lines, since a long history takes seconds to check
            self.verify_history()

    def _build_empty_state(self, query: HistoryQuery) -> QLayout:
        if query == HistoryQuery():
            detail = _("Everything that an AI app asks for through Doorlatch will be listed here.")
            return build_empty_state("clock", _("Nothing has happened yet"), detail)
        clear = build_button(_("Show everything"), lambda: self.shell.open_page("history"))
        return build_empty_state("search", _("Nothing matches"), _("Try fewer words, or the start of a word."), clear)

    def _on_failed(self, reason: str) -> None:
        self._panel.hide()
        self.empty_state.set_content(
            build_empty_state("warning", _("The history cannot be read"), escape_invisible(reason), tone="danger")
        )
        self.verify_history()

    def _on_verified(self, integrity_error: str | None) -> None:
        if integrity_error is None and self.daemon.view.is_key_unavailable:
            self.integrity_status.set_content(
                _build_status("lock", "muted", _("History cannot be checked without the keyring"))
            )
            self._integrity_banner.set_content(None)
            return
        if integrity_error is None:
            self.integrity_status.set_content(_build_status("shield", "accent", _("History is intact")))
            self._integrity_banner.set_content(None)
            return
        self.integrity_status.set_content(_build_status("shield-open", "danger", _("History is not intact")))
        rotate_button = build_button(_("Start a new history…"), lambda: history_forms.confirm_rotation(self))
        self._integrity_banner.set_content(build_banner(escape_invisible(integrity_error), "danger", rotate_button))

    def _on_history_appended(self) -> None:
        if not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def _refresh_if_idle(self) -> None:
        if (
            self.list_view.verticalScrollBar().value() == 0 and not self.list_view.hasFocus()
        ):  # otherwise the user is reading
            self.start_search()

    def _on_history_indexed(self) -> None:
        if not self._is_complete:
            self.start_search()


def _build_status(icon: str, tone: Tone, text: str) -> QLayout:
    return build_row(STRETCH, Icon(icon, tone), PlainLabel(text, tone=tone), gap=6)


PAGE_CLASS = HistoryPage
