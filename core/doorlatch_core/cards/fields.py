"""A call's arguments as labelled fields, and as the raw text behind them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import msgspec

from doorlatch_core.base.codec import dump_json, encode_exact_number
from doorlatch_core.base.display_text import escape_invisible, sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import CardField
from doorlatch_core.cards.generic import format_name_words, load_vocabulary
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.tool import Json

MAX_FIELDS = 250
MAX_VALUE_LENGTH = 4_000  # characters
MAX_LINES = 200  # of a list or an object


def build_fields(arguments: Json) -> tuple[tuple[CardField, ...], bool]:
    """Return the fields for `arguments`, which must be masked already, and whether any was truncated."""
    fields, is_truncated = [], len(arguments) > MAX_FIELDS
    for name, value in islice(arguments.items(), MAX_FIELDS):
        lines = list(islice(_iter_outline_lines(value, ""), MAX_LINES + 1))
        text = "\n".join(lines[:MAX_LINES])
        if len(lines) > MAX_LINES or len(text) > MAX_VALUE_LENGTH:
            text, is_truncated = _truncate_value(text), True
        fields.append(CardField(format_field_label(name), escape_invisible(text)))
    if len(arguments) > MAX_FIELDS:
        fields.append(
            CardField(_("More"), _("{count:,} more, in the details").format(count=len(arguments) - MAX_FIELDS))
        )
    return tuple(fields), is_truncated


def sanitize_field_value(text: str) -> str:
    """Truncate and escape `text`, which must be masked already."""
    return escape_invisible(text if len(text) <= MAX_VALUE_LENGTH else _truncate_value(text))


def _truncate_value(text: str) -> str:
    return text[:MAX_VALUE_LENGTH] + "\n" + _("… The rest is in the details.")


def format_field_label(name: str) -> str:
    return _format_short_label(name) if len(name) <= 60 else sanitize_line(name, 60)


def format_json(value: object) -> str:
    """The result is not safe to display until it has passed through `escape_invisible`."""
    try:
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=encode_exact_number), indent=2).decode()
    except UnicodeEncodeError:  # a lone surrogate
        return dump_json(value, indent=2, ensure_ascii=False)


def format_value(value: object) -> str:
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if value is None:
        return _("(nothing)")
    if isinstance(value, str):
        return value[: MAX_VALUE_LENGTH + 1] or _("(empty)")
    return _("(empty)") if value in ([], {}, ()) else str(value)


@lru_cache(maxsize=1024)
def _format_short_label(name: str) -> str:
    name_words = split_words(name)
    if not name_words or not name.isascii() or not name.isprintable():
        return sanitize_line(name, 60) or _("(no name)")
    text = load_vocabulary().labels.get("_".join(name_words))
    text = _(text) if text else format_name_words(name_words)
    return text[0].upper() + text[1:]


def _iter_outline_lines(value: object, indent: str) -> Iterator[str]:
    """Format lists as bullets and objects as "Label: value" lines, for users who do not know JSON."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            if isinstance(item, dict | list | tuple) and item:
                yield f"{indent}{format_field_label(name)}:"
                yield from _iter_outline_lines(item, indent + "    ")
            else:
                yield f"{indent}{format_field_label(name)}: {_format_multiline_value(item, indent + '    ')}"
    elif isinstance(value, list | tuple) and value:
        for item in value:
            lines = _iter_outline_lines(item, indent + "   ")
            yield f"{indent}•  {next(lines)[len(indent) + 3 :]}"
            yield from lines
    else:
        yield indent + _format_multiline_value(value, indent)


def _format_multiline_value(value: object, indent: str) -> str:
    """Prefix continuation lines, so that `value` cannot imitate another entry."""
    return format_value(value).replace("\n", f"\n{indent}│ ") if indent else format_value(value)
