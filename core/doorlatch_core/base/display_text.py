"""Escapes characters that hide, reorder or recolour text, as in ⟨U+202E⟩."""

import re

# Controls, lone surrogates, Unicode's default-ignorable code points, and others that draw as nothing.
_HIDDEN = (
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u2028-\u202e\u2060-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc\ufffe\uffff"
    r"\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_EMOJI = r"\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55\u3030\u303d\U0001f000-\U0001faff"
_JOINING = r"[\u0620-\u06ff\u0750-\u077f\u0900-\u0dff]"  # Arabic and Indic scripts, which are spelled with joiners
_RIGHT_TO_LEFT = r"[\u05d0-\u05ea\u0620-\u064a]"
_FLAG_TAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in region[1:]) for region in ("gbeng", "gbsct", "gbwls")
)
# Each is tried just after a hidden character, and says that it is doing its ordinary job there.
_ORDINARY = (
    rf"(?<=[{_EMOJI}][\ufe0e\ufe0f])",
    r"(?<=[0-9#*]\ufe0f)(?=\u20e3)",
    rf"(?<=[{_EMOJI}\ufe0f]\u200d)(?=[{_EMOJI}])",
    rf"(?<={_JOINING}[\u200c\u200d])",
    rf"(?<={_RIGHT_TO_LEFT}\u200f)",
    rf"(?<=\u200f)(?={_RIGHT_TO_LEFT})",
    rf"(?<=\U0001f3f4\U000e0067)(?:{_FLAG_TAGS})\U000e007f",
)
_SUSPECT = re.compile(rf"({_HIDDEN})(?:({'|'.join(_ORDINARY)})|\1*+)")
_PLAIN_BYTES = bytes(range(0x20, 0x7F)) + b"\n\t"
_PRINTABLE_BUT_HIDDEN = b"\xcd\xe1\xe2\xe3\xef\xf3"  # how such characters start in UTF-8
_LINE_MARKS = str.maketrans({"\n": "↵", "\t": "⇥"})


def escape_invisible(text: str) -> str:
    """Line ends and tabs are kept, and so are the joiners that real writing and emoji need."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    # Dropping plain ASCII first is several times quicker than searching through it.
    encoded = text.encode("utf-8", "surrogatepass").translate(None, _PLAIN_BYTES)
    rest = encoded.decode("utf-8", "surrogatepass")
    if rest.isprintable() and not any(lead in encoded for lead in _PRINTABLE_BUT_HIDDEN):
        return text
    return _SUSPECT.sub(_escape_match, text) if _SUSPECT.search(rest) else text


def sanitize_line(text: str, limit: int | None = None) -> str:
    """Escape `text` and its line breaks.

    If it exceeds `limit`, replace its middle with an ellipsis, since both ends of a name matter.
    """
    if limit is None:
        return escape_invisible(text).translate(_LINE_MARKS)
    return _elide_middle(sanitize_line(_elide_middle(text, limit)), limit)


def _elide_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 1]}…{text[len(text) - tail :]}"


def _escape_match(match: re.Match[str]) -> str:
    if match[2] is not None:
        return match[0]
    repeat_count = len(match[0])
    return f"⟨U+{ord(match[1]):04X}{f' ×{repeat_count}' if repeat_count > 1 else ''}⟩"
