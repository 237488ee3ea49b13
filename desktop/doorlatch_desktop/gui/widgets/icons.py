"""Icons are drawn from SVG at the screen's own resolution, in the theme's colours."""

from functools import lru_cache

from PySide6.QtCore import QBuffer, QRect, QSize, Qt
from PySide6.QtGui import QIcon, QImageReader, QPainter, QPaintEvent, QPixmap
from PySide6.QtWidgets import QWidget

from doorlatch_desktop.gui.widgets.theme import get_colour
from doorlatch_resources import RESOURCES


@lru_cache(maxsize=128)
def render_icon(name: str, colour_name: str, pixels: int) -> QPixmap:
    source = QBuffer()
    source.setData((RESOURCES / "icons" / f"{name}.svg").read_bytes().replace(b"currentColor", colour_name.encode()))
    reader = QImageReader(source, b"svg")
    reader.setScaledSize(QSize(pixels, pixels))
    return QPixmap.fromImage(reader.read())


def get_logo_icon() -> QIcon:
    return QIcon(render_icon("logo", "", 128))


def draw_icon(painter: QPainter, name: str, tone: str, box: QRect) -> None:
    pixels = round(box.width() * painter.device().devicePixelRatioF())
    painter.drawPixmap(box, render_icon(name, get_colour(tone).name(), pixels))


class Icon(QWidget):
    """A decorative icon, drawn on a tinted circle if `disc`, the circle's diameter, is not 0.

    Its meaning must also be given in text.
    """

    def __init__(self, name: str, tone: str = "muted", size: int = 18, disc: int = 0) -> None:
        super().__init__()
        self._name, self._tone, self._size, self._disc_size = name, tone, size, disc
        self.setFixedSize(disc or size, disc or size)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if self._disc_size:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(get_colour(f"{self._tone}_tint"))
                painter.drawEllipse(self.rect())
            inset = (self.width() - self._size) // 2
            draw_icon(painter, self._name, self._tone, QRect(inset, inset, self._size, self._size))
