"""Finds characters that are invisible to the user but that a model reads."""

import re
import unicodedata

_UNUSUAL = re.compile(r"[^\t\n\r\x20-\x7e]")
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0"
_JOINERS = "\u200c\u200d"
_DIRECTION_MARKS = "\u200e\u200f\u061c"
_FLAG_EMOJI = re.compile("\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f")
_TAGS_AS_ASCII = {0xE0000 + code: code for code in range(0x20, 0x7F)}


def has_hidden_characters(text: str) -> bool:
    """Emoji, and the scripts that need joiners or direction marks, do not count."""
    text = _FLAG_EMOJI.sub("", text)
    return any(_is_hidden(text, match.start()) for match in _UNUSUAL.finditer(text))


def normalize_model_text(text: str) -> str:
    """Decode tag characters, and remove whatever could split a word or disguise its letters."""
    text = unicodedata.normalize("NFKC", text.translate(_TAGS_AS_ASCII)).replace("’", "'")
    return " ".join(_UNUSUAL.sub(lambda match: "" if _is_invisible(match[0]) else match[0], text).split())


def _is_selector(character: str) -> bool:
    return "\ufe00" <= character <= "\ufe0f" or "\U000e0100" <= character <= "\U000e01ef"


def _is_invisible(character: str) -> bool:
    is_unprinted = unicodedata.category(character) in ("Cc", "Cf", "Co", "Cs")
    return is_unprinted or character in _BLANK_LETTERS or _is_selector(character)


def _is_hidden(text: str, index: int) -> bool:
    character = text[index]
    if not _is_invisible(character):
        return False
    before, after = text[index - 1 : index] if index else "", text[index + 1 : index + 2]
    if _is_selector(character):
        is_keycap = after == "\u20e3"
        return not is_keycap and (before.isascii() or _is_invisible(before))
    if character in _JOINERS:
        return before.isascii() or before in _JOINERS
    if character in _DIRECTION_MARKS:
        nearby = text[max(0, index - 20) : index + 20]
        return not any(near.isalpha() and unicodedata.bidirectional(near) in ("R", "AL") for near in nearby)
    return True
