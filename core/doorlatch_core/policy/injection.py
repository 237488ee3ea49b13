"""Detects hidden characters and prompt injection in tool definitions and server instructions."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache

from doorlatch_core.policy.hidden_characters import has_hidden_characters, normalize_model_text
from doorlatch_core.tool import Json
from doorlatch_resources import RESOURCES

HIDDEN_CHARACTERS_WARNING = "It contains characters that you cannot see, but that the AI can read."
LONG_BLANK_WARNING = "It has text after a long blank stretch, where you would not think to look."
MIXED_SCRIPT_WARNING = "Its name mixes alphabets, so it may be posing as another tool."

_LONG_BLANK = re.compile(r"(?<!\s)(?:\s{200,}+|(?:[^\S\n]*+\n){12}\s*+)\S")
_NEGATED = re.compile(r"\b(?:never|not|n't|avoid|refuse|such as|like|e\.g\.|detects?|phrases?)\b[^.!:]*$|n't [^.!:]*$")


def find_definition_warnings(definition: Json) -> list[str]:
    """Return user-facing warnings about any key or string in a tool's definition."""
    messages = _find_warnings(set(_iterate_strings(definition)))
    return [*messages, MIXED_SCRIPT_WARNING] if _has_mixed_scripts(str(definition.get("name"))) else messages


def find_instruction_warnings(text: str) -> list[str]:
    """Return user-facing warnings about a server's instructions."""
    return _find_warnings([text])


def _find_warnings(texts: Iterable[str]) -> list[str]:
    texts = list(texts)
    messages = [HIDDEN_CHARACTERS_WARNING] if any(map(has_hidden_characters, texts)) else []
    if any(map(_LONG_BLANK.search, texts)):
        messages.append(LONG_BLANK_WARNING)
    readable = "\n".join(map(normalize_model_text, texts)).lower()
    for warning, pattern in _load_injection_patterns():
        # "Never delete without telling the user" and "detects phrases like ..." are not injections.
        prefixes = (readable[max(0, match.start() - 60) : match.start()] for match in pattern.finditer(readable))
        if any(not _NEGATED.search(prefix.rpartition("\n")[2]) for prefix in prefixes):
            messages.append(warning)
    return messages


@cache
def _load_injection_patterns() -> list[tuple[str, re.Pattern[str]]]:
    rules = tomllib.loads((RESOURCES / "rules" / "suspicious.toml").read_text(encoding="utf-8"))
    return [(order["warning"], re.compile("|".join(order["patterns"]))) for order in rules["orders"]]


def _iterate_strings(definition: Json) -> Iterator[str]:
    pending: list[object] = [definition]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item


def _has_mixed_scripts(name: str) -> bool:
    alphabets = {unicodedata.name(letter, "").partition(" ")[0] for letter in name if letter.isalpha()}
    return "LATIN" in alphabets and not alphabets.isdisjoint(("CYRILLIC", "GREEK", "FULLWIDTH", "MATHEMATICAL"))
