"""The text that `undo` writes in place of a lost token, and its replacement once the token can be read again."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from doorlatch_core.app_setup.discovery import ServerEntry
from doorlatch_core.app_setup.journal import SetupJournal
from doorlatch_core.settings.placeholders import PLACEHOLDER

MISSING_TOKEN = "PASTE-YOUR-TOKEN-HERE"


def has_missing_token(journal: SetupJournal, entry: ServerEntry) -> bool:
    return isinstance(entry.value, dict) and MISSING_TOKEN in repr(entry.value) and bool(journal.find_record(entry))


def fill_missing_tokens(value: Any, template: Any, get_secret: Callable[[str], str | None]) -> Any:
    """Return `value` with each MISSING_TOKEN replaced by the secret that `template` names at that position."""
    if isinstance(value, dict) and isinstance(template, dict):
        return {key: fill_missing_tokens(item, template.get(key), get_secret) for key, item in value.items()}
    if isinstance(value, list) and isinstance(template, list):
        return [fill_missing_tokens(*pair, get_secret) for pair in zip_longest(value, template[: len(value)])]
    if isinstance(template, str) and PLACEHOLDER.sub(MISSING_TOKEN, template) == value:
        return PLACEHOLDER.sub(lambda match: get_secret(match[2]) or MISSING_TOKEN, template)
    return value
