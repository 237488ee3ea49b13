"""The terminal says what the popup says."""

from doorlatch_core.cards.card import Card, CardPreview, TextSpan
from doorlatch_desktop.terminal.console import MAX_LINES, QUOTE_PREFIX, format_card, format_details


def test_a_severe_card_is_labelled_and_quotes_untrusted_text():
    card = Card(
        (TextSpan("Claude wants to delete "), TextSpan("a\nb", is_untrusted=True), TextSpan(".")), "irreversible"
    )
    assert format_card(card) == 'Claude wants to delete "a↵b". [Cannot be undone]'


def test_the_details_hold_all_of_a_preview_that_the_card_cut():
    answer = "\n".join(f"line {number}" for number in range(MAX_LINES + 1))
    card = Card((), preview=CardPreview("ready", "It says", columns=("id",), rows=(("7",),), text=answer), raw="{}")
    assert f"line {MAX_LINES}" not in format_card(card) and "Only the start is shown" in format_card(card)
    lines = format_details(card).split("\n")
    assert {f"{QUOTE_PREFIX}7", f"{QUOTE_PREFIX}line {MAX_LINES}"} <= set(lines)
    assert all(line.startswith(QUOTE_PREFIX) for line in lines)
