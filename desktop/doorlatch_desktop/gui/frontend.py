"""Connects the tray icon, the card and the main window to the daemon."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtWidgets import QApplication

from doorlatch_desktop.gui.card.queue import CardQueue
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.memory import release_free_memory
from doorlatch_desktop.gui.tray import TrayIcon

if TYPE_CHECKING:
    from doorlatch_desktop.gui.window.main import MainWindow

TRAY_TIMEOUT_MS = 10_000  # at login, the tray may start after Doorlatch
IDLE_DELAY_MS = 1500


class GuiFrontend(QObject):
    """The graphical front end, which owns the tray icon, the card queue and the main window."""

    def __init__(self, daemon: DaemonThread, show_window: bool) -> None:
        super().__init__()
        self._daemon = daemon
        self._requested_page = "" if show_window else None
        self.window: MainWindow | None = None
        self.cards = CardQueue(daemon)
        self.tray = TrayIcon(daemon, self.cards)
        self._idle_timer = QTimer(self, singleShot=True, interval=IDLE_DELAY_MS)
        self._idle_timer.timeout.connect(self._on_idle)
        daemon.view_changed.connect(self._idle_timer.start)
        daemon.ready.connect(self._on_ready)
        daemon.page_requested.connect(self.open_window)
        daemon.notification_received.connect(lambda text: self._show_notification(text, is_failure=False))
        daemon.operation_failed.connect(lambda text: self._show_notification(text, is_failure=True))

    def open_window(self, page: str = "") -> None:
        """Show the main window at `page`. If `page` is empty, keep the current page."""
        if not self._daemon.is_ready:
            self._requested_page = page
            return
        window = self._ensure_window(page)
        window.setWindowState(window.windowState() & ~Qt.WindowState.WindowMinimized)
        window.show()
        window.raise_()
        window.activateWindow()

    def on_application_state_changed(self, state: Qt.ApplicationState) -> None:
        if state == Qt.ApplicationState.ApplicationActive and self._is_hidden():
            self.open_window()

    def close(self) -> None:
        self.tray.hide()
        self.cards.popup.hide_prompt()
        if self.window:
            self.window.close()

    def _on_ready(self) -> None:
        if self._requested_page is not None:
            self.open_window(self._requested_page)
        else:
            QTimer.singleShot(TRAY_TIMEOUT_MS, self, self._show_window_if_no_tray)

    def _show_window_if_no_tray(self) -> None:
        if self.cards.popup.isVisible():  # Wayland may put even a minimised window over it
            QTimer.singleShot(TRAY_TIMEOUT_MS, self, self._show_window_if_no_tray)
        elif not (self.window or self.tray.isSystemTrayAvailable()):
            self._ensure_window("").showMinimized()

    def _ensure_window(self, page: str) -> MainWindow:
        from doorlatch_desktop.gui.window.main import MainWindow

        if self.window is None:
            self.window = MainWindow(self._daemon, self.cards, page)
            self.window.closed.connect(self._on_window_closed)
        elif page and not QApplication.activeModalWidget():  # an open dialog needs its page
            self.window.open_page(page)
        return self.window

    def _on_window_closed(self) -> None:
        self.window = None
        self._idle_timer.start()

    def _on_idle(self) -> None:
        if self._is_hidden():
            release_free_memory()

    def _is_hidden(self) -> bool:
        return self.window is None and self.cards.popup.isHidden()

    def _show_notification(self, text: str, is_failure: bool) -> None:
        is_window_active = self.window is not None and self.window.isActiveWindow()
        if self.window:
            self.window.toast.show_message(text, is_failure)
        if not (is_window_active and is_failure):
            self.tray.notify(text)
