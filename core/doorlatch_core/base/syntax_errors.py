"""Name the cause of a syntax error in a hand-edited JSON or TOML file, and how to correct it."""

import re
from typing import Literal

from doorlatch_core.base.i18n import _

Syntax = Literal["json", "toml"]

# Each rule is a pattern for the failing line and its remediation. The first match applies.
COMMON_RULES = (
    (r"^\s*```", _("Remove the lines with ```, which came along with the copied text.")),
    (r"^(?:<{7}|={7}|>{7})", _("The file holds both sides of a merge conflict. Keep one, and remove the markers.")),
    (r"\x00", _("The file is not saved as UTF-8. Save it again and choose UTF-8 as the encoding.")),
    (r"^\{\\rtf", _("The file was saved as rich text. Save it again as plain text.")),
    (r"(?:^|[=:,\[{])\s*[“”„‘’]", _('Type straight quotation marks (") in place of the curly ones.')),
    (r"[^\S \t\r]", _("That line has a special kind of space, as copied text often does. Type its spaces again.")),
    (r"[\u200b-\u200f\u2060\ufeff\x1a]", _("That line has an invisible character. Delete the line and type it again.")),
    (r"[“”„‘’]", _('Type straight quotation marks (") in place of the curly ones.')),
)
RULES: dict[Syntax, tuple[tuple[str, str], ...]] = {
    "json": (
        *COMMON_RULES,
        (r'(?<!\\)(?:\\\\)*\\(?![\\"/bfnrt]|u[\da-fA-F]{4})', _("Write each \\ in a Windows path twice, as \\\\.")),
        (r"^\s*#", _("A comment cannot start with # in this file. Remove that line.")),
        (r"(?:^|[:,\[{])\s*'", _('Type double quotation marks (") in place of the single ones.')),
    ),
    "toml": (
        *COMMON_RULES,
        (r"\r.", _("The file has old Mac line ends. Save it again with Unix or Windows line ends.")),
        (r"\\", _("Put a Windows path in 'single quotation marks'.")),
        (r"^\s*//", _("Start a comment with #, not with //.")),
        (r'^\s*(?:\{|"[^"]*"\s*:)', _("That line is JSON, but this file is TOML. Write it as name = value.")),
    ),
}
DEFAULT_REMEDIATION = _("Correct that line.")


def get_remediation(text: str, line_number: int, syntax: Syntax, default: str = DEFAULT_REMEDIATION) -> str:
    """`line_number` is 1-based. The result never quotes the line, which may hold a token."""
    line = text.split("\n")[line_number - 1]
    return next((remediation for pattern, remediation in RULES[syntax] if re.search(pattern, line)), default)


def get_toml_remediation(text: str, error: ValueError) -> str:
    """`error` is a TOMLDecodeError, or a ValueError without a position for an integer with too many digits."""
    line_number = getattr(error, "lineno", None)
    return get_remediation(text, line_number, "toml") if line_number else DEFAULT_REMEDIATION
