import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.app_names import MAX_NAME_LENGTH, format_app_name
from doorlatch_core.base.display_text import _HIDDEN, escape_invisible, sanitize_line

SCOTLAND = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "text", ["a\n\tb", "שלום\u200f עולם", "می\u200cگفت", "👩\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3", SCOTLAND]
)
def test_real_writing_is_left_alone(text):
    assert escape_invisible(text) == text


@pytest.mark.parametrize(
    ("text", "displayed"),
    [
        ("gpj.\u202eexe", "gpj.⟨U+202E⟩exe"),
        ("\x1b[2Jok\rno", "⟨U+001B⟩[2Jok⟨U+000D⟩no"),
        ("a\u200db\ud800", "a⟨U+200D⟩b⟨U+D800⟩"),
        ("🏴\U000e0067\U000e0068", "🏴⟨U+E0067⟩⟨U+E0068⟩"),
        ("😀\ufe0f\ufe0f", "😀\ufe0f⟨U+FE0F⟩"),
        ("\0" * 500, "⟨U+0000 ×500⟩"),
        ("a\r\nb", "a\nb"),
    ],
)
def test_hidden_characters_show_themselves(text, displayed):
    assert escape_invisible(text) == displayed


@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp", "Ll"]) | st.sampled_from("\u202e\u2066\n")))
def test_a_name_is_one_harmless_line_within_its_limit(text):
    displayed = sanitize_line(text, 40)
    assert len(displayed) <= 40
    assert not {unicodedata.category(character) for character in displayed} & {"Cc", "Cs", "Cf", "Zl", "Zp"}


def test_the_quick_check_misses_no_hidden_character():
    hidden = re.findall(_HIDDEN, "".join(map(chr, range(0xE1000))))
    assert all(escape_invisible(f"a{character}b") == f"a⟨U+{ord(character):04X}⟩b" for character in hidden)


def test_a_long_name_keeps_both_ends():
    assert sanitize_line("Offer" + " " * 500 + ".exe", 15) == "Offer    … .exe"


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        ("claude-ai", "Claude"),
        ("claude-code", "Claude Code"),
        ("cursor-vscode", "Cursor"),
        ("Visual Studio Code - Insiders", "VS Code"),
        ("my_agent\n<b>", "My agent b"),
        ("zedekiah", "Zedekiah"),
        (None, "An AI app"),
        ("\u202e", "An AI app"),
    ],
)
def test_app_names(reported, name):
    assert format_app_name(reported) == name == format_app_name(name)


def test_app_names_are_bounded():
    assert len(format_app_name("x" * 100_000)) == MAX_NAME_LENGTH
