"""Phrases for well-known tools, from wording/servers in the resources. docs/cards.md gives the format."""

import re
import tomllib
from functools import cache

import msgspec
from msgspec import Struct

from doorlatch_core.base.i18n import _, ngettext
from doorlatch_core.cards.card import Severity, TextSpan
from doorlatch_core.cards.sentence import (
    ActionPhrase,
    Spans,
    compose_spans,
    describe_path,
    join_series,
    merge_spans,
    quote_value,
    split_path,
)
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.tool import Json
from doorlatch_resources import RESOURCES

_TEMPLATE_SEGMENT = re.compile(r"\[([^]]*)\]|([^[]+)")
_PLACEHOLDER = re.compile(r"\{([\w|]+)(?::([^}]+))?\}")


class ToolPhrase(Struct, frozen=True, forbid_unknown_fields=True):
    """A sentence template for a tool, and the argument values for which it applies."""

    template: str = msgspec.field(name="says")
    when: dict[str, str | bool] = {}  # false also matches an argument that was left out
    severity: Severity = msgspec.field(default="change", name="seriousness")
    warning: str | None = None


class ServerPhrases(Struct, frozen=True, forbid_unknown_fields=True):
    """The phrases for one kind of server, as one TOML file defines them."""

    tools: dict[str, str | ToolPhrase | list[str | ToolPhrase]]
    names_server: bool = True


@cache
def load_phrases() -> dict[str, list[tuple[ServerPhrases, list[ToolPhrase]]]]:
    phrases_by_tool: dict[str, list[tuple[ServerPhrases, list[ToolPhrase]]]] = {}
    for path in sorted((RESOURCES / "wording" / "servers").glob("*.toml")):
        family = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8")), ServerPhrases)
        for names, entry in family.tools.items():
            entries = entry if isinstance(entry, list) else [entry]
            phrases = [ToolPhrase(item) if isinstance(item, str) else item for item in entries]
            for name in names.split():
                phrases_by_tool.setdefault(name, []).append((family, phrases))
    return phrases_by_tool


def find_known_action(tool_name: str, arguments: Json) -> tuple[ActionPhrase, bool] | None:
    """Return the action, and whether the sentence should name the server.

    Several kinds of server share tool names such as delete_file. The phrase that quotes the most arguments is used.
    """
    matches = []
    for family, phrases in load_phrases().get("_".join(split_words(tool_name[:200])), []):
        action = next(filter(None, (_apply_phrase(phrase, arguments) for phrase in phrases)), None)
        if action:
            matches.append((action, family.names_server))
    return max(matches, key=lambda match: (sum(span.is_untrusted for span in match[0].spans), match[1]), default=None)


def describe_move(source: str, destination: str) -> Spans:
    (old_directory, old_name), (new_directory, new_name) = split_path(source), split_path(destination)
    if old_directory == new_directory:
        return compose_spans(_("rename {old} to {new}"), old=quote_value(old_name), new=describe_path(destination))
    if old_name == new_name and new_directory:
        return compose_spans(
            _("move {name} to the folder {folder}"), name=quote_value(old_name), folder=describe_path(new_directory)
        )
    return compose_spans(_("move {old} to {new}"), old=quote_value(old_name), new=describe_path(destination))


def _apply_phrase(phrase: ToolPhrase, arguments: Json) -> ActionPhrase | None:
    if any((arguments.get(name) or False) != expected for name, expected in phrase.when.items()):
        return None
    spans: list[TextSpan] = []
    for optional, required in _TEMPLATE_SEGMENT.findall(_(phrase.template)):
        filled = _fill_template(optional or required, arguments)
        if filled is None and required:
            return None
        spans += filled or []
    return ActionPhrase(merge_spans(spans), phrase.severity, (_(phrase.warning),) if phrase.warning else ())


def _fill_template(template: str, arguments: Json) -> list[TextSpan] | None:
    spans, offset = [], 0
    for placeholder in _PLACEHOLDER.finditer(template):
        values = [arguments[name] for name in placeholder[1].split("|") if arguments.get(name) not in (None, "", [])]
        # If both aliases of an argument are given, it is unknown which one the server uses.
        if placeholder[2] == "move" and len(values) == 2 and all(isinstance(path, str) for path in values):
            filled: Spans | None = describe_move(*values)
        else:
            filled = (
                _format_argument(values[0], placeholder[2]) if len(values) == 1 and placeholder[2] != "move" else None
            )
        if filled is None:
            return None
        spans += [TextSpan(template[offset : placeholder.start()]), *filled]
        offset = placeholder.end()
    return [*spans, TextSpan(template[offset:])]


def _format_argument(value: object, style: str | None) -> Spans | None:
    items = value if isinstance(value, list) else [value]
    is_scalar = all(isinstance(item, str | int | float) and not isinstance(item, bool) for item in items[:3])
    if style and "/" in style:
        if is_scalar and len(items) == 1 and not style.startswith("#"):
            return quote_value(items[0])
        singular, plural = style.lstrip("#").split("/")
        return (
            (TextSpan(f"{len(items):,} {ngettext(singular, plural, len(items))}"),) if isinstance(value, list) else None
        )
    if not is_scalar:
        return None
    if style == "file":
        return describe_path(value) if isinstance(value, str) else None
    quoted_items = join_series([quote_value(item) for item in items[:3]])
    if len(items) > 3:
        return compose_spans(_("{some} and {count} more"), some=quoted_items, count=f"{len(items) - 3:,}")
    return quoted_items
