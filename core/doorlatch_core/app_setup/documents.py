"""Reads an app's JSON or TOML config file, and edits entries while preserving the rest of its text."""

import json
import os
import stat
import sys
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from doorlatch_core.app_setup import jsonc
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import write_atomically
from doorlatch_core.base.i18n import _
from doorlatch_core.base.syntax_errors import get_remediation, get_toml_remediation

MAX_FILE_BYTES = 64 << 20
MAX_WRITE_ATTEMPTS = 3  # the app may be writing the file too
KeyPath = tuple[str, ...]
Table = dict[str, Any]


class ConfigFileError(DoorlatchError):
    """One config file cannot be read, parsed or written; the caller continues with the other files."""


class ConfigFileBusyError(ConfigFileError):
    """The app modified its config file during every write attempt."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            _("{path} keeps being changed by its app. Quit the app completely, then try again.").format(path=path)
        )


def read_file(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it does not exist."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigFileError(_("{path} is not an ordinary file. Check what it is.").format(path=path))
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise ConfigFileError(
            _("{path} cannot be read ({cause}). Check its permissions.").format(path=path, cause=error.strerror)
        ) from error
    if len(content) > MAX_FILE_BYTES:
        raise ConfigFileError(
            _("{path} is larger than 64 MB, which no settings file should be. Check what fills it.").format(path=path)
        )
    return content


def replace_file(path: Path, expected: bytes | None, content: bytes | None) -> bool:
    """Write `content` to `path` with its current permissions, or delete it if `content` is None.

    Return False, changing nothing, if the file no longer holds `expected`.
    """
    if read_file(path) != expected:
        return False
    try:
        if content is None:
            path.unlink()
        elif expected is None:
            write_atomically(path, content)
        else:
            before = path.stat()
            write_atomically(path, content, stat.S_IMODE(before.st_mode))
            if sys.platform != "win32":
                with suppress(PermissionError):  # only root may change a file's owner
                    os.chown(path, before.st_uid, before.st_gid)
    except OSError as error:
        raise ConfigFileError(
            _("{path} cannot be changed ({cause}). Quit its app, and check its permissions.").format(
                path=path, cause=error.strerror
            )
        ) from error
    return True


def decode_document(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigFileError(
            _("{path} is not saved as UTF-8. Save it again and choose UTF-8 as the encoding.").format(path=path)
        ) from None


def parse_document(path: Path, content: bytes | None) -> Table:
    text = decode_document(path, content or b"")
    try:
        data = tomllib.loads(text, parse_float=_parse_float) if _is_toml(path) else jsonc.loads(text)
    except json.JSONDecodeError as error:
        raise ConfigFileError(
            _("{path} has a mistake on line {line} ({cause}). {remediation}").format(
                path=path, line=error.lineno, cause=error.msg, remediation=_get_json_remediation(error)
            )
        ) from None
    except ValueError as error:
        raise ConfigFileError(
            _("{path} has a mistake: {error}. {remediation}").format(
                path=path, error=error, remediation=get_toml_remediation(text, error)
            )
        ) from None
    except RecursionError:
        raise ConfigFileError(
            _("{path} has brackets nested too deeply. Remove the extra ones.").format(path=path)
        ) from None
    if not isinstance(data, dict):
        raise ConfigFileError(
            _("{path} does not hold settings: it should start with {{. Check that it is the right file.").format(
                path=path
            )
        )
    return data


def read_table_or_empty(path: Path) -> Table:
    """Parse a file that set-up only consults. A missing or invalid file yields no settings, as it does for its app."""
    try:
        return parse_document(path, read_file(path))
    except ConfigFileError:
        return {}


def _get_json_remediation(error: json.JSONDecodeError) -> str:
    """Uses `error.doc`, in which comments are blanked, so that a character in a comment is not reported."""
    if not error.doc[error.pos :].strip(" \t\r\n"):
        return _("The file ends too early. Add the missing closing brackets.")
    return get_remediation(error.doc, error.lineno, "json")


def get_nested_value(data: Any, keys: KeyPath) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def edit_document(path: Path, content: bytes | None, entries: Mapping[KeyPath, Table | None]) -> bytes:
    """Return `content` with `entries` set; None removes an entry. The result is parsed again to verify it."""
    before = desired = parse_document(path, content)
    for keys, entry in entries.items():
        desired = _set_nested_value(desired, keys, entry)
    try:
        edited = _rewrite_document(path, content or b"", before, desired)
        is_round_trip_equal = _drop_empty_tables(parse_document(path, edited)) == _drop_empty_tables(desired)
    except DoorlatchError:
        is_round_trip_equal = False
    if not is_round_trip_equal:
        raise ConfigFileError(
            _("{path} is laid out in a way that Doorlatch cannot change safely. Add its servers by hand.").format(
                path=path
            )
        )
    return edited


def _rewrite_document(path: Path, content: bytes, before: Table, desired: Table) -> bytes:
    text = decode_document(path, content)
    if _is_toml(path):
        from doorlatch_core.settings.edit import set_values

        text = set_values(text, dict(_iter_differences(before, desired, ())))
    else:
        text = jsonc.rewrite_object(text, desired)
    return text.encode("utf-8-sig" if content.startswith(BOM_UTF8) else "utf-8", errors="backslashreplace")


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _parse_float(text: str) -> float | str:
    """Keep NaN as text: it is unequal to itself, so an unchanged file would compare as changed."""
    return text if "nan" in text else float(text)


def _set_nested_value(table: Table, keys: KeyPath, value: Any) -> Table:
    if len(keys) > 1:
        inner = table.get(keys[0])
        value = _set_nested_value(inner if isinstance(inner, dict) else {}, keys[1:], value)
    if value is None:
        return {key: item for key, item in table.items() if key != keys[0]}
    return {**table, keys[0]: value}


def _iter_differences(before: Table, after: Table, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    # Removals come last, because tomlkit loses a table's position while the table is empty.
    for key in {**after, **before}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _iter_differences(old, new, (*keys, key))
        elif old != new:
            yield (*keys, key), new


def _drop_empty_tables(data: Table) -> Table:
    """In TOML, [mcp_servers] exists only while it has a server."""
    return {key: value for key, value in data.items() if value != {}}
