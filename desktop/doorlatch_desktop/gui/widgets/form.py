"""Form dialogs and their fields."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from PySide6.QtCore import QDir, QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QBoxLayout, QCheckBox, QDialog, QFileDialog, QLineEdit, QProgressBar, QWidget

from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.i18n import _
from doorlatch_daemon.api.interface import DaemonApi
from doorlatch_desktop.gui.daemon_thread import DaemonThread
from doorlatch_desktop.gui.widgets.controls import Button, ButtonVariant, build_button
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    ContentContainer,
    LayoutItem,
    add_items,
    build_banner,
    build_column,
    build_frame,
    build_page_scroll_area,
    build_row,
    compute_content_height,
)
from doorlatch_desktop.gui.widgets.text import WrappedLabel

WIDTH, PROGRESS_WIDTH = 540, 160


class FormDialog(QDialog):
    """A dialog that stays open while its operation runs on the daemon, and displays the error if it fails."""

    def __init__(
        self, parent: QWidget, daemon: DaemonThread, title: str, *items: LayoutItem, close_label: str = _("Cancel")
    ) -> None:
        super().__init__(parent.window())
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Doorlatch")
        self.setAccessibleName(title)
        self._daemon = daemon
        self.error_container = ContentContainer()
        self.progress = QProgressBar(textVisible=False, maximum=0)
        self.progress.setFixedWidth(PROGRESS_WIDTH)
        self.progress.hide()
        self.cancel_button = build_button(close_label, self.reject)
        self.submit_button: Button | None = None
        self._buttons = build_row(self.progress, STRETCH, self.cancel_button)
        self._body = build_column(WrappedLabel(title, "headline"), *items, STRETCH, gap=14, margins=(24, 22, 24, 20))
        self._footer = build_frame(
            build_column(self.error_container, self._buttons, gap=12, margins=(24, 14, 24, 16)), "footer"
        )
        self._scroll = build_page_scroll_area(self._body)
        self.setLayout(build_column(build_frame(build_column(self._scroll), "sheet"), self._footer, gap=0, grow=0))
        for part in (self._footer, self._body.parentWidget()):
            if part:
                part.installEventFilter(self)

    def show_with_submit(
        self, label: str, on_submit: Callable[[], object], variant: ButtonVariant = "primary"
    ) -> FormDialog:
        """Add the submit button and show the dialog. Only the primary variant is the default button for Enter."""
        self.submit_button = build_button(label, on_submit, variant)
        self.submit_button.setDefault(variant == "primary")
        add_items(self._buttons, self.submit_button)
        return self.show_dialog()

    def show_dialog(self) -> FormDialog:
        self.ensurePolished()
        self._update_size()
        self.open()  # unlike exec, this starts no second event loop, and leaves the approval card usable
        fields = (
            widget for widget in self._scroll.findChildren(QWidget) if widget.focusPolicy() & Qt.FocusPolicy.ClickFocus
        )
        next((widget for widget in fields if widget.isVisible() and not widget.property("readOnly")), self).setFocus()
        return self

    def run_operation(
        self,
        operation: Callable[[DaemonApi], object],
        on_success: Callable[[Any], object] | None = None,
        can_cancel: bool = False,
    ) -> None:
        """Run `operation`, and close on success. Unless `can_cancel` is set, the dialog stays open while it runs."""

        def on_completed(result: object) -> None:
            self.accept()
            if on_success:
                on_success(result)

        self._set_busy(True)
        self.error_container.set_content(None)
        self.cancel_button.setEnabled(can_cancel)
        cancel = self._daemon.run_operation(operation, on_completed, self._on_failed, self)
        if can_cancel:
            self.rejected.connect(cancel)

    def reject(self) -> None:
        if self.cancel_button.isEnabled():
            super().reject()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            QTimer.singleShot(0, self, self._update_size)
        return False

    def _on_failed(self, reason: str) -> None:
        self._set_busy(False)
        self.cancel_button.setEnabled(True)
        self.error_container.set_content(build_banner(escape_invisible(reason), "danger"))

    def _set_busy(self, busy: bool) -> None:
        self.progress.setVisible(busy)
        if self.submit_button:
            self.submit_button.setEnabled(not busy)

    def _update_size(self) -> None:
        footer_height = max(self._footer.heightForWidth(WIDTH), self._footer.minimumSizeHint().height())
        max_height = min(720, self.screen().availableGeometry().height() - 80)
        self.setFixedSize(WIDTH, min(max_height, compute_content_height(self._scroll, WIDTH) + footer_height))


class CheckBoxGroup[T](QWidget):
    """A group of check boxes, one for each typed value."""

    def __init__(self, options: Mapping[T, str], checked: Collection[T], horizontal: bool = False) -> None:
        super().__init__()
        self.boxes = {value: QCheckBox(text.replace("&", "&&")) for value, text in options.items()}
        for value, box in self.boxes.items():
            box.setChecked(value in checked)
            box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        boxes = self.boxes.values()
        self.setLayout(build_row(*boxes, STRETCH, gap=18) if horizontal else build_column(*boxes, gap=7))

    @property
    def checked_values(self) -> list[T]:
        return [value for value, box in self.boxes.items() if box.isChecked()]


def build_labelled_field(control: QWidget, hint: str = "", *trailing_items: LayoutItem, name: str = "") -> QBoxLayout:
    """Put a label above `control`. The label is `name`, or else the control's accessible name."""
    control.setAccessibleName(name or control.accessibleName())
    control.setAccessibleDescription(hint)
    label = WrappedLabel(control.accessibleName(), "strong")
    return build_column(
        label, build_row(control, *trailing_items, grow=0), WrappedLabel(hint, "small") if hint else None, gap=5
    )


def choose_path(
    parent: QWidget, on_selected: Callable[[str], object], save_as: str | None = None, select_directory: bool = False
) -> None:
    """Open a dialog that selects a file to save if `save_as` is given, or else an existing file or directory."""
    dialog = QFileDialog(parent.window(), directory=QDir.homePath())
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if save_as is None:
        dialog.setFileMode(QFileDialog.FileMode.Directory if select_directory else QFileDialog.FileMode.ExistingFile)
    else:
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(save_as.rpartition(".")[2])
        dialog.selectFile(save_as)
    dialog.fileSelected.connect(on_selected)
    dialog.open()


def build_browse_button(field: QLineEdit, save_as: str | None = None) -> QWidget:
    return build_button(
        _("Choose…"),
        lambda: choose_path(field, field.setText, save_as, select_directory=True),
        description=field.accessibleName(),
    )


def build_copy_button(label: str, text: str, description: str = "") -> QWidget:
    def copy_text() -> None:
        QGuiApplication.clipboard().setText(text)
        widget.setText(_("Copied"))
        QTimer.singleShot(2000, widget, lambda: widget.setText(label))

    widget = build_button(label, copy_text, description=description)
    return widget
