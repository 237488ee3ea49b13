"""Render a card as Slack blocks.

Text from an agent or a server goes only into rich text's `text` elements, which Slack displays literally: a mention, a
link and a style each need a separate element or key.
"""

import json
from collections.abc import Iterator

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import SEVERITY_LABELS, Card, CardPreview, TextSpan
from doorlatch_core.cards.fields import MAX_FIELDS, MAX_LINES, MAX_VALUE_LENGTH
from doorlatch_core.tool import Json

# Slack states no limit for all blocks together, but refuses them from about 13,000 characters.
MAX_BYTES = 10_000
MAX_SENTENCE_LENGTH = 400  # on a card that is too long
MAX_INLINE_VALUE_LENGTH = 100  # a longer value gets a preformatted block
ALLOW, DENY, DENY_ALL = "allow", "deny", "deny all"


def render_full_card(card: Card, with_preview: bool) -> list[Json] | None:
    """Return None if the card is too long for Slack, or has truncated fields, because Slack has no details view."""
    values = [field.value for field in card.fields]
    if len(values) > MAX_FIELDS or any(
        len(text) > MAX_VALUE_LENGTH or text.count("\n") >= MAX_LINES for text in values
    ):
        return None
    severity_labels = [SEVERITY_LABELS[card.severity]] if card.severity in ("serious", "irreversible") else []
    parts = [_render_sentence(card.sentence)]
    parts += [
        _render_line(_render_text(f"⚠ {sanitize_line(warning)}", "bold"))
        for warning in (*severity_labels, *card.warnings)
    ]
    for field in card.fields:
        label = _render_text(f"{sanitize_line(field.label)}: ", "bold")
        is_short = "\n" not in field.value and len(field.value) <= MAX_INLINE_VALUE_LENGTH
        parts += (
            [_render_line(label, _render_text(field.value, "code"))]
            if is_short
            else [_render_line(label), _render_preformatted(field.value)]
        )
    if card.preview and with_preview:
        parts += _render_preview(card.preview)
    elif card.preview:
        parts.append(
            _render_line(_render_text(_("The preview of this change is shown only on the computer."), "italic"))
        )
    fits = len(json.dumps(parts, ensure_ascii=False).encode()) <= MAX_BYTES
    return [{"type": "rich_text", "elements": parts}] if fits else None


def render_sentence_only(sentence: tuple[TextSpan, ...]) -> list[Json]:
    return [{"type": "rich_text", "elements": [_render_sentence(truncate_sentence(sentence))]}]


def truncate_sentence(sentence: tuple[TextSpan, ...]) -> tuple[TextSpan, ...]:
    if sum(len(span.text) for span in sentence) <= MAX_SENTENCE_LENGTH:
        return sentence
    return (TextSpan(sanitize_line("".join(span.text for span in sentence), MAX_SENTENCE_LENGTH), is_untrusted=True),)


def render_remark(text: str) -> Json:
    return {"type": "rich_text", "elements": [_render_line(_render_text(text, "italic"))]}


def render_buttons(labels: dict[str, str], value: str) -> Json:
    styles = {ALLOW: {"style": "primary"}, DENY: {"style": "danger"}}
    elements = [
        {"type": "button", "action_id": action, "value": value, "text": {"type": "plain_text", "text": label}}
        | styles.get(action, {})
        for action, label in labels.items()
    ]
    return {"type": "actions", "elements": elements}


def _render_preview(preview: CardPreview) -> Iterator[Json]:
    yield _render_line(_render_text(sanitize_line(preview.summary), "bold"))
    if lines := preview.lines:
        yield _render_preformatted("\n".join(lines))
    if preview.picture:
        yield _render_line(_render_text(_("The picture is shown only on the computer."), "italic"))


def _render_sentence(sentence: tuple[TextSpan, ...]) -> Json:
    return _render_line(
        *(
            _render_text(sanitize_line(span.text), "code" if span.is_untrusted else "bold")
            for span in sentence
            if span.text
        )
    )


def _render_line(*elements: Json) -> Json:
    return {"type": "rich_text_section", "elements": list(elements)}


def _render_preformatted(text: str) -> Json:
    return {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}


def _render_text(text: str, style: str) -> Json:
    return {"type": "text", "text": text or " ", "style": {style: True}}  # Slack refuses an empty one
