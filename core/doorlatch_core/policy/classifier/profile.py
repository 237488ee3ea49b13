"""Classifies a call as a read or a change. A read needs evidence; everything else is a change."""

from doorlatch_core.policy.classifier.arguments import ArgumentClassifier, ParameterRole, is_provided
from doorlatch_core.policy.classifier.name_grammar import NameEffect, classify_name, tokenize_name
from doorlatch_core.policy.classifier.parameters import MAX_KEY_LENGTH, list_enum_values
from doorlatch_core.policy.classifier.presets import PresetTool, find_preset
from doorlatch_core.policy.classifier.sql_parameter import find_sql_parameter
from doorlatch_core.policy.classifier.tool import CallEffect, classify_tool, create_effect
from doorlatch_core.policy.lexicon import load_word_lists, normalize_key
from doorlatch_core.policy.sql_engine import NO_EVIDENCE, EngineEvidence
from doorlatch_core.settings.model import ServerSettings, ToolSettings
from doorlatch_core.tool import Json, Tool

__all__ = ["CallEffect", "ToolProfile"]

_WORD_LISTS = load_word_lists("tool_words")
_SEVERITY = {"read": 0, "change": 1, "sql": 2, "shell": 3, "delete": 4}
DRY_RUN = create_effect("read", "these arguments make it show a change without making it")
_SQL_READ = create_effect("read", "the SQL only reads")
_PRESET_REASONS = {
    "read": "only reads",
    "change": "changes something",
    "delete": "deletes something",
    "sql": "changes a database",
    "shell": "runs commands or code",
}


class ToolProfile:
    """Classifies one tool's calls, with everything that does not depend on the arguments precomputed."""

    def __init__(self, tool: Tool, server: ServerSettings, evidence: EngineEvidence = NO_EVIDENCE) -> None:
        preset = find_preset(server)
        preset_tool = preset.get_tool(tool.name) if preset else PresetTool()
        tool_settings = server.tools.get(tool.name, ToolSettings())
        name = tokenize_name(tool.name)
        name_effect = classify_name(name)

        self.dialect = server.sql_dialect or (preset.dialect if preset else None)
        self.preview_with = tool_settings.preview_with or preset_tool.preview_with
        self.sql_arg = (
            tool_settings.sql_arg
            or (server.sql_arg if server.sql_arg in tool.parameters else None)
            or preset_tool.sql_arg
            or find_sql_parameter(tool, name, has_dialect=self.dialect is not None)
        )

        if preset_tool.effect:
            self._default_effect = create_effect(
                preset_tool.effect, f"Doorlatch knows that this tool {_PRESET_REASONS[preset_tool.effect]}"
            )
        else:
            self._default_effect = classify_tool(tool, name, name_effect)
        arguments_decide = name_effect < NameEffect.CHANGE and preset_tool.effect is None
        self._sql_decides = arguments_decide and bool(
            tool_settings.sql_arg or preset_tool.sql_arg or _is_query_runner(name)
        )
        # An argument that the tool does not declare is no evidence.
        self._declares_sql_argument = self.sql_arg in tool.parameters or (
            not tool.parameters and _is_query_runner(name)
        )
        is_multi_action = arguments_decide and not self.sql_arg and self._default_effect.kind == "change"
        self._read_actions = _find_read_actions(tool, name) if is_multi_action else {}
        self._previews_by_default = preset_tool.previews_by_default and not tool_settings.preview_with
        self._read_with_only = frozenset(preset_tool.read_with_only)

        self._argument_classifier = ArgumentClassifier(
            server, tool, self.sql_arg, self.dialect, preset_tool.output_args, evidence
        )
        # If the server declares the tool read-only, the defaults of its switches are trusted.
        harmless_roles = (
            (ParameterRole.PLAIN, ParameterRole.SWITCH)
            if tool.hints.get("readOnlyHint") is True
            else (ParameterRole.PLAIN,)
        )
        self._defaults = {
            key: schema["default"]
            for key, schema in tool.parameters.items()
            if "default" in schema and self._argument_classifier.get_role(key) not in harmless_roles
        }
        self._is_simple = not (self.sql_arg or self.preview_with or self._defaults or self._read_with_only)

    def classify_call(self, arguments: Json) -> CallEffect:
        if self._is_simple and self._argument_classifier.has_only_plain_values(arguments):
            return self._default_effect
        # A server may use the default for null as well as for a missing argument.
        with_defaults = arguments | {key: value for key, value in self._defaults.items() if arguments.get(key) is None}
        effect = self._find_base_effect(arguments, with_defaults)
        for side_effect in self._argument_classifier.find_side_effects(with_defaults):
            if _SEVERITY[side_effect.kind] > _SEVERITY[effect.kind]:
                effect = side_effect
        return effect

    def can_add_side_effect(self, key: str) -> bool:
        """Whether the argument `key` can give a call more than the tool's default effect."""
        return self._argument_classifier.get_role(key) is not ParameterRole.PLAIN

    def _find_base_effect(self, arguments: Json, with_defaults: Json) -> CallEffect:
        if self.preview_with and all(
            self._has_argument(arguments, key, value) for key, value in self.preview_with.items()
        ):
            return DRY_RUN
        if arguments and self._read_with_only.issuperset(arguments):
            return create_effect("read", "with these arguments it only reads")
        if self.sql_arg and self._sql_decides:
            has_sql = self._declares_sql_argument and is_provided(with_defaults.get(self.sql_arg))
            return _SQL_READ if has_sql else create_effect("sql", "the call has no SQL to check")
        if self._read_actions and all(
            with_defaults.get(key) in values and _list_key_variants(with_defaults, key) == [key]
            for key, values in self._read_actions.items()
        ):
            return create_effect("read", "the action that it is asked for only reads")
        return self._default_effect

    def _has_argument(self, arguments: Json, key: str, expected: bool | str) -> bool:
        variants = _list_key_variants(arguments, key)
        if not variants:
            return self._previews_by_default
        return variants == [key] and type(arguments[key]) is type(expected) and arguments[key] == expected


def _list_key_variants(arguments: Json, key: str) -> list[str]:
    return [other for other in arguments if other == key or normalize_key(other[:MAX_KEY_LENGTH]) == normalize_key(key)]


def _is_query_runner(name: list[str]) -> bool:
    """True for execute_sql and mysql_query. False for export_query and chart, which do more with the query."""
    rest = [word for word in name if word not in _WORD_LISTS["runners"]]
    if classify_name(rest) > NameEffect.UNKNOWN or "migration" in rest:
        return False
    return rest != name or "query" in name or not _WORD_LISTS["sql_engines"].isdisjoint(name[-1:])


def _find_read_actions(tool: Tool, name: list[str]) -> dict[str, tuple[str, ...]]:
    """For a multi-action tool, return the declared values of each action parameter that only read."""
    if classify_name([word for word in name if word not in _WORD_LISTS["many_actions"]]) > NameEffect.UNKNOWN:
        return {}
    read_actions = {}
    for key, schema in tool.parameters.items():
        if normalize_key(key) in _WORD_LISTS["action_parameters"] - {"mode"}:
            declared = list_enum_values(schema)
            # Some web services change things on a GET, so an HTTP method is no evidence.
            is_http = {"get", "post"} <= {value.lower() for value in declared}
            read_actions[key] = (
                ()
                if is_http
                else tuple(value for value in declared if classify_name(tokenize_name(value)) is NameEffect.READ)
            )
    return read_actions
