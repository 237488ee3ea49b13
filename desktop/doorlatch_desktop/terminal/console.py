"""Terminal input and output, and the text rendering of cards."""

import sys
from collections.abc import Iterator

from doorlatch_core.base.display_text import escape_invisible, sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import SEVERITY_LABELS, Card, CardPreview

QUOTE_PREFIX = "  | "  # prefixes each line of untrusted text, so that it cannot imitate Doorlatch's output
MAX_LINES = 40
MAX_LINE_LENGTH = 400
MAX_INLINE_VALUE_LENGTH = 100


def print_text(text: str) -> None:
    """Print `text` with control characters, and those that the terminal's encoding lacks, escaped."""
    encoding = sys.stdout.encoding
    print(escape_invisible(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def ask_confirmation(question: str) -> bool:
    """Return True only for the answer y or yes. End of input counts as no."""
    try:
        return input(f"{question} [y/n] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False


def format_card(card: Card) -> str:
    lines = [format_headline(card), *(f"! {sanitize_line(warning)}" for warning in card.warnings)]
    for field in card.fields:
        if "\n" in field.value or len(field.value) > MAX_INLINE_VALUE_LENGTH:
            lines += [f"  {sanitize_line(field.label)}:", *_quote_lines(field.value.split("\n"))]
        else:
            lines.append(f'  {sanitize_line(field.label)}: "{field.value}"')
    if card.preview:
        lines.append(format_preview(card.preview))
    return "\n".join(lines)


def format_headline(card: Card) -> str:
    sentence = "".join(f'"{sanitize_line(span.text)}"' if span.is_untrusted else span.text for span in card.sentence)
    is_severe = card.severity in ("serious", "irreversible")
    return f"{sentence} [{SEVERITY_LABELS[card.severity]}]" if is_severe else sentence


def format_preview(preview: CardPreview) -> str:
    picture = ["  " + _("There is also a picture, which only the tray app can show.")] if preview.picture else []
    return "\n".join([f"  {sanitize_line(preview.summary)}", *_quote_lines(preview.lines), *picture])


def format_details(card: Card) -> str:
    return "\n".join(QUOTE_PREFIX + line for line in card.details.split("\n"))


def _quote_lines(lines: list[str]) -> Iterator[str]:
    displayed = lines[:MAX_LINES]
    yield from (QUOTE_PREFIX + sanitize_line(line[:MAX_LINE_LENGTH]) for line in displayed)
    if len(lines) > MAX_LINES or any(len(line) > MAX_LINE_LENGTH for line in displayed):
        yield "  " + _("Only the start is shown. Type d and Enter to see all of it.")
