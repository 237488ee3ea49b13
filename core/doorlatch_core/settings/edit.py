"""Edits to the text of a settings file that preserve comments, key order and line endings."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings

BOM = "\ufeff"
# Below [servers.NAME], a table reads best on one line: env = { ... }. Tools get a line each.
SECTION_DEPTH = 2
STRING = "|".join((r'"""(?:[^\\]|\\.)*?"{3,5}', r"'''.*?'{3,5}", r'"(?:[^"\\]|\\.)*"', r"'[^']*'"))
# A line and its comment. A string of several lines counts as part of one.
LINE = re.compile(rf"(?!\Z)((?:{STRING}|[^#\n])*+(#[^\r\n]*)?\r?\n?)", re.DOTALL)


def set_value(text: str, path: Sequence[str], value: Any) -> str:
    """Set one value, such as ("servers", "files", "policy"). The value may be a part of the settings model."""
    return set_values(text, {tuple(path): value})


def remove_value(text: str, path: Sequence[str]) -> str:
    return set_values(text, {tuple(path): None})


def add_server(text: str, name: str, server: ServerSettings) -> str:
    """Add a server, or replace the one of that name."""
    return set_value(text, ("servers", name), server)


def remove_server(text: str, name: str) -> str:
    return remove_value(text, ("servers", name))


def set_values(text: str, changes: Mapping[tuple[str, ...], Any]) -> str:
    """Make several changes in one pass. TOML has no null, so None removes a value."""
    before = text.removeprefix(BOM)
    try:
        document = tomlkit.parse(before)
        for path, value in changes.items():
            if value is None:
                _remove_key(document, path)
            else:
                _set_key(document, path, 0, msgspec.to_builtins(value))
    except TOMLKitError as error:
        raise SettingsError(
            _("The settings cannot be changed until this is corrected: {error}.").format(error=error)
        ) from error
    after = _restore_lost_comments(before, _serialize_document(document))
    if "\r\n" in text:
        after = re.sub(r"\r?\n", "\r\n", after)
    return BOM + after if text.startswith(BOM) else after


def _serialize_document(document: tomlkit.TOMLDocument) -> str:
    """Among dotted keys tomlkit may start a section, which absorbs the keys after it. The layout is then discarded."""
    text, expected = document.as_string(), document.unwrap()
    with suppress(tomllib.TOMLDecodeError):
        if _drop_empty_tables(tomllib.loads(text)) == _drop_empty_tables(expected):
            return text
    return tomlkit.dumps(expected)


def _drop_empty_tables(table: dict[str, Any]) -> dict[str, Any]:
    inner = {key: _drop_empty_tables(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in inner.items() if value != {}}


def _restore_lost_comments(before: str, after: str) -> str:
    """tomlkit drops the comments inside what it removes, even the one that heads the next section."""
    old, new = LINE.findall(before), LINE.findall(after)
    lost = Counter(comment for _line, comment in old if comment) - Counter(comment for _line, comment in new if comment)
    if not lost:
        return after
    lines: list[str] = []
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        for _line, comment in old[old_start:old_end]:
            if change != "equal" and lost[comment] > 0:
                lost[comment] -= 1
                lines.append(f"{comment}\n")
        lines += [line for line, _comment in new[new_start:new_end]]
    return "".join(lines)


def _set_key(table: MutableMapping[str, Any], path: Sequence[str], depth: int, value: Any) -> None:
    key, rest = path[depth], path[depth + 1 :]
    child = table.get(key)
    if rest and isinstance(child, MutableMapping):
        _set_key(child, path, depth + 1, value)
        return
    for inner in reversed(rest):
        value = {inner: value}
    if rest and isinstance(child, str) and path[depth - 1] == "tools":
        # tools.NAME = "block" is short for a table with that policy.
        value = {"policy": str(child), **value}
    table[key] = _build_item(value, tuple(path[: depth + 1]), inline=isinstance(table, InlineTable))


def _build_item(value: Any, path: tuple[str, ...], inline: bool) -> Any:
    if isinstance(value, list | tuple):
        return [_build_item(element, path, inline=True) for element in value]
    if not isinstance(value, dict):
        return value
    inline = inline or (len(path) > SECTION_DEPTH and path[SECTION_DEPTH:] != ("tools",))
    table = tomlkit.inline_table() if inline else tomlkit.table()
    for key, inner in value.items():
        table[key] = _build_item(inner, (*path, key), inline)
    return table


def _remove_key(table: Any, path: Sequence[str]) -> None:
    if not isinstance(table, MutableMapping) or path[0] not in table:
        return
    if len(path) == 1:
        del table[path[0]]
    else:
        _remove_key(table[path[0]], path[1:])
