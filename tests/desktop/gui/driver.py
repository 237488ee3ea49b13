"""Drives the real GUI and daemon in this process, locating controls by their visible text."""

import asyncio
import time
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from PySide6.QtCore import QEvent, QEventLoop, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QComboBox,
    QDialog,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)

from doorlatch_core.history.writer import HistoryWriter
from doorlatch_daemon.client import acquire_daemon_lock
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.frontend import GuiFrontend
from doorlatch_desktop.gui.widgets.text import WrappedLabel
from tests.support import waiting


def process_events(seconds):
    loop = QEventLoop()
    QTimer.singleShot(round(seconds * 1000), loop.quit)
    loop.exec()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


wait_until = partial(waiting.wait_until, sleep=process_events)


def get_visible_text(root):
    labels = [widget.accessibleName() or widget.text() for widget in root.findChildren(QLabel) if widget.isVisible()]
    return "\n".join(
        [*labels, *(widget.toPlainText() for widget in root.findChildren(QPlainTextEdit) if widget.isVisible())]
    )


def list_clipped_text(root):
    """Return the text of each label under `root` that is too short for its content."""
    visible_labels = (label for label in root.findChildren(WrappedLabel) if label.isVisible())
    return [label.text()[:80] for label in visible_labels if label.height() < label.heightForWidth(label.width())]


def record_calls(calls):
    """Append `calls` to the history. Each is a dict of fields, in which `then` lists later updates."""
    defaults = {"app": "Claude", "server": "files", "tool": "read_text_file", "arguments": {}, "outcome": "ran"}
    with closing(HistoryWriter()) as writer:
        entries, ids = [], []
        for call in calls:
            first = {"time": time.time(), "decided_by": "server policy approve-writes", **defaults, **call}
            later = first.pop("then", ())
            ids.append(writer.head.seq + len(entries) + 1)
            entries += [(None, first), *((ids[-1], {"time": first["time"], **update}) for update in later)]
            if len(entries) > 20_000:
                writer.append(entries)
                entries = []
        if entries:
            writer.append(entries)
    return ids


def build_answered_call(outcome, **call):
    """Return the fields of a call that required approval."""
    later = [{"outcome": "running", "decided_by": "You"}, {"outcome": "ran", "duration_ms": 12.0}]
    then = (
        later if outcome == "ran" else [{"outcome": outcome, "decided_by": "You" if outcome == "denied" else "nobody"}]
    )
    return {"tool": "write_file", "outcome": "waiting", "reason": "it changes something", "then": then, **call}


class GuiDriver:
    def __init__(self, config_file=None):
        self._lock = acquire_daemon_lock()
        self.daemon = DaemonThread(config_file)
        self.frontend = GuiFrontend(self.daemon, show_window=False)
        self.popup = self.frontend.cards.popup
        self.notifications = []
        self.daemon.notification_received.connect(self.notifications.append)
        self.daemon.start()
        wait_until(lambda: self.daemon.is_ready or self.daemon.failure)
        assert not self.daemon.failure, self.daemon.failure

    def close(self):
        self.frontend.close()
        self.daemon.stop()
        self._lock.release()
        process_events(0)
        for qt_object in (
            self.popup,
            self.frontend.tray.menu,
            self.frontend.tray,
            self.frontend.cards,
            self.frontend,
            self.daemon,
        ):
            qt_object.deleteLater()
        process_events(0)

    def run_on_daemon(self, function):
        """Call `function` with the daemon's container, which no front end can reach, and return its result."""
        return self.run_operation(lambda api: function(api._daemon))

    def run_operation(self, operation):
        """Call `operation` with the DaemonApi, and return its result."""
        result = Future()
        self.daemon.run_operation(
            operation, result.set_result, lambda reason: result.set_exception(AssertionError(reason))
        )
        wait_until(result.done)
        return result.result()

    def run_in_thread(self, function, *arguments):
        """Run a blocking `function`, such as a client's call, while Qt events are processed."""
        return self.run_operation(lambda _api: asyncio.to_thread(function, *arguments))

    @property
    def settings(self):
        return self.daemon.view.settings

    @property
    def page(self):
        return self.frontend.window.page

    @property
    def active_window(self):
        """The open dialog, or else the window."""
        dialogs = [dialog for dialog in self.frontend.window.findChildren(QDialog) if dialog.isVisible()]
        return dialogs[-1] if dialogs else self.frontend.window

    def open_page(self, page=""):
        self.frontend.open_window(page)
        wait_until(lambda: self.page)

    def get_text(self, root=None):
        return get_visible_text(root or self.active_window)

    def wait_for_text(self, text, root=None):
        wait_until(lambda: text in self.get_text(root), describe=lambda: f"{text!r} is not in:\n{self.get_text(root)}")

    def find_control(self, name, root=None, kind=QWidget, description=""):
        def find_match():
            for widget in (root or self.active_window).findChildren(kind):
                text = widget.text() if isinstance(widget, QAbstractButton) else ""
                is_named = name == text or (widget.accessibleName() or "\0").startswith(name)
                is_usable = (
                    widget.isVisible()
                    and widget.isEnabled()
                    and widget.height() > 10
                    and not isinstance(widget, QLabel)
                )
                if is_named and is_usable and description in widget.accessibleDescription():
                    return widget
            return None

        return wait_until(find_match, describe=lambda: f"{name!r} is not among:\n{self.get_text(root)}")

    def click(self, name, root=None, description=""):
        target = self.find_control(name, root, QAbstractButton, description)
        QTest.mouseClick(
            target,
            Qt.MouseButton.LeftButton,
            pos=target.rect().center()
            if not target.text() or target.inherits("QPushButton")
            else target.rect().adjusted(6, 6, 0, 0).topLeft(),
        )

    def type_text(self, name, text):
        field = self.find_control(name)
        field.setPlainText(text) if isinstance(field, QPlainTextEdit) else field.setText(text)

    def select_option(self, name, option, root=None):
        choices = self.find_control(name, root, QComboBox)
        index = choices.findText(option)
        assert index >= 0, [choices.itemText(item_index) for item_index in range(choices.count())]
        choices.setCurrentIndex(index)
        choices.activated.emit(index)

    def pick_file(self, path):
        dialog = wait_until(lambda: self.active_window.inherits("QFileDialog") and self.active_window)
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()

    def submit_dialog(self, label):
        """Press a dialog's button, and wait until the dialog has done its work."""
        wait_until(lambda: self.active_window is not self.frontend.window, describe=self.get_text)
        form, ended = self.active_window, []
        form.accepted.connect(lambda: ended.append(True))
        self.click(label)
        wait_until(lambda: ended or form.error_container.content)
        assert ended, get_visible_text(form)

    def wait_for_card(self, text=""):
        wait_until(self.popup.isVisible)
        self.wait_for_text(text, self.popup)
        return self.popup
