"""A bar chart of today's calls by hour."""

from collections import Counter

from PySide6.QtCore import QLocale, QRectF, Qt, QTime
from PySide6.QtGui import QPainter, QPainterPath, QPaintEvent
from PySide6.QtWidgets import QLayout, QWidget

from doorlatch_core.base.i18n import _
from doorlatch_core.history.activity import ActivityCategory
from doorlatch_desktop.gui.widgets.layout import STRETCH, build_column, build_frame, build_row
from doorlatch_desktop.gui.widgets.text import PlainLabel
from doorlatch_desktop.gui.widgets.theme import get_colour

SERIES: dict[ActivityCategory, tuple[str, str]] = {
    "passed": ("edge", _("went ahead by rule")),
    "allowed": ("accent_fill", _("allowed by you")),
    "stopped": ("caution_fill", _("not done")),
}
LABELLED_HOURS = (0, 6, 12, 18)


def build_activity_panel(hours: list[Counter[ActivityCategory]]) -> QWidget:
    totals = sum(hours, Counter[ActivityCategory]())

    def build_total(decided: ActivityCategory) -> QLayout:
        colour_name, text = SERIES[decided]
        return build_column(
            PlainLabel(f"{totals[decided]:,}", "title"),
            build_row(_LegendDot(colour_name), PlainLabel(text, "small"), gap=6),
            gap=0,
        )

    return build_frame(
        build_column(build_row(*map(build_total, SERIES), STRETCH, gap=36), _BarChart(hours), gap=12, margins=16),
        "panel",
    )


def _format_hour(hour: int) -> str:
    locale = QLocale()
    return locale.toString(QTime(hour, 0), locale.timeFormat(QLocale.FormatType.ShortFormat).replace(":ss", ""))


class _LegendDot(QWidget):
    def __init__(self, colour_name: str) -> None:
        super().__init__()
        self._colour_name = colour_name
        self.setFixedSize(9, 9)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(get_colour(self._colour_name))
            painter.drawEllipse(self.rect())


class _BarChart(QWidget):
    def __init__(self, hours: list[Counter[ActivityCategory]]) -> None:
        super().__init__()
        self._hours = hours
        self.setFixedHeight(92)
        self.setAccessibleName(_("Calls in each hour of today"))
        busy = (f"{_format_hour(hour)}: {counts.total()}" for hour, counts in enumerate(hours) if counts)
        self.setAccessibleDescription(", ".join(busy) or _("None yet"))

    def paintEvent(self, event: QPaintEvent) -> None:
        font = self.font()
        font.setPointSizeF(font.pointSizeF() * 0.85)
        baseline, step = self.height() - 20, self.width() / len(self._hours)
        scale = (baseline - 8) / max(4, *(counts.total() for counts in self._hours))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(font)
            painter.setPen(get_colour("muted"))
            for hour in LABELLED_HOURS:
                painter.drawText(QRectF(hour * step, baseline + 4, 5 * step, 16), _format_hour(hour))
            for hour, counts in enumerate(self._hours):
                # A single refusal among a thousand reads must still be seen.
                segments = [
                    (colour_name, max(3, counts[decided] * scale))
                    for decided, (colour_name, _words) in SERIES.items()
                    if counts[decided]
                ]
                self._draw_bar(painter, QRectF(hour * step, baseline, step - 5, 0), segments or [("line", 2)])

    @staticmethod
    def _draw_bar(painter: QPainter, base: QRectF, segments: list[tuple[str, float]]) -> None:
        outline = QPainterPath()
        outline.addRoundedRect(base.adjusted(0, -sum(height for _ink, height in segments), 0, 0), 3, 3)
        top = base.top()
        for colour_name, height in segments:
            top -= height
            segment = QPainterPath()
            segment.addRect(base.left(), top, base.width(), height)
            painter.fillPath(outline.intersected(segment), get_colour(colour_name))
