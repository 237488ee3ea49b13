"""Renders a card's content for the popup, the inbox and the history."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtWidgets import QBoxLayout, QWidget

from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Card, CardField, Severity
from doorlatch_desktop.gui.card.preview import build_preview_widget
from doorlatch_desktop.gui.status import Tone
from doorlatch_desktop.gui.widgets.layout import (
    BatchedList,
    align_top,
    build_banner,
    build_column,
    build_frame,
    build_row,
)
from doorlatch_desktop.gui.widgets.long_text import CollapsibleSection, PagedText, build_untrusted_text
from doorlatch_desktop.gui.widgets.text import SentenceLabel, WrappedLabel

SEVERITY_ICONS: dict[Severity, tuple[str, Tone]] = {
    "read": ("eye", "muted"),
    "change": ("pencil", "accent"),
    "serious": ("warning", "caution"),
    "irreversible": ("warning", "danger"),
}
INITIAL_FIELD_COUNT = 12
COLLAPSE_THRESHOLD_LINES = 2
LABEL_WIDTH = 104


def build_card_body(card: Card, from_agent: bool, advice: QWidget | None = None) -> QBoxLayout:
    tone: Tone = "danger" if card.severity == "irreversible" else "caution"
    caption = WrappedLabel(_("What was sent"), "small") if from_agent else None
    has_diff = bool(card.preview and card.preview.diff)
    preview = build_preview_widget(card.preview) if card.preview else None
    fields = (
        build_column(caption, build_fields_widget(card.fields, from_agent and has_diff), gap=4) if card.fields else None
    )
    return build_column(
        SentenceLabel(card.sentence),
        advice,
        BatchedList(card.warnings, lambda warning: build_banner(warning, tone), 6, gap=6) if card.warnings else None,
        *((preview, fields) if from_agent else (fields, preview)),  # a question's fields explain its preview
        build_details_section(lambda: card.details) if card.raw or card.fields else None,
        gap=12,
    )


def build_fields_widget(fields: Sequence[CardField], collapse_long_values: bool = False) -> QWidget:
    """Build a table of `fields`. Set `collapse_long_values` if the card's diff already shows the same text."""
    rows = BatchedList(
        fields, partial(_build_field_row, collapse_long_values=collapse_long_values), INITIAL_FIELD_COUNT, gap=6
    )
    return build_frame(build_column(rows, margins=(12, 10, 12, 10)), "well")


def build_details_section(get_text: Callable[[], str]) -> CollapsibleSection:
    return CollapsibleSection(
        _("Show the details"), _("Hide the details"), lambda: PagedText(_("Technical details"), get_text())
    )


def _build_field_row(field: CardField, collapse_long_values: bool) -> QBoxLayout:
    label = WrappedLabel(field.label, "muted")
    label.setFixedWidth(LABEL_WIDTH)
    text = field.value.removesuffix("\n")
    if collapse_long_values and text.count("\n") >= COLLAPSE_THRESHOLD_LINES:
        value: QWidget = CollapsibleSection(
            _("Show it"), _("Hide it"), lambda: WrappedLabel(text, is_untrusted=True), field.label
        )
    else:
        value = build_untrusted_text(text, field.label)
    return build_row(align_top(label), align_top(value), gap=10, grow=1)
