"""Parses a settings file into Settings, or reports the first error with its line."""

import re
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.base.syntax_errors import get_toml_remediation
from doorlatch_core.settings.model import FORMAT_VERSION, Settings, ToolSettings
from doorlatch_core.settings.validation import KeyPath, SettingValidationError, validate_settings

MAX_SETTINGS_BYTES = 1 << 20
MAX_NUMBER = 1e300
IMPORTABLE_SUFFIXES = (".ts", ".mts", ".js", ".mjs", ".json", ".jsonc")
TYPE_DESCRIPTIONS: dict[type, str] = {
    inspect.StrType: _("text in quotation marks"),
    inspect.IntType: _("a whole number, with no quotation marks"),
    inspect.FloatType: _("a number, with no quotation marks"),
    inspect.BoolType: _("true or false"),
    inspect.VarTupleType: _('a list, such as ["one", "two"]'),
    inspect.DictType: _("a group of settings"),
    inspect.StructType: _("a group of settings"),
}


def read_settings_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
        _check_size(len(content), path)
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(
            _("{path} is not saved as UTF-8. Save it again and choose UTF-8 as the encoding.").format(path=path)
        ) from None
    except OSError as error:
        raise SettingsError(
            _("{path} cannot be read ({cause}). Check its name and permissions.").format(
                path=path, cause=error.strerror
            )
        ) from None


def parse_settings(text: str, source: object = _("The settings file")) -> Settings:
    _check_size(len(text.encode(errors="replace")), source)  # or they could be saved, and never read again
    try:
        return parse_toml(text, Settings, source, validate_settings)
    except SettingsError:
        if isinstance(source, Path) and source.suffix.lower() in IMPORTABLE_SUFFIXES:
            message = _(
                "{source} is not a Doorlatch settings file, which is written in TOML. If it is from Cordon, CookieGuard"
                ' or an AI app, import it with `doorlatch init --from "{source}"`, then start without --config.'
            )
            raise SettingsError(message.format(source=source)) from None
        raise


def parse_toml[T](text: str, model: type[T], source: object, validate: Callable[[T], None]) -> T:
    """Parse `text` as `model`, a SettingsSection. `validate` gets the result and may raise SettingValidationError."""
    try:
        document = tomllib.loads(text)
    except ValueError as error:  # TOML's own, or a number with thousands of digits
        raise SettingsError(
            _("{source} cannot be understood: {error}. {mend}").format(
                source=source, error=error, mend=get_toml_remediation(text, error)
            )
        ) from None
    except RecursionError:
        raise SettingsError(
            _("{source} has brackets nested too deeply. Remove the extra ones.").format(source=source)
        ) from None
    try:
        if isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
            raise SettingValidationError(
                ("version",), _("was written by a newer Doorlatch. Install the newest version.")
            )
        result = msgspec.convert(_normalize_value(document, inspect.type_info(model), ()), model)
        validate(result)
    except SettingValidationError as validation_error:
        line = _find_line_number(text, validation_error.path)
        raise SettingsError(
            _("{source}, line {line}: {setting} {problem}").format(
                source=source, line=line, setting=".".join(validation_error.path), problem=validation_error.message
            )
        ) from None
    return result


def _check_size(size: int, source: object) -> None:
    if size > MAX_SETTINGS_BYTES:
        text = _("{source} is larger than 1 MB, which no settings file is. Check what fills it.")
        raise SettingsError(text.format(source=source))


def _normalize_value(value: Any, value_type: inspect.Type, path: KeyPath) -> Any:
    """Expand shorthands and raise on the first invalid value. msgspec's errors do not name the key of a table."""
    match value_type, value:
        case inspect.AnyType(), _:
            return value
        case inspect.UnionType(types=choices), _:
            return _normalize_union(
                value, [option for option in choices if not isinstance(option, inspect.NoneType)], path
            )
        case inspect.StructType(cls=section), str() if section is ToolSettings:
            return {"policy": _normalize_value(value, value_type.fields[0].type, path)}
        case inspect.StructType(fields=fields), dict():
            known = {field.encode_name: field.type for field in fields}
            for key in value:
                if key not in known:
                    raise SettingValidationError(
                        (*path, key), _("is not a setting. {advice}").format(advice=_suggest_choice(key, list(known)))
                    )
            for field in fields:
                if field.required and field.encode_name not in value:
                    raise SettingValidationError(path, _("lacks {setting}. Add it.").format(setting=field.encode_name))
            return {key: _normalize_value(item, known[key], (*path, key)) for key, item in value.items()}
        case inspect.DictType(value_type=inner), dict():
            return {key: _normalize_value(item, inner, (*path, key)) for key, item in value.items()}
        case inspect.VarTupleType(item_type=inner), list():
            return [_normalize_value(item, inner, path) for item in value]
        case inspect.LiteralType(values=choices), _:
            if (choice := str(value).strip().lower()) not in choices:
                raise SettingValidationError(
                    path,
                    _("cannot be {value!r}. {advice}").format(
                        value=value, advice=_suggest_choice(choice, [str(option) for option in choices])
                    ),
                )
            return choice
        case (inspect.StrType(), str()) | (inspect.BoolType(), bool()):
            return value
        case (inspect.IntType(), int()) | (inspect.FloatType(), int() | float()) if not isinstance(value, bool):
            assert isinstance(value_type, inspect.IntType | inspect.FloatType)
            if value_type.ge is not None and not value >= value_type.ge:
                raise SettingValidationError(path, _("must be {least:g} or more.").format(least=value_type.ge))
            if abs(value) > (maximum := value_type.le or MAX_NUMBER):
                raise SettingValidationError(path, _("must be {most:g} or less.").format(most=maximum))
            return value
    raise SettingValidationError(path, _("must be {kind}.").format(kind=TYPE_DESCRIPTIONS[type(value_type)]))


def _normalize_union(value: Any, value_types: list[inspect.Type], path: KeyPath) -> Any:
    for value_type in value_types[:-1]:
        try:
            return _normalize_value(value, value_type, path)
        except SettingValidationError:
            continue
    return _normalize_value(value, value_types[-1], path)


def _suggest_choice(word: str, choices: list[str]) -> str:
    if matches := get_close_matches(word.lower(), choices, n=1):
        return _('Did you mean "{word}"?').format(word=matches[0])
    return _("Use one of: {names}.").format(names=", ".join(choices))


def _find_line_number(text: str, path: KeyPath) -> int:
    """Return the line that first defines `path`. tomllib keeps no positions, so each such key gets its offset as a
    suffix.
    """
    candidate = rf"(?<![\w-]){re.escape(path[-1])}(?=[\"']?\s*[=.\]])"
    try:
        table: Any = tomllib.loads(re.sub(candidate, lambda match: f"{match[0]}--at-{match.start()}", text))
        for key in path[:-1]:
            table = table[key]
        prefix = f"{path[-1]}--at-"
        position = min(int(key.removeprefix(prefix)) for key in table if key.startswith(prefix))
    except ValueError, KeyError:
        return 1
    return text.count("\n", 0, position) + 1
