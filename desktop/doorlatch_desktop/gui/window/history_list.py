"""The history's list model and view, which load more rows when scrolled to the end."""

from typing import Any

from PySide6.QtCore import QAbstractListModel, QModelIndex, QObject, QPersistentModelIndex, QRect, QSize, Qt, Signal
from PySide6.QtGui import QFont, QKeyEvent, QPainter, QPen
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.actions.history import HistoryRow
from doorlatch_desktop.gui.widgets.controls import ENTER_KEYS
from doorlatch_desktop.gui.widgets.icons import draw_icon
from doorlatch_desktop.gui.widgets.theme import get_colour
from doorlatch_desktop.gui.window.page import format_timestamp

ModelIndex = QModelIndex | QPersistentModelIndex
ROOT_INDEX = QModelIndex()
ALIGN_MIDDLE = Qt.AlignmentFlag.AlignVCenter


class HistoryListModel(QAbstractListModel):
    """A list model of `HistoryRow` values that emits `more_requested` to fetch the next page."""

    more_requested = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows: list[HistoryRow] = []
        self._has_more = False

    def set_rows(self, rows: list[HistoryRow], has_more: bool, append: bool) -> None:
        self._has_more = has_more
        if not append:
            self.beginResetModel()
            self.rows = rows
            self.endResetModel()
        elif rows:
            self.beginInsertRows(ROOT_INDEX, len(self.rows), len(self.rows) + len(rows) - 1)
            self.rows = self.rows + rows
            self.endInsertRows()

    def rowCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.AccessibleTextRole):
            history_row = self.rows[index.row()]
            return f"{history_row.sentence} {history_row.summary}. {format_timestamp(history_row.entry.time)}"
        return None

    def canFetchMore(self, parent: ModelIndex) -> bool:
        return self._has_more

    def fetchMore(self, parent: ModelIndex) -> None:
        self._has_more = False
        self.more_requested.emit()


class HistoryListView(QListView):
    """A list view of the history that emits `row_activated` on a click, Enter or Space."""

    row_activated = Signal(object)

    def __init__(self, model: HistoryListModel) -> None:
        super().__init__()
        self._model = model
        self.setProperty("variant", "plain")
        self.setAccessibleName(_("The history"))
        self.setModel(model)
        self.setItemDelegate(_RowDelegate(self, model))
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.clicked.connect(self._activate_row)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (*ENTER_KEYS, Qt.Key.Key_Space) and self.currentIndex().isValid():
            self._activate_row(self.currentIndex())
        else:
            super().keyPressEvent(event)

    def _activate_row(self, index: QModelIndex) -> None:
        self.row_activated.emit(self._model.rows[index.row()])


class _RowDelegate(QStyledItemDelegate):
    def __init__(self, view: QListView, model: HistoryListModel) -> None:
        super().__init__(view)
        self._model = model

    def sizeHint(self, option: QStyleOptionViewItem, index: ModelIndex) -> QSize:
        return QSize(100, 2 * option.fontMetrics.height() + 24)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        history_row, box, height = self._model.rows[index.row()], option.rect, option.fontMetrics.height()
        painter.save()
        if index.row():
            painter.fillRect(box.left() + 44, box.top(), box.width() - 52, 1, get_colour("line"))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        has_focus = option.state & QStyle.StateFlag.State_HasFocus
        if has_focus or option.state & QStyle.StateFlag.State_MouseOver:
            painter.setPen(QPen(get_colour("accent"), 2) if has_focus else QPen(Qt.PenStyle.NoPen))
            painter.setBrush(get_colour("sunken"))
            painter.drawRoundedRect(box.adjusted(1, 2, -1, -1), 7, 7)
        draw_icon(painter, history_row.icon, history_row.tone, QRect(box.left() + 13, box.center().y() - 9, 20, 20))
        small = QFont(option.font)
        small.setPointSizeF(small.pointSizeF() * 0.9)
        upper = QRect(box.left() + 44, box.top() + 11, box.width() - 56, height)
        painter.setFont(small)
        painter.setPen(get_colour("muted"))
        painter.drawText(
            upper, Qt.AlignmentFlag.AlignRight | ALIGN_MIDDLE, time := format_timestamp(history_row.entry.time)
        )
        beside = upper.adjusted(0, 0, -painter.fontMetrics().horizontalAdvance(time) - 16, 0)
        _draw_elided(painter, upper.translated(0, height + 3), history_row.summary)
        painter.setFont(option.font)
        painter.setPen(get_colour("text"))
        _draw_elided(painter, beside, history_row.sentence)
        painter.restore()


def _draw_elided(painter: QPainter, box: QRect, text: str) -> None:
    painter.drawText(
        box, ALIGN_MIDDLE, painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, box.width())
    )
