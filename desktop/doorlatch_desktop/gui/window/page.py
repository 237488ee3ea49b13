"""The base class of the window's pages, and the loader that keeps their content current."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from PySide6.QtCore import QDateTime, QLocale, QTimer, SignalInstance
from PySide6.QtWidgets import QLayout, QWidget

from doorlatch_core.app_setup.apply import SetupOutcome
from doorlatch_core.app_setup.formatting import format_restart_request
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.card.queue import CardQueue
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.widgets.controls import ButtonVariant, build_button
from doorlatch_desktop.gui.widgets.form import FormDialog
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    ContentContainer,
    LayoutItem,
    build_banner,
    build_column,
    build_page_scroll_area,
    build_row,
)
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from doorlatch_desktop.gui.window.toast import Toast

MARGINS = (32, 26, 32, 28)
GAP = 22
THROTTLE_MS = 250


class WindowShell(Protocol):
    """What a page needs from the window that contains it."""

    daemon: DaemonThread
    cards: CardQueue
    toast: Toast

    def open_page(self, name: str, *arguments: str) -> None: ...


class ThrottledLoader[T](ContentContainer):
    """A container that reloads its data on each signal, at most one load at a time and `THROTTLE_MS` apart, and renders
    it when it differs.
    """

    def __init__(
        self,
        page: WindowPage,
        load: Callable[[DaemonApi], Awaitable[T] | T],
        render: Callable[[T], QWidget | QLayout | None],
        *signals: SignalInstance,
    ) -> None:
        super().__init__()
        self._daemon, self._load, self._render = page.daemon, load, render
        self._rendered: list[T] = []
        self._is_busy = self._is_refresh_pending = False
        self._throttle_timer = QTimer(self, singleShot=True)
        self._throttle_timer.timeout.connect(self._on_throttle_elapsed)
        for signal in signals:
            signal.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        self._is_refresh_pending = self._is_busy
        if not self._is_busy:
            self._is_busy = True
            self._daemon.run_operation(self._load, self._on_loaded, self._on_failed, self)

    def force_refresh(self) -> None:
        """Reload and render even if the data is unchanged, to reset a control that the user has changed."""
        self._rendered = []
        self.refresh()
        if self._throttle_timer.isActive():
            self._throttle_timer.start(0)

    def _on_loaded(self, data: T) -> None:
        self._throttle_timer.start(THROTTLE_MS)
        if self._rendered != [data]:
            self._rendered = [data]
            self.set_content(self._render(data))

    def _on_failed(self, reason: str) -> None:
        self._rendered = []
        self.set_content(build_banner(escape_invisible(reason), "danger", build_button(_("Try again"), self.refresh)))
        self._is_busy = False

    def _on_throttle_elapsed(self) -> None:
        self._is_busy = False
        if self._is_refresh_pending:
            self.refresh()


class WindowPage(QWidget):
    """The base class of the main window's pages."""

    footer_height = 0  # pixels at the bottom that a toast must not cover

    def __init__(self, shell: WindowShell) -> None:
        super().__init__()
        self.shell = shell
        self.daemon = shell.daemon

    def set_items(self, *items: LayoutItem) -> None:
        self.setLayout(build_column(build_page_scroll_area(build_column(*items, STRETCH, gap=GAP, margins=MARGINS))))

    def run_operation(self, operation: Callable[[DaemonApi], object], success_message: str = "") -> None:
        """Run `operation` on the daemon, then refresh the page, which resets a control whose change failed."""

        def on_success(_result: object) -> None:
            self.force_refresh()
            if success_message:
                self.shell.toast.show_message(success_message)

        def on_failure(reason: str) -> None:
            self.force_refresh()
            self.daemon.operation_failed.emit(reason)

        self.daemon.run_operation(operation, on_success, on_failure, self)

    def force_refresh(self) -> None:
        for loader in self.findChildren(ThrottledLoader):
            loader.force_refresh()

    def create_form(self, title: str, *items: LayoutItem, close_label: str = _("Cancel")) -> FormDialog:
        return FormDialog(self, self.daemon, title, *items, close_label=close_label)

    def confirm_operation(
        self,
        title: str,
        detail: str,
        label: str,
        operation: Callable[[DaemonApi], Any],
        on_success: Callable[[Any], object] | None = None,
        variant: ButtonVariant = "destructive",
    ) -> None:
        form = self.create_form(title, WrappedLabel(detail))
        form.finished.connect(self.force_refresh)
        form.show_with_submit(label, lambda: form.run_operation(operation, on_success), variant)

    def show_outcome(self, outcome: SetupOutcome, success_message: str) -> None:
        lines = [
            success_message,
            format_restart_request(outcome.changed) if outcome.changed else "",
            *outcome.notes,
            *outcome.error_messages,
        ]
        self.shell.toast.show_message(" ".join(filter(None, lines)), is_failure=bool(outcome.error_messages))


def build_heading(title: str, detail: str = "", *end: LayoutItem) -> QLayout:
    return build_row(
        build_column(WrappedLabel(title, "title"), WrappedLabel(detail, "muted") if detail else None, gap=2),
        *end,
        grow=0,
    )


def format_timestamp(timestamp: float, with_date: bool = False) -> str:
    moment, locale = QDateTime.fromSecsSinceEpoch(int(timestamp)), QLocale()
    time = locale.toString(moment.time(), locale.timeFormat(QLocale.FormatType.ShortFormat).replace(":ss", ""))
    if with_date:
        return f"{locale.toString(moment.date(), QLocale.FormatType.LongFormat)}, {time}"
    days = moment.date().daysTo(QDateTime.currentDateTime().date())
    if days in (0, 1):
        return _("Yesterday, {time}").format(time=time) if days else time
    return f"{locale.toString(moment.date(), _('d MMM') if days < 300 else _('d MMM yyyy'))}, {time}"
