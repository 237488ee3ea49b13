"""A transient message at the bottom of the window."""

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent
from PySide6.QtWidgets import QFrame, QWidget

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import ContentContainer, build_row
from doorlatch_desktop.gui.widgets.text import WrappedLabel

MAX_WIDTH, GAP = 620, 20
MAX_TEXT_LENGTH = 900
MS_PER_CHARACTER, MIN_DURATION_MS = 90, 5000


class Toast(QFrame):
    """An overlay message that hides after a delay or, for a failure, when it is dismissed."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setProperty("variant", "toast")
        self._container = parent
        self._clearance = 0
        self._icon, self.label = ContentContainer(), WrappedLabel()
        dismiss = build_button(_("Dismiss"), self.hide, "link")
        self.setLayout(build_row(self._icon, self.label, dismiss, gap=12, margins=(14, 11, 16, 11), grow=1))
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.hide)
        parent.installEventFilter(self)
        self.hide()

    def show_message(self, text: str, is_failure: bool = False) -> None:
        self.label.setText(sanitize_line(text, MAX_TEXT_LENGTH))
        self._icon.set_content(build_row(Icon("warning", "danger") if is_failure else Icon("info", "accent")))
        self._timer.stop()
        if not is_failure:
            self._timer.start(max(MIN_DURATION_MS, MS_PER_CHARACTER * len(self.label.text())))
        self.show()
        self._update_geometry()
        self.raise_()
        QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(self, self.label.text()))

    def set_bottom_clearance(self, clearance: int) -> None:
        self._clearance = clearance
        self._update_geometry()
        self.raise_()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._update_geometry()
        return False

    def _update_geometry(self) -> None:
        width = min(MAX_WIDTH, self._container.width() - 2 * GAP, self.sizeHint().width())
        height = self.heightForWidth(width)
        self.setGeometry(
            (self._container.width() - width) // 2,
            self._container.height() - height - GAP - self._clearance,
            width,
            height,
        )
