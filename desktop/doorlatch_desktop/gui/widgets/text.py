"""Labels that never interpret markup, and that can wrap inside a long word."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QTextLayout, QTextOption
from PySide6.QtWidgets import QLabel, QSizePolicy

from doorlatch_core.cards.card import TextSpan
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.theme import get_colour

TextVariant = Literal["", "title", "headline", "strong", "muted", "small", "code", "badge"]
LINE_SPACING = 1.12
MAX_WIDTH = 2000
MAX_CACHED_LAYOUTS = 6
PATH_SEGMENT_PATTERN = re.compile(r"[^/\\]+")
HIGHLIGHT_PADDING = "\u202f"  # inside a highlight


def isolate_bidi_text(text: str) -> str:
    """Wrap each path segment of `text` in Unicode bidi isolates, so that right-to-left text reorders neither its
    neighbours nor the segments.
    """
    return text if text.isascii() else PATH_SEGMENT_PATTERN.sub("\u2068\\g<0>\u2069", text)


class PlainLabel(QLabel):
    """A single-line plain-text label."""

    def __init__(self, text: str = "", variant: TextVariant = "", tone: Tone | None = None) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("variant", variant)
        self.setProperty("tone", tone)
        self.setText(text)


def build_badge(text: str, tone: Tone) -> PlainLabel:
    label = PlainLabel(text, "badge", tone)
    label.setProperty("tint", tone)
    label.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
    return label


class WrappedLabel(PlainLabel):
    """A plain-text label that wraps at word boundaries or, if necessary, anywhere."""

    def __init__(
        self,
        text: str = "",
        variant: TextVariant = "",
        tone: Tone | None = None,
        centred: bool = False,
        is_untrusted: bool = False,
    ) -> None:
        """If `is_untrusted` is set, each line is bidi-isolated."""
        self._layouts: dict[int, tuple[QTextLayout, int]] = {}
        super().__init__(text, variant, tone)
        self._centred, self._is_untrusted = centred, is_untrusted
        self.setWordWrap(True)

    def setText(self, text: str) -> None:
        self._layouts.clear()
        super().setText(text)

    def changeEvent(self, event: QEvent) -> None:
        self._layouts.clear()
        super().changeEvent(event)

    def heightForWidth(self, width: int) -> int:
        return self._get_layout(width)[1]

    def sizeHint(self) -> QSize:
        layout, height = self._get_layout(MAX_WIDTH)
        return QSize(math.ceil(layout.maximumWidth()) + 2, height)

    def minimumSizeHint(self) -> QSize:
        return QSize(24, self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        layout, height = self._get_layout(self.width())
        with QPainter(self) as painter:
            painter.translate(0, max(0, (self.height() - height) // 2))
            self._paint_background(painter, layout)
            painter.setPen(self.palette().color(self.foregroundRole()))
            layout.draw(painter, QPointF())

    def _paint_background(self, painter: QPainter, layout: QTextLayout) -> None:
        """Paint beneath the text. Subclasses override this."""

    def _get_layout(self, width: int) -> tuple[QTextLayout, int]:
        """Return the layout and its height for `width`, cached because Qt repeatedly queries the same widths."""
        self.ensurePolished()
        if width not in self._layouts:
            if len(self._layouts) >= MAX_CACHED_LAYOUTS:
                self._layouts.clear()
            self._layouts[width] = self._build_layout(width)
        return self._layouts[width]

    def _build_layout(self, width: int) -> tuple[QTextLayout, int]:
        side = Qt.AlignmentFlag.AlignRight if self.isRightToLeft() else Qt.AlignmentFlag.AlignLeft
        option = QTextOption(Qt.AlignmentFlag.AlignHCenter if self._centred else side | Qt.AlignmentFlag.AlignAbsolute)
        option.setWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        option.setTextDirection(self.layoutDirection())
        option.setTabStopDistance(24)
        lines = self.text().split("\n")
        layout = QTextLayout("\u2028".join(map(isolate_bidi_text, lines) if self._is_untrusted else lines), self.font())
        layout.setTextOption(option)
        layout.beginLayout()
        bottom = 0
        while (line := layout.createLine()).isValid():
            line.setLineWidth(width)
            step = math.ceil(line.height() * LINE_SPACING)
            line.setPosition(QPointF(0, bottom + (step - line.height()) // 2))
            bottom += step
        layout.endLayout()
        return layout, bottom


class SentenceLabel(WrappedLabel):
    """A label that highlights untrusted spans by painting, which their text can neither imitate nor cancel."""

    def __init__(self, spans: Sequence[TextSpan], variant: TextVariant = "headline") -> None:
        parts = [
            f"{HIGHLIGHT_PADDING}{isolate_bidi_text(span.text)}{HIGHLIGHT_PADDING}" if span.is_untrusted else span.text
            for span in spans
        ]
        super().__init__("".join(parts), variant)
        self.setAccessibleName("".join(f"“{span.text}”" if span.is_untrusted else span.text for span in spans))
        self.highlighted_ranges: list[tuple[int, int]] = []
        start = 0
        for span, part in zip(spans, parts, strict=True):
            end = start + len(part.encode("utf-16-le")) // 2  # Qt counts in UTF-16
            if span.is_untrusted:
                self.highlighted_ranges.append((start, end))
            start = end

    def _paint_background(self, painter: QPainter, layout: QTextLayout) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(get_colour("quoted"))
        for line in map(layout.lineAt, range(layout.lineCount())):
            for start, end in self.highlighted_ranges:
                first, last = max(start, line.textStart()), min(end, line.textStart() + line.textLength())
                if first < last:
                    box = QRectF()
                    for run in line.glyphRuns(first, last - first):
                        box = box.united(run.boundingRect())
                    painter.drawRoundedRect(QRectF(box.left(), line.y(), box.width(), line.height()), 5, 5)
