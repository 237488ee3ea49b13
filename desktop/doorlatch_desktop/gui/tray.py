"""The tray icon and its menu."""

import sys
import threading
from contextlib import suppress

from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QColor, QFont, QIcon, QPainter, QPen, QPixmap
from PySide6.QtWidgets import QMenu, QSystemTrayIcon

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.card.queue import CardQueue
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.status import StatusSummary, summarize_status
from doorlatch_desktop.gui.widgets.icons import get_logo_icon, render_icon

ICON_SIZE = 64
BADGE_COLOURS = {
    "waiting": ("#ffc24b", "#1b2120"),
    "attention": ("#d23c30", "#ffffff"),
    "stopped": ("#d23c30", "#ffffff"),
}
MAX_NOTIFICATION_LENGTH = 400
NOTIFICATION_INTERVAL_MS = 2000
# Linux's notification servers read markup, and Qt's own balloon does not, so escaping would suit only one.
MARKUP_REPLACEMENTS = str.maketrans("<>&", "\u2039\u203a\uff06")


class TrayIcon(QSystemTrayIcon):
    """The system tray icon, with its menu and desktop notifications."""

    def __init__(self, daemon: DaemonThread, cards: CardQueue) -> None:
        super().__init__()
        self._daemon = daemon
        self._cards = cards
        self.status: StatusSummary | None = None
        self._pending_notifications: list[str] = []
        self._throttle_timer = QTimer(self, singleShot=True, interval=NOTIFICATION_INTERVAL_MS)
        self._throttle_timer.timeout.connect(self._flush_notifications)
        self.menu = menu = QMenu()
        self._summary_action = menu.addAction("", self._show_pending_items)
        menu.addSeparator()
        menu.addAction(_("Open Doorlatch"), lambda: daemon.page_requested.emit(""))
        menu.addAction(_("History"), lambda: daemon.page_requested.emit("history"))
        menu.addSeparator()
        self._stop_action = menu.addAction("", lambda: daemon.set_stopped(not daemon.view.is_stopped))
        menu.addSeparator()
        menu.addAction(_("Quit Doorlatch"), daemon.ended.emit)
        self.setContextMenu(menu)
        self.activated.connect(self._on_activated)
        self.messageClicked.connect(lambda: daemon.page_requested.emit("inbox" if daemon.view.prompts else ""))
        daemon.view_changed.connect(self._on_view_changed)
        daemon.ready.connect(self.show)
        self._on_view_changed()

    def notify(self, text: str) -> None:
        """Show `text` now, or combine it with the other notifications of the next `NOTIFICATION_INTERVAL_MS`."""
        self._pending_notifications.append(text)
        if not self._throttle_timer.isActive():
            self._flush_notifications()

    def _flush_notifications(self) -> None:
        if not self._pending_notifications:
            return
        text = sanitize_line(self._pending_notifications[-1], MAX_NOTIFICATION_LENGTH).translate(MARKUP_REPLACEMENTS)
        if others := len(self._pending_notifications) - 1:
            text += " " + _("(and {count:,} more)").format(count=others)
        self._pending_notifications.clear()
        self._throttle_timer.start()
        if self.isSystemTrayAvailable():
            self.showMessage("Doorlatch", text, get_logo_icon())
        elif sys.platform == "linux":
            threading.Thread(target=_notify_over_dbus, args=(text,), daemon=True).start()

    def _on_view_changed(self) -> None:
        view = self._daemon.view
        if (status := summarize_status(view)) == self.status:
            return
        self.status = status
        self.setIcon(render_tray_icon(status))
        self.setToolTip(f"Doorlatch: {status.text}")
        self._summary_action.setText(status.text)
        self._summary_action.setEnabled(bool(view.prompts or view.health_issues))
        self._stop_action.setText(_("Allow calls again") if view.is_stopped else _("Stop everything"))

    def _show_pending_items(self) -> None:
        if not self._cards.activate_popup():
            self._daemon.page_requested.emit("home" if self._daemon.view.health_issues else "inbox")

    def _on_activated(self, reason: QSystemTrayIcon.ActivationReason) -> None:
        opens_menu = sys.platform == "darwin"
        if reason == self.ActivationReason.Trigger and not opens_menu and not self._cards.activate_popup():
            self._daemon.page_requested.emit("")


def _notify_over_dbus(text: str) -> None:
    """Send a notification directly, for desktops such as stock GNOME that have no tray and where Qt shows nothing."""
    from jeepney import DBusAddress, new_method_call  # type: ignore[import-untyped]
    from jeepney.io.blocking import open_dbus_connection  # type: ignore[import-untyped]

    name = "org.freedesktop.Notifications"
    service = DBusAddress("/org/freedesktop/Notifications", name, name)
    arguments: tuple[object, ...] = ("Doorlatch", 0, "doorlatch", "Doorlatch", text, [], {}, -1)
    with suppress(OSError, KeyError, RuntimeError), open_dbus_connection() as bus:
        bus.send_and_get_reply(new_method_call(service, "Notify", "susssasa{sv}i", arguments), timeout=5)


def render_tray_icon(status: StatusSummary) -> QIcon:
    """On macOS a mask, which the menu bar colours. Each state differs in shape, not only in colour."""
    is_mask = sys.platform == "darwin"
    pixmap = QPixmap(render_icon("mark" if is_mask else "logo", "#000000", ICON_SIZE))
    if status.state != "idle":
        fill, colour_name = BADGE_COLOURS[status.state]
        badge = QRectF(22, 22, 42, 42)
        with QPainter(pixmap) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(fill))
            painter.drawEllipse(badge)
            if is_mask:
                painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_DestinationOut)
            painter.setPen(QPen(QColor(colour_name), 8))
            if status.state == "stopped":
                painter.drawLine(35, 43, 51, 43)
            else:
                badge_text = (
                    "!"
                    if status.state == "attention"
                    else str(status.pending_count)
                    if status.pending_count < 10
                    else "9+"
                )
                font = QFont()
                font.setBold(True)
                font.setPixelSize(34 if len(badge_text) == 1 else 26)
                painter.setFont(font)
                painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, badge_text)
    icon = QIcon(pixmap)
    icon.setIsMask(is_mask)
    return icon
