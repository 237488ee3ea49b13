"""The card's window. It grows upwards from a fixed corner, so that its buttons never move."""

import math
import sys
import time

from PySide6.QtCore import QEvent, QObject, QPoint, QRect, Qt, QTimer, Signal
from PySide6.QtGui import (
    QAccessible,
    QAccessibleAnnouncementEvent,
    QCloseEvent,
    QCursor,
    QGuiApplication,
    QKeyEvent,
    QMouseEvent,
)
from PySide6.QtWidgets import QLayout, QSizePolicy, QWidget

from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import SEVERITY_LABELS
from doorlatch_daemon.messages.view import Prompt
from doorlatch_desktop.gui.card.answers import CardFooter
from doorlatch_desktop.gui.card.body import SEVERITY_ICONS, build_card_body
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    ContentContainer,
    build_column,
    build_frame,
    build_row,
    build_scroll_area,
    compute_content_height,
    update_tab_order,
)
from doorlatch_desktop.gui.widgets.text import PlainLabel

TITLE = "Doorlatch approval"
WIDTH, MAX_HEIGHT = 480, 680
CORNER_GAP, TITLE_BAR_HEIGHT = 20, 40
GEOMETRY_DELAY_SECONDS = 1.5


class CardPopup(QWidget):
    """The always-on-top window that displays one prompt without taking keyboard focus."""

    dismissed = Signal()  # by Esc, or by closing it

    def __init__(self) -> None:
        # On macOS only a tool window can come up without activating its app; elsewhere Alt+Tab would skip one.
        kind = Qt.WindowType.Tool if sys.platform == "darwin" else Qt.WindowType.Window
        hints = Qt.WindowType.CustomizeWindowHint | Qt.WindowType.WindowTitleHint | Qt.WindowType.WindowCloseButtonHint
        super().__init__(None, kind | hints | Qt.WindowType.WindowStaysOnTopHint)
        self.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
        self.setAttribute(Qt.WidgetAttribute.WA_MacAlwaysShowToolWindow)
        self.setWindowTitle(TITLE)
        self.prompt: Prompt | None = None
        self._corner, self._positioned_at = QPoint(), 0.0
        self.footer = CardFooter(self)
        self._kind, self._body = ContentContainer(), ContentContainer()
        self._count_label, self._time_left_label = PlainLabel(variant="small"), PlainLabel(variant="small")
        self._header = build_row(
            self._kind, STRETCH, self._count_label, self._time_left_label, gap=12, margins=(20, 16, 20, 8)
        )
        self._scroll = build_scroll_area(build_column(self._body, STRETCH, gap=0, margins=(20, 2, 20, 14)))
        self._scroll.setAccessibleName(_("The request"))
        sheet = build_frame(build_column(self._header, self._scroll, gap=0), "sheet")
        sheet.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        layout = build_column(sheet, self.footer, gap=0, grow=0)
        layout.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)  # else Qt grows the window downwards
        self.setLayout(layout)
        self._countdown_timer = QTimer(self, interval=500)
        self._countdown_timer.timeout.connect(self._update_time_left)
        self._resize_timer = QTimer(self, singleShot=True, interval=0)
        self._resize_timer.timeout.connect(self._update_geometry)
        for part in (self._body, self.footer):
            part.installEventFilter(self)

    def show_prompt(self, prompt: Prompt) -> None:
        is_new = self.prompt is None or self.prompt.id != prompt.id
        self.prompt = prompt
        icon, tone = SEVERITY_ICONS[prompt.card.severity]
        text = SEVERITY_LABELS[prompt.card.severity]
        if prompt.kind == "question":
            icon, text = "question", _("Doorlatch has a question")
        self._kind.set_content(build_row(Icon(icon, tone, 16, disc=26), PlainLabel(text, "strong", tone)))
        self._body.set_content(build_card_body(prompt.card, from_agent=prompt.kind == "call"))
        self.footer.set_prompt(prompt)
        self._update_time_left()
        self.setAccessibleDescription(prompt.card.headline)
        if is_new:
            self._scroll.verticalScrollBar().setValue(0)
            self._scroll.setFocus()
        self._update_geometry()
        if not self.isVisible():
            # Wayland may hand a new window the keyboard, and Ctrl+Enter sends the message in many a chat app.
            self.footer.allow_button.is_shortcut_enabled = not _is_on_wayland()
        self.setWindowState(Qt.WindowState.WindowNoState)
        self.show()
        self._countdown_timer.start()
        if is_new:
            QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(self, f"{TITLE}. {prompt.card.headline}"))

    def set_queue_counts(self, pending_count: int, deny_all_count: int, server: str) -> None:
        self._count_label.setText(_("1 of {count:,}").format(count=pending_count))
        self._count_label.setVisible(pending_count > 1)
        self.footer.set_deny_all_count(deny_all_count)
        self.footer.deny_all_button.setAccessibleDescription(_("Every request to {server}").format(server=server))

    def hide_prompt(self) -> None:
        self.hide()
        self.prompt = None
        self._countdown_timer.stop()
        self._body.set_content(None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and not event.isAutoRepeat():
            self.dismissed.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.footer.allow_button.is_shortcut_enabled = True

    def focusNextPrevChild(self, forwards: bool) -> bool:
        self.footer.allow_button.is_shortcut_enabled = True
        update_tab_order(self)
        return super().focusNextPrevChild(forwards)

    def closeEvent(self, event: QCloseEvent) -> None:
        if event.spontaneous():  # closed by the user, not by Qt's shutdown
            event.ignore()
            self.dismissed.emit()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest and self.isVisible():
            self._resize_timer.start()
        return False

    def _update_time_left(self) -> None:
        deadline = self.prompt.deadline if self.prompt else None
        self._time_left_label.setVisible(deadline is not None)
        if deadline is not None:
            minutes, seconds = divmod(max(0, math.ceil(deadline - time.time())), 60)
            self._time_left_label.setText(_("{minutes}:{seconds:02} left").format(minutes=minutes, seconds=seconds))

    def _update_geometry(self) -> None:
        screen = self.screen() if self.isVisible() else QGuiApplication.screenAt(QCursor.pos()) or self.screen()
        available_area = screen.availableGeometry().adjusted(CORNER_GAP, TITLE_BAR_HEIGHT, -CORNER_GAP, -CORNER_GAP)
        # Just after a change, the window system can report the new position with the old size.
        if not self.isVisible():
            self._corner = available_area.bottomRight()
        elif time.monotonic() - self._positioned_at > GEOMETRY_DELAY_SECONDS:
            self._corner = self.geometry().bottomRight()  # the user may have moved the window
        corner = self._corner
        self.ensurePolished()
        height = min(MAX_HEIGHT, max(corner.y() - available_area.top(), MAX_HEIGHT // 3))
        # A Wayland client cannot position its windows, so only a constant size keeps the buttons fixed.
        if not _is_on_wayland():
            footer_height = self.footer.heightForWidth(WIDTH) if self.footer.hasHeightForWidth() else -1
            fixed_height = self._header.sizeHint().height() + (
                footer_height if footer_height > 0 else self.footer.sizeHint().height()
            )
            height = min(height, fixed_height + compute_content_height(self._scroll, WIDTH))
        geometry = QRect(0, 0, WIDTH, height)
        geometry.moveBottomRight(corner)
        if geometry != self.geometry() or not self.isVisible():
            self._positioned_at = time.monotonic()
            self.setGeometry(geometry)


def _is_on_wayland() -> bool:
    return QGuiApplication.platformName().startswith("wayland")
