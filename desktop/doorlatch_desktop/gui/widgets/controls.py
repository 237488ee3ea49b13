"""Buttons, switches, combo boxes and text fields, each with an accessible name."""

from collections.abc import Callable, Mapping
from typing import Literal

from PySide6.QtCore import QPoint, QRectF, QSize, Qt
from PySide6.QtGui import QKeyEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QPlainTextEdit, QPushButton, QStyledItemDelegate

from doorlatch_desktop.gui.widgets.theme import get_colour

ButtonVariant = Literal["", "primary", "destructive", "danger", "link", "row", "navigation"]
ENTER_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter)


class Button(QPushButton):
    """A push button with plain text and a style variant."""

    def __init__(self, text: str = "", variant: ButtonVariant = "") -> None:
        super().__init__()
        self.setText(text)
        self.setProperty("variant", variant)
        self.setAutoDefault(False)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # so the focus ring shows only for the keyboard
        if variant == "link":
            self.setCursor(Qt.CursorShape.PointingHandCursor)

    def setText(self, text: str) -> None:
        super().setText(text.replace("&", "&&"))  # else it would make a shortcut

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Make Enter click the focused button.

        By default Qt clicks a dialog's default button, even if Cancel has focus.
        """
        if event.key() not in ENTER_KEYS:
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():
            self.click()

    def set_variant(self, variant: ButtonVariant) -> None:
        if variant != self.property("variant"):
            self.setProperty("variant", variant)
            self.style().unpolish(self)
            self.style().polish(self)


def build_button(
    text: str, callback: Callable[[], object], variant: ButtonVariant = "", description: str = ""
) -> Button:
    """Build a button that calls `callback`. `description` distinguishes identical buttons for screen readers."""
    widget = Button(text, variant)
    widget.setAccessibleDescription(description)
    widget.clicked.connect(lambda: callback())
    return widget


class Switch(QCheckBox):
    """A check box drawn as a toggle switch."""

    def __init__(self, name: str, is_checked: bool, callback: Callable[[bool], object] | None = None) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setChecked(is_checked)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setFixedSize(QSize(44, 28))
        if callback:
            self.clicked.connect(lambda: callback(self.isChecked()))

    def hitButton(self, position: QPoint) -> bool:
        return True

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setOpacity(1 if self.isEnabled() else 0.45)
            if self.hasFocus():
                painter.setPen(QPen(get_colour("accent"), 2))
                painter.drawRoundedRect(QRectF(1, 1, 42, 26), 13, 13)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(get_colour("accent_fill" if self.isChecked() else "faint"))
            painter.drawRoundedRect(QRectF(3, 3, 38, 22), 11, 11)
            painter.setBrush(get_colour("on_fill"))
            painter.drawEllipse(QRectF(21 if self.isChecked() else 5, 5, 18, 18))


class ChoiceBox[T](QComboBox):
    """A combo box of typed values, which changes only through its popup list."""

    def __init__(
        self, name: str, options: Mapping[T, str], selected: T, callback: Callable[[T], object] | None = None
    ) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setItemDelegate(QStyledItemDelegate(self))  # the default one ignores the style sheet
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._values = list(options)
        self.addItems(list(options.values()))
        self.setCurrentIndex(self._values.index(selected))
        if callback:
            self.activated.connect(lambda: callback(self.value))

    @property
    def value(self) -> T:
        return self._values[self.currentIndex()]

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Open the list on an arrow key, because stepping through the values would apply each one."""
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_Space, Qt.Key.Key_F4):
            self.showPopup()
        else:
            event.ignore()

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling past a rule must not change it


def build_line_field(name: str, text: str = "", placeholder: str = "", secret: bool = False) -> QLineEdit:
    field = QLineEdit(text)
    field.setAccessibleName(name)
    field.setPlaceholderText(placeholder)
    if secret:
        field.setEchoMode(QLineEdit.EchoMode.Password)
    return field


def build_text_field(
    name: str, text: str = "", placeholder: str = "", height: int = 120, read_only: bool = False
) -> QPlainTextEdit:
    field = QPlainTextEdit()
    field.setProperty("variant", "code")
    field.setAccessibleName(name)
    field.setPlaceholderText(placeholder)
    field.setReadOnly(read_only)
    field.setTabChangesFocus(True)
    field.setFixedHeight(height)
    field.setPlainText(text)
    return field
