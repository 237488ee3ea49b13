"""Layout builders and container widgets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

from PySide6.QtCore import QCoreApplication, QEvent, Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QBoxLayout, QFrame, QLayout, QScrollArea, QWidget

from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import build_button
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.text import WrappedLabel

LayoutItem = QWidget | QLayout | int | None  # a number is a gap, or STRETCH; None is left out
Margins = int | tuple[int, int, int, int]
STRETCH = -1


def build_column(*items: LayoutItem, gap: int = 8, margins: Margins = 0, grow: int | None = None) -> QBoxLayout:
    """Build a vertical layout. `grow` is the index of the item that takes the extra space."""
    return _build_box(QBoxLayout.Direction.TopToBottom, items, gap, margins, grow)


def build_row(*items: LayoutItem, gap: int = 8, margins: Margins = 0, grow: int | None = None) -> QBoxLayout:
    return _build_box(QBoxLayout.Direction.LeftToRight, items, gap, margins, grow)


def add_items(box: QBoxLayout, *items: LayoutItem, stretch: int = 0) -> None:
    for item in items:
        if isinstance(item, QWidget):
            box.addWidget(item, stretch)
        elif isinstance(item, QLayout):
            box.addLayout(item, stretch)
        elif item == STRETCH:
            box.addStretch(1)
        elif item:
            box.addSpacing(item)


def build_frame(layout: QLayout, variant: str = "", tint: Tone | None = None) -> QFrame:
    container = QFrame()
    container.setProperty("variant", variant)
    container.setProperty("tint", tint)
    container.setLayout(layout)
    return container


def build_separator() -> QFrame:
    return build_frame(build_row(), "separator")


def align_top(widget: QWidget) -> QBoxLayout:
    """Keep `widget` at the top with a stretch, because Qt's alignment flags clip wrapped text."""
    return build_column(widget, STRETCH)


def build_banner(text: str, tone: Tone, *actions: LayoutItem, icon: str = "") -> QFrame:
    icon_widget = Icon(icon or ("warning" if tone in ("caution", "danger") else "info"), tone)
    content = build_row(
        icon_widget if actions else align_top(icon_widget),
        WrappedLabel(text),
        *actions,
        gap=10,
        margins=(12, 9, 12, 9),
        grow=1,
    )
    return build_frame(content, "banner", tone)


class ContentContainer(QWidget):
    """A container whose content is replaced as a whole, and which is hidden while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self._box = build_column()
        self.content: QWidget | None = None
        self.setLayout(self._box)
        self.hide()

    def set_content(self, content: QWidget | QLayout | None) -> None:
        """Replace the content. Keyboard focus moves to the new control with the same type and name, if there is one."""
        focused = self.window().focusWidget()
        name = _get_focus_key(focused) if focused and self.isAncestorOf(focused) else None
        if focused and name:
            focused.clearFocus()  # else Qt moves on to a neighbour, and scrolls to it
        if self.content:
            self._box.removeWidget(self.content)
            self.content.hide()
            self.content.deleteLater()
        self.content = build_frame(content) if isinstance(content, QLayout) else content
        if self.content:
            self._box.addWidget(self.content)
            self.content.show()
        self.setVisible(self.content is not None)
        self._flush_layout_requests()
        if self.content and name:
            for child in self.content.findChildren(QWidget):
                if _get_focus_key(child) == name:
                    child.setFocus()
                    break

    def _flush_layout_requests(self) -> None:
        """Lay out every ancestor now. Qt does one level at a time, and may paint the compressed content in between."""
        widget: QWidget | None = self
        while widget and widget.isVisible():
            QCoreApplication.sendPostedEvents(widget, QEvent.Type.LayoutRequest)
            widget = widget.parentWidget()


class BatchedList(QWidget):
    """A list whose widgets are built one batch at a time, with a button that shows the next batch."""

    def __init__[T](
        self, items: Sequence[T], build_item: Callable[[T], LayoutItem], batch_size: int, gap: int = 0
    ) -> None:
        super().__init__()
        self._pending_builders = [partial(build_item, item) for item in items]
        self._batch_size = batch_size
        self._box = build_column(gap=gap)
        self._more_button = build_button("", self._show_next_batch, "link")
        self.setLayout(build_column(self._box, self._more_button, gap=4))
        self._show_next_batch()

    def _show_next_batch(self) -> None:
        add_items(self._box, *(build_item() for build_item in self._pending_builders[: self._batch_size]))
        del self._pending_builders[: self._batch_size]
        self._batch_size = max(self._batch_size, 100)
        self._more_button.setText(_("Show more ({count:,} not shown yet)").format(count=len(self._pending_builders)))
        self._more_button.setHidden(not self._pending_builders)


def build_scroll_area(layout: QLayout) -> QScrollArea:
    content = QWidget()
    content.setObjectName("content")
    content.setLayout(layout)
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(content)
    return area


def build_page_scroll_area(layout: QLayout) -> QScrollArea:
    """Build a window's main scroll area, which takes no focus and responds to Page Up and Page Down anywhere."""
    area = build_scroll_area(layout)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    bar = area.verticalScrollBar()
    QShortcut(QKeySequence("PgUp"), area, lambda: bar.setValue(bar.value() - bar.pageStep()))
    QShortcut(QKeySequence("PgDown"), area, lambda: bar.setValue(bar.value() + bar.pageStep()))
    return area


def compute_content_height(area: QScrollArea, width: int) -> int:
    """Return the height of `area`'s content at `width`, less a scroll bar's width: a transient scroll bar narrows the
    text, which may then be too tall for the bar to disappear.
    """
    container = area.widget()
    content = container.layout() if container else None
    assert content is not None
    content.invalidate()
    return content.totalHeightForWidth(width - area.verticalScrollBar().sizeHint().width()) + 2


def update_tab_order(window: QWidget) -> None:
    """Set the tab order to the layout order.

    Qt's default is creation order, which puts content that loads later at the end.
    """
    for before, after in pairwise(_iterate_focusable(window)):
        QWidget.setTabOrder(before, after)


def _iterate_focusable(item: QWidget | QLayout | None) -> Iterator[QWidget]:
    if isinstance(item, QWidget) and item.isVisible():
        if item.focusPolicy() & Qt.FocusPolicy.TabFocus:
            yield item
        yield from _iterate_focusable(item.widget() if isinstance(item, QScrollArea) else item.layout())
    elif isinstance(item, QLayout):
        for child in filter(None, map(item.itemAt, range(item.count()))):
            yield from _iterate_focusable(child.widget() or child.layout())


def _get_focus_key(widget: QWidget) -> tuple[object, ...]:
    return type(widget), widget.accessibleName() or widget.property("text"), widget.accessibleDescription()


def _build_box(
    direction: QBoxLayout.Direction, items: Sequence[LayoutItem], gap: int, margins: Margins, grow: int | None
) -> QBoxLayout:
    box = QBoxLayout(direction)
    box.setSpacing(gap)
    box.setContentsMargins(*((margins,) * 4 if isinstance(margins, int) else margins))
    for index, item in enumerate(items):
        add_items(box, item, stretch=int(index == grow))
    return box
