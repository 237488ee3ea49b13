"""Builds sentences as spans, which keep Doorlatch's text apart from untrusted text."""

import posixpath
import re
from string import Formatter

from msgspec import Struct

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.i18n import _
from doorlatch_core.cards.card import Severity, TextSpan
from doorlatch_core.secrets.masking import mask_text

Spans = tuple[TextSpan, ...]
MAX_QUOTE_LENGTH = 80
_ORDER: tuple[Severity, ...] = ("read", "change", "serious", "irreversible")


class ActionPhrase(Struct, frozen=True):
    """What a call does, as a phrase that follows "wants to", with its severity and warnings."""

    spans: Spans
    severity: Severity = "change"
    warnings: tuple[str, ...] = ()


def get_max_severity(*levels: Severity) -> Severity:
    return max(levels, key=_ORDER.index)


def compose_spans(template: str, **parts: str | Spans) -> Spans:
    """Like str.format, but returns spans. A string in `parts` is treated as trusted text."""
    spans: list[TextSpan] = []
    for literal, name, _spec, _conversion in Formatter().parse(template):
        part = parts[name] if name else ()
        spans += [TextSpan(literal), *((TextSpan(part),) if isinstance(part, str) else part)]
    return merge_spans(spans)


def merge_spans(spans: list[TextSpan]) -> Spans:
    merged: list[TextSpan] = []
    for span in spans:
        if merged and not span.is_untrusted and not merged[-1].is_untrusted:
            merged[-1] = TextSpan(merged[-1].text + span.text)
        elif span.is_untrusted and len(merged) > 1 and merged[-1] == TextSpan("/"):  # owner/name is one quotation
            merged[-2:] = [TextSpan(f"{merged[-2].text}/{span.text}", is_untrusted=True)]
        elif span.text:
            merged.append(span)
    return tuple(merged)


def join_series(items: list[Spans], template: str = "{first}, {next}") -> Spans:
    spans = items[0]
    for item in items[1:]:
        spans = compose_spans(template, first=spans, next=item)
    return spans


def flatten_spans(spans: Spans) -> str:
    return "".join(span.text for span in spans)


def build_headline(app: str, action: Spans) -> Spans:
    return compose_spans(_("{app} wants to {action}."), app=app, action=action)


def sanitize_label(text: str, limit: int = MAX_QUOTE_LENGTH) -> str:
    """Mask, escape and shorten untrusted `text` for use inside a line."""
    return sanitize_line(mask_text(text), limit)


def quote_value(value: object) -> Spans:
    return (TextSpan(sanitize_label(str(value)), is_untrusted=True),)


def split_path(path: str) -> tuple[str, str]:
    """Split a POSIX or Windows `path` into its directory and base name."""
    if re.match(r"[A-Za-z]:|\\\\", path) or "/" not in path:
        path = path.replace("\\", "/")
    return posixpath.split(posixpath.normpath(path[-4096:]))


def describe_path(path: str) -> Spans:
    """Describe `path` by its base name and parent, as in "Offer.txt, in Documents"."""
    directory, name = split_path(path)
    parent = posixpath.basename(directory)
    if name in ("", ".", "..") or parent in ("", "..", "~"):
        return quote_value(path)
    return compose_spans(_("{name}, in {folder}"), name=quote_value(name), folder=quote_value(parent))


def format_server_title(server_name: str) -> str:
    name = sanitize_line(server_name, 40)
    return {"github": "GitHub", "gitlab": "GitLab", "mongodb": "MongoDB"}.get(name, name[:1].upper() + name[1:])
