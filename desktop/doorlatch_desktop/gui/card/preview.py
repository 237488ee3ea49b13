"""Renders a preview: a diff, table rows, a server's response or an image."""

from PySide6.QtCore import QBuffer, QSize, Qt
from PySide6.QtGui import QImageReader, QPixmap
from PySide6.QtWidgets import QGridLayout, QWidget

from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import CardPreview, DiffLine
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.icons import Icon
from doorlatch_desktop.gui.widgets.layout import BatchedList, align_top, build_column, build_frame, build_row
from doorlatch_desktop.gui.widgets.long_text import build_untrusted_text
from doorlatch_desktop.gui.widgets.text import PlainLabel, WrappedLabel

DIFF_LINE_STYLES: dict[str, tuple[str, Tone | None, str]] = {
    "same": (" ", None, "{line}"),
    "removed": ("−", "danger", _("Removed: {line}")),
    "added": ("+", "accent", _("Added: {line}")),
    "gap": (" ", None, "{line}"),
}
STATE_ICONS = {"loading": ("clock", "muted"), "ready": ("eye", "accent"), "failed": ("warning", "caution")}
INITIAL_LINE_COUNT = 16
MAX_COLUMNS = 4
MAX_IMAGE_SIZE = QSize(400, 340)
MAX_IMAGE_PIXELS = 8_000_000


def build_preview_widget(preview: CardPreview) -> QWidget:
    summary = WrappedLabel(preview.summary, "muted" if preview.state == "loading" else "")
    lines = BatchedList(preview.diff, _build_diff_line, INITIAL_LINE_COUNT) if preview.diff else None
    answer = build_untrusted_text(preview.text, preview.summary) if preview.text else None
    return build_frame(
        build_column(
            build_row(align_top(Icon(*STATE_ICONS[preview.state])), summary, grow=1),
            _build_image(preview.picture) if preview.picture else None,
            build_frame(build_column(lines, margins=(0, 6, 0, 6)), "well") if lines else None,
            _build_table(preview) if preview.rows else None,
            build_frame(build_column(answer, margins=10), "well") if answer else None,
        )
    )


def _build_diff_line(line: DiffLine) -> QWidget:
    sign, tone, accessible_template = DIFF_LINE_STYLES[line.kind]
    sign_label = WrappedLabel(sign, "code", tone)
    sign_label.setFixedWidth(12)
    text = WrappedLabel(line.text, "small" if line.kind == "gap" else "code", is_untrusted=line.kind != "gap")
    text.setAccessibleName(accessible_template.format(line=text.text()))
    return build_frame(build_row(align_top(sign_label), text, gap=6, margins=(10, 1, 10, 1), grow=1), tint=tone)


def _build_table(preview: CardPreview) -> QWidget:
    grid = QGridLayout()
    grid.setHorizontalSpacing(14)
    grid.setVerticalSpacing(4)
    for row_index, cells in enumerate((preview.columns, *preview.rows)):
        for column_index, cell in enumerate(cells[:MAX_COLUMNS]):
            grid.addLayout(
                align_top(WrappedLabel(cell, "" if row_index else "small", is_untrusted=True)), row_index, column_index
            )
    hidden_count = len(preview.columns) - MAX_COLUMNS
    note = (
        WrappedLabel(_("More columns are in the details: {count}").format(count=hidden_count), "small")
        if hidden_count > 0
        else None
    )
    return build_frame(build_column(grid, note, margins=(12, 10, 12, 10)), "well")


def _build_image(png: bytes) -> QWidget:
    source = QBuffer()
    source.setData(png)
    reader = QImageReader(source, b"png")
    size = reader.size()  # from the header: a small file can hold a huge picture
    pixmap = QPixmap.fromImage(reader.read()) if size.width() * size.height() <= MAX_IMAGE_PIXELS else QPixmap()
    if pixmap.isNull():
        return WrappedLabel(_("The server also sent a picture, which is damaged or too large to show."), "small")
    label = PlainLabel()
    ratio = label.screen().devicePixelRatio()
    display_size = size.boundedTo(size.scaled(MAX_IMAGE_SIZE, Qt.AspectRatioMode.KeepAspectRatio)) * ratio
    pixmap = pixmap.scaled(display_size, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)
    pixmap.setDevicePixelRatio(ratio)
    label.setPixmap(pixmap)
    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    label.setAccessibleName(_("The server's picture of how it would look"))
    return build_frame(build_column(WrappedLabel(label.accessibleName(), "small"), label, gap=6, margins=10), "well")
