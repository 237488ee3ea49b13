"""The main window."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Concatenate

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QCloseEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QWidget

from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.actions.protection import is_first_run
from doorlatch_desktop.gui.card.queue import CardQueue
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    ContentContainer,
    add_items,
    build_column,
    build_frame,
    build_row,
    update_tab_order,
)
from doorlatch_desktop.gui.widgets.panels import LayoutButton
from doorlatch_desktop.gui.widgets.text import PlainLabel, build_badge
from doorlatch_desktop.gui.window.page import WindowPage, WindowShell
from doorlatch_desktop.gui.window.toast import Toast

SIDEBAR_PAGES = {
    "home": ("home", _("Home")),
    "inbox": ("inbox", _("Inbox")),
    "history": ("clock", _("History")),
    "servers": ("server", _("Servers")),
    "websites": ("cookie", _("Websites")),
    "team": ("team", _("Team")),
    "settings": ("settings", _("Settings")),
}
# Pages without a sidebar button, and the sidebar page that each belongs to.
INNER_PAGES = {"welcome": None, "protect": "home", "server": "servers"}
DEFAULT_SIZE, MIN_SIZE = (1000, 700), (860, 450)


type PageFactory = Callable[Concatenate[WindowShell, ...], WindowPage]


class MainWindow(QWidget):
    """A navigation sidebar beside one page at a time."""

    closed = Signal()

    def __init__(self, daemon: DaemonThread, cards: CardQueue, page: str = "") -> None:
        super().__init__()
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Doorlatch")
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # so that a click takes the focus ring away
        self.setMinimumSize(*MIN_SIZE)
        available_area = self.screen().availableGeometry()
        self.resize(
            min(DEFAULT_SIZE[0], available_area.width() - 40), min(DEFAULT_SIZE[1], available_area.height() - 60)
        )
        self.daemon, self.cards = daemon, cards
        self.page_name = ""
        self.page: WindowPage | None = None
        self._inbox_count = build_badge("", "caution")
        self._stop_button = build_button("", lambda: daemon.set_stopped(not daemon.view.is_stopped))
        self.sidebar_buttons = {
            name: self._build_sidebar_button(name, number) for number, name in enumerate(SIDEBAR_PAGES, 1)
        }
        brand = build_row(
            Icon("logo", size=26), PlainLabel("Doorlatch", "headline"), STRETCH, gap=9, margins=(8, 6, 0, 14)
        )
        self._sidebar = build_frame(
            build_column(brand, *self.sidebar_buttons.values(), STRETCH, self._stop_button, gap=2, margins=14),
            "sidebar",
        )
        self._sidebar.setFixedWidth(max(200, self._sidebar.sizeHint().width()))
        self._page_container = ContentContainer()
        page_frame = build_frame(build_column(self._page_container))
        self.toast = Toast(page_frame)
        self.setLayout(build_row(self._sidebar, page_frame, gap=0, grow=1))
        QShortcut(QKeySequence("Ctrl+W"), self, self.close)
        daemon.view_changed.connect(self._on_view_changed)
        self._on_view_changed()
        self.setFocus()
        if page:
            self.open_page(page)
        else:
            daemon.run_operation(
                is_first_run, self._open_initial_page, lambda _reason: self._open_initial_page(False), self
            )

    def open_page(self, name: str, *arguments: str) -> None:
        """Show the page called `name`. Its module, which defines `PAGE_CLASS`, is imported on first use."""
        self.page_name = name
        page_class: PageFactory = import_module(f"{__package__}.{name}").PAGE_CLASS
        self.page = page = page_class(self, *arguments)
        if not any(sidebar_button.hasFocus() for sidebar_button in self.sidebar_buttons.values()):
            self.setFocus()
        self._page_container.set_content(page)
        sidebar_page = INNER_PAGES.get(name, name)
        self._sidebar.setVisible(sidebar_page is not None)
        for page_name, sidebar_button in self.sidebar_buttons.items():
            sidebar_button.setChecked(page_name == sidebar_page)
        self.toast.set_bottom_clearance(page.footer_height)

    def focusNextPrevChild(self, forwards: bool) -> bool:
        update_tab_order(self)
        return super().focusNextPrevChild(forwards)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.closed.emit()

    def _open_initial_page(self, is_first: bool) -> None:
        if self.page is None:
            self.open_page("welcome" if is_first else "home")

    def _build_sidebar_button(self, name: str, number: int) -> LayoutButton:
        icon, title = SIDEBAR_PAGES[name]
        content = build_row(Icon(icon), PlainLabel(title), STRETCH, gap=10, margins=(10, 8, 8, 8))
        add_items(content, self._inbox_count if name == "inbox" else None)
        sidebar_button = LayoutButton(title, content, partial(self.open_page, name), "navigation")
        sidebar_button.setCheckable(True)
        sidebar_button.setShortcut(QKeySequence(f"Ctrl+{number}"))
        sidebar_button.setFixedHeight(max(36, self.fontMetrics().height() + 18))
        return sidebar_button

    def _on_view_changed(self) -> None:
        view = self.daemon.view
        self._inbox_count.setText(f"{len(view.prompts):,}")
        self._inbox_count.setVisible(bool(view.prompts))
        self.sidebar_buttons["inbox"].setAccessibleDescription(_("Items: {count}").format(count=len(view.prompts)))
        self._stop_button.setText(_("Allow calls again") if view.is_stopped else _("Stop everything"))
        self._stop_button.set_variant("primary" if view.is_stopped else "danger")
