"""Panels, sections and empty states shared by the pages."""

from collections.abc import Callable, Sequence
from itertools import count

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QBoxLayout, QLayout, QSizePolicy, QWidget

from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.controls import Button, ButtonVariant
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import (
    STRETCH,
    BatchedList,
    LayoutItem,
    build_column,
    build_frame,
    build_row,
    build_separator,
)
from doorlatch_desktop.gui.widgets.text import PlainLabel, WrappedLabel

INITIAL_ROW_COUNT = 30


def build_panel(*rows: LayoutItem) -> QWidget:
    return build_list_panel([item for item in rows if item is not None], lambda item: item, len(rows))


def build_list_panel[T](
    items: Sequence[T], build_item: Callable[[T], LayoutItem], initial_count: int = INITIAL_ROW_COUNT
) -> QWidget:
    indexes = count()
    rows = BatchedList(
        items,
        lambda item: build_column(build_separator() if next(indexes) else None, build_item(item), gap=0),
        initial_count,
    )
    return build_frame(build_column(rows), "panel")


def build_panel_row(title: str, *details: str, icon: Icon | None = None, end: Sequence[LayoutItem] = ()) -> QBoxLayout:
    """Build a panel row with `icon`, `title` and `details` at the start, and the controls in `end` after them."""
    labels = build_column(
        STRETCH, WrappedLabel(title), *(WrappedLabel(detail, "small") for detail in details if detail), STRETCH, gap=1
    )
    return build_row(icon or 0, labels, *end, gap=12, margins=(16, 11, 16, 11), grow=1)


def build_section(title: str, *items: LayoutItem, hint: str = "", end: Sequence[LayoutItem] = ()) -> QBoxLayout:
    heading = build_column(PlainLabel(title, "strong"), WrappedLabel(hint, "small") if hint else None, gap=1)
    return build_column(build_row(heading, *end, margins=(2, 0, 2, 0), grow=0), *items, gap=8)


def build_empty_state(icon: str, title: str, detail: str, *actions: LayoutItem, tone: Tone = "muted") -> QBoxLayout:
    labels = build_frame(
        build_column(WrappedLabel(title, "headline", centred=True), WrappedLabel(detail, "muted", centred=True), gap=6)
    )
    labels.setFixedWidth(400)
    centred = (build_row(STRETCH, *items, STRETCH) for items in ([Icon(icon, tone, 28, disc=56)], [labels], actions))
    return build_column(STRETCH, *centred, STRETCH, gap=14, margins=(0, 28, 0, 28))


class LayoutButton(Button):
    """A button whose content is a layout."""

    def __init__(
        self, name: str, content: QLayout, callback: Callable[[], object], variant: ButtonVariant = "row"
    ) -> None:
        super().__init__(variant=variant)
        self._content = content
        self.setAccessibleName(name)
        self.setLayout(content)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        self.clicked.connect(lambda: callback())
        for child in self.findChildren(QWidget):
            child.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)

    def sizeHint(self) -> QSize:
        return self._content.sizeHint()

    def minimumSizeHint(self) -> QSize:
        return self._content.minimumSize()
