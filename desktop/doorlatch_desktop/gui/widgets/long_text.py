"""Widgets that collapse or paginate long text, because Qt takes minutes to lay out megabytes."""

import math
from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from doorlatch_core.base.i18n import _
from doorlatch_desktop.gui.widgets.controls import build_button, build_text_field
from doorlatch_desktop.gui.widgets.layout import STRETCH, ContentContainer, build_column, build_frame, build_row
from doorlatch_desktop.gui.widgets.text import PlainLabel, WrappedLabel

PAGE_LENGTH = 10_000
EXCERPT_LINES, EXCERPT_LENGTH = 10, 500


class PagedText(QWidget):
    """A read-only text field that displays `PAGE_LENGTH` characters at a time."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__()
        self._text = text
        self._page_index, self._page_count = 0, max(1, math.ceil(len(text) / PAGE_LENGTH))
        self._field = build_text_field(name, height=200, read_only=True)
        self._position_label = PlainLabel(variant="small")
        self._steps_by_button = {
            build_button(_("First"), lambda: self._show_page(0), "link"): -1,
            build_button(_("Previous"), lambda: self._show_page(self._page_index - 1), "link"): -1,
            build_button(_("Next"), lambda: self._show_page(self._page_index + 1), "link"): 1,
            build_button(_("Last"), lambda: self._show_page(self._page_count - 1), "link"): 1,
        }
        self.setLayout(
            build_column(
                self._field,
                build_row(self._position_label, STRETCH, *self._steps_by_button, gap=12)
                if text[PAGE_LENGTH:]
                else None,
            )
        )
        self._show_page(0)

    def _show_page(self, page_index: int) -> None:
        self._page_index = page_index
        self._field.setPlainText(self._text[page_index * PAGE_LENGTH : (page_index + 1) * PAGE_LENGTH])
        self._position_label.setText(
            _("Part {part:,} of {parts:,}").format(part=page_index + 1, parts=self._page_count)
        )
        for page_button, step in self._steps_by_button.items():
            page_button.setEnabled(0 <= page_index + step < self._page_count)


def build_untrusted_text(text: str, description: str) -> QWidget:
    """Build a label for untrusted `text`.

    Long text starts as an excerpt, so that it cannot push other content out of view.
    """
    excerpt = "\n".join(text[:EXCERPT_LENGTH].split("\n")[:EXCERPT_LINES])
    if excerpt == text:
        return WrappedLabel(text, is_untrusted=True)

    def show_all() -> None:
        label.setText(text)
        more_button.hide()

    label = WrappedLabel(f"{excerpt}…", is_untrusted=True)
    more_button = build_button(_("Show more of it"), show_all, "link", description)
    return build_frame(build_column(label, build_row(more_button, STRETCH), gap=2))


class CollapsibleSection(QWidget):
    """A section whose content is built only when it is expanded."""

    def __init__(
        self, expand_label: str, collapse_label: str, build_content: Callable[[], QWidget], description: str = ""
    ) -> None:
        super().__init__()
        self._labels, self._build_content = (expand_label, collapse_label), build_content
        self._container = ContentContainer()
        self._toggle_button = build_button(expand_label, self._toggle, "link", description)
        self.setLayout(build_column(build_row(self._toggle_button, STRETCH), self._container, gap=6))

    def _toggle(self) -> None:
        is_expanding = self._container.content is None
        self._container.set_content(self._build_content() if is_expanding else None)
        self._toggle_button.setText(self._labels[is_expanding])
