"""The approve button, which guards against accidental activation."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QLineEdit, QWidget

from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.widgets.controls import Button

ACTIVATION_DELAY_MS = 1000
SHORTCUT_KEYS = ("Ctrl+Return", "Ctrl+Enter")  # Qt makes Ctrl the ⌘ key on macOS


class AllowButton(Button):
    """A button that ignores Enter and Space, and is disabled for `ACTIVATION_DELAY_MS` after each `disarm`."""

    armed = Signal()

    def __init__(self, scope: QWidget) -> None:
        """The shortcut is active while the window of `scope` has keyboard focus."""
        super().__init__(variant="primary")
        self.is_shortcut_enabled = True
        self._timer = QTimer(self, singleShot=True, interval=ACTIVATION_DELAY_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(lambda: self.setEnabled(True))
        self._timer.timeout.connect(self.armed)
        keys = QKeySequence(SHORTCUT_KEYS[0]).toString(QKeySequence.SequenceFormat.NativeText)
        self.setAccessibleDescription(_("With the keyboard, press {keys}.").format(keys=keys))
        self.setToolTip(keys)
        shortcut = QShortcut(scope)
        shortcut.setKeys([QKeySequence(key) for key in SHORTCUT_KEYS])
        shortcut.setAutoRepeat(False)
        shortcut.activated.connect(self._on_shortcut)

    def _on_shortcut(self) -> None:
        is_typing = isinstance(self.window().focusWidget(), QLineEdit)  # there these keys mean "send my note"
        if self.is_shortcut_enabled and self.isVisible() and not is_typing:
            self.click()

    def disarm(self) -> None:
        """Disable the button, and enable it again after `ACTIVATION_DELAY_MS`."""
        self.clearFocus()  # else Qt hands the focus to a neighbour
        self.setEnabled(False)
        self._timer.start()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        event.ignore()

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        event.ignore()
