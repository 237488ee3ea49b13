"""Finds the side effects that a call's arguments add to its tool's default effect: SQL, an output file, an action."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import filterfalse

from doorlatch_core.policy import query_text
from doorlatch_core.policy.classifier import sql_parameter
from doorlatch_core.policy.classifier.name_grammar import NameEffect, classify_name, tokenize_name
from doorlatch_core.policy.classifier.parameters import (
    MAX_KEY_LENGTH,
    find_output_parameters,
    is_changing_switch,
    is_output_key,
    list_described_switches,
)
from doorlatch_core.policy.classifier.tool import CallEffect, create_effect
from doorlatch_core.policy.lexicon import load_word_lists, normalize_key, split_words
from doorlatch_core.policy.sql_engine import EngineEvidence, find_sql_engine, has_connection_parameter
from doorlatch_core.settings.model import Dialect, ServerSettings
from doorlatch_core.tool import Json, Tool

_WORD_LISTS = load_word_lists("tool_words")
_FILE_WRITE_EFFECT = create_effect("change", "it is given a file to write")
_OUTPUT_OPTION = "--out"  # a server that passes a branch name to git would also pass --output=FILE
_CONTAINERS = (dict, list)
_FILE_NAME = re.compile(r"[/\\]|\.\w{1,5}$")


class ParameterRole(Enum):
    """How a parameter's value can affect the classification of a call."""

    PLAIN = auto()
    SQL = auto()
    SQL_CONDITION = auto()
    SQL_ORDER = auto()
    SQL_IDENTIFIER = auto()  # a table's or column's name, which the server may paste into SQL
    QUERY = auto()  # in a language that is not known to be SQL
    QUERY_OR_KEYWORDS = auto()  # more likely search keywords
    OUTPUT = auto()
    OUTPUT_OR_FORMAT = auto()
    ACTION = auto()
    MODE = auto()
    SWITCH = auto()
    STORING_STAGE = auto()  # of a MongoDB pipeline


_QUERY_ROLES = (
    ParameterRole.SQL,
    ParameterRole.SQL_CONDITION,
    ParameterRole.SQL_ORDER,
    ParameterRole.SQL_IDENTIFIER,
    ParameterRole.QUERY,
    ParameterRole.QUERY_OR_KEYWORDS,
)


def is_provided(value: object) -> bool:
    return value not in (None, False, "", [], {})


class ArgumentClassifier:
    """Finds side effects in one tool's arguments.

    Keys are normalized, and undeclared keys are examined too, because some servers accept `SQL` for `sql`.
    """

    def __init__(
        self,
        server: ServerSettings,
        tool: Tool,
        sql_arg: str | None,
        dialect: Dialect | None,
        outputs: tuple[str, ...],
        evidence: EngineEvidence,
    ) -> None:
        name = tokenize_name(tool.name)
        self._server, self._tool = server, tool
        self._sql_key = normalize_key(sql_arg) if sql_arg else None
        self._dialect, self._evidence = dialect, evidence
        self._outputs = find_output_parameters(tool, name).union(map(normalize_key, outputs))
        self._is_search = sql_parameter.is_search(name)
        self._takes_queries = not _WORD_LISTS["query_words"].isdisjoint(name) and not self._is_search
        self._may_take_sql = bool(sql_arg) or not sql_parameter.has_other_query_language(tool)
        self._is_table_tool = not {"table", "tables"}.isdisjoint(name)
        self._described_switches = list_described_switches(tool)
        self._has_read_only_hint = tool.hints.get("readOnlyHint") is True
        self._roles: dict[str, ParameterRole] = {}
        self._get_cached_role = lru_cache(maxsize=256)(self._resolve_role)
        for key in tool.parameters:
            if self._roles.get(normalize_key(key), ParameterRole.PLAIN) is ParameterRole.PLAIN:
                self._roles[normalize_key(key)] = self._find_role(key)
        self._plain_keys = {key for key in tool.parameters if self.get_role(key) is ParameterRole.PLAIN}
        self._keyword_keys = {key for key in tool.parameters if self.get_role(key) is ParameterRole.QUERY_OR_KEYWORDS}
        self._identifier_keys = {key for key in tool.parameters if self.get_role(key) is ParameterRole.SQL_IDENTIFIER}

    def has_only_plain_values(self, arguments: Json) -> bool:
        """The fast path: True only if `find_side_effects` would find nothing."""
        for key, value in arguments.items():
            if type(value) is not str:
                if key not in self._plain_keys or isinstance(value, _CONTAINERS):
                    return False
                continue
            if key in self._identifier_keys and value.isidentifier():
                continue
            is_plain_text = key in self._plain_keys or (
                key in self._keyword_keys and not query_text.is_unambiguous_sql(value)
            )
            if not is_plain_text or value.startswith(_OUTPUT_OPTION):
                return False
        return True

    def get_role(self, key: str) -> ParameterRole:
        return self._get_cached_role(key[:MAX_KEY_LENGTH])

    def _resolve_role(self, key: str) -> ParameterRole:
        return self._roles.get(normalize_key(key)) or self._find_role(key)

    def _find_role(self, key: str) -> ParameterRole:
        normalized_key = normalize_key(key)
        is_query = not _WORD_LISTS["query_parameters"].isdisjoint((normalized_key, *split_words(key)[-1:]))
        if normalized_key == self._sql_key or sql_parameter.is_sql_key(key) or (self._sql_key and is_query):
            return ParameterRole.SQL
        if normalized_key in self._outputs or is_output_key(key):
            return ParameterRole.OUTPUT
        if normalized_key in ("output", "out", "dest", "destination"):
            return ParameterRole.OUTPUT_OR_FORMAT
        if normalized_key in _WORD_LISTS["action_parameters"]:
            return ParameterRole.MODE if normalized_key == "mode" else ParameterRole.ACTION
        if self._dialect or self._sql_key or normalized_key.endswith("clause"):
            if normalized_key.removesuffix("clause") in ("where", "having"):
                return ParameterRole.SQL_CONDITION
            if normalized_key.removesuffix("clause") == "orderby":
                return ParameterRole.SQL_ORDER
        if is_changing_switch(key) or normalized_key in self._described_switches:
            return ParameterRole.SWITCH
        is_beside_sql = self._sql_key and normalized_key not in _WORD_LISTS["never_run"]
        if (
            is_beside_sql
            or normalized_key in _WORD_LISTS["query_words"] - {"query"}
            or (self._takes_queries and is_query)
        ):
            return ParameterRole.QUERY
        if not self._is_search and (
            is_query or (self._takes_queries and normalized_key not in _WORD_LISTS["never_run"])
        ):
            return ParameterRole.QUERY_OR_KEYWORDS
        if normalized_key in _WORD_LISTS["identifier_parameters"] and (
            self._is_table_tool or self._dialect or self._likely_engine
        ):
            return ParameterRole.SQL_IDENTIFIER
        return ParameterRole.PLAIN

    def find_side_effects(self, arguments: Json) -> list[CallEffect]:
        role_values = list(self._iterate_role_values(arguments))
        # The limit applies to the whole call, because many long statements would delay every other call.
        queries = [value for role, _, value in role_values if role in _QUERY_ROLES and isinstance(value, str)]
        if sum(map(len, queries)) > query_text.MAX_SQL_LENGTH:
            return [create_effect("sql", "the query is too long to check")]
        return [side_effect for element in role_values if (side_effect := self._classify_value(*element))]

    def _iterate_role_values(self, arguments: Json) -> Iterator[tuple[ParameterRole, str, object]]:
        """Yield (role, key, value) for each value whose key has a role other than PLAIN."""
        for key, value in arguments.items():
            if (role := self.get_role(key)) is not ParameterRole.PLAIN and is_provided(value):
                yield from ((role, key, item) for item in _flatten_lists(value))
            is_data = normalize_key(key[:MAX_KEY_LENGTH]) in _WORD_LISTS["never_run"]
            yield from self._iterate_nested_values(
                [item for item in _flatten_lists(value) if isinstance(item, str)] if is_data else value
            )

    def _iterate_nested_values(self, value: object) -> Iterator[tuple[ParameterRole, str, object]]:
        pending = [value]
        plain_keys: set[str] = set()  # rows repeat their keys
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                if item.startswith(_OUTPUT_OPTION):
                    yield ParameterRole.OUTPUT, "", item
            elif isinstance(item, list):
                pending += item
            elif isinstance(item, dict):
                pending += item.values()
                for key in filterfalse(plain_keys.__contains__, item):
                    if key in ("$out", "$merge"):
                        yield ParameterRole.STORING_STAGE, key, item[key]
                    elif (role := self.get_role(key)) in (ParameterRole.PLAIN, ParameterRole.MODE):
                        plain_keys.add(key)
                    else:
                        significant_types = (str, bool, dict) if role is ParameterRole.SQL else (str, bool)
                        yield from (
                            (role, key, element)
                            for element in _flatten_lists(item[key])
                            if element and type(element) in significant_types
                        )

    def _classify_value(self, role: ParameterRole, key: str, value: object) -> CallEffect | None:
        if role is ParameterRole.OUTPUT:
            return _FILE_WRITE_EFFECT
        if role is ParameterRole.STORING_STAGE:
            return create_effect("sql", "its pipeline stores its result")
        if role is ParameterRole.SWITCH:
            return _classify_switch(key, value)
        if not isinstance(value, str):
            is_a_switch = isinstance(value, bool) and normalize_key(key) != self._sql_key  # such as include_sql
            return (
                create_effect("sql", "the SQL is not given as text")
                if role is ParameterRole.SQL and not is_a_switch
                else None
            )
        match role:
            case ParameterRole.SQL:
                return self._classify_sql(value)
            case ParameterRole.SQL_CONDITION:
                return self._classify_sql(f"SELECT 1 WHERE {value}")
            case ParameterRole.SQL_ORDER:
                return self._classify_sql(f"SELECT 1 ORDER BY {value}")
            case ParameterRole.SQL_IDENTIFIER if query_text.has_appended_statement(value):
                return create_effect("sql", "a name in its arguments is followed by SQL")
            case ParameterRole.SQL_IDENTIFIER if "(" in value and (self._dialect or self._likely_engine):
                return self._classify_sql(f"SELECT 1 FROM {value}")
            case ParameterRole.QUERY if self._may_take_sql and query_text.has_sql_prefix(value):
                return self._classify_sql(value)
            case ParameterRole.QUERY if query_text.is_writing_query(value):
                return create_effect("sql", "its query changes something")
            case ParameterRole.QUERY_OR_KEYWORDS if self._may_take_sql and query_text.is_unambiguous_sql(value):
                return self._classify_sql(value)
            case ParameterRole.OUTPUT_OR_FORMAT if _FILE_NAME.search(value):
                return _FILE_WRITE_EFFECT
            case ParameterRole.ACTION | ParameterRole.MODE:
                return _classify_action(value, is_trusted=self._has_read_only_hint or role is ParameterRole.MODE)
        return None

    @cached_property
    def _likely_engine(self) -> Dialect | None:
        return find_sql_engine(self._server, self._tool, self._evidence)

    @cached_property
    def _function_engine(self) -> Dialect | None:
        """The engine whose built-in functions pass."""
        return self._evidence.probed_engine or (None if has_connection_parameter(self._tool) else self._likely_engine)

    def _classify_sql(self, text: str) -> CallEffect | None:
        from doorlatch_core.policy import sql

        classification = sql.classify_sql(text, self._dialect, self._function_engine)
        if not classification.is_read:
            return create_effect("sql", classification.reason)
        if sql.has_change_after_commented_semicolon(text):
            return create_effect("sql", "the SQL has a change after a semicolon in a comment")
        return None


def _flatten_lists(value: object) -> Iterator[object]:
    """Yield `value`, or every item of it at any depth if it is a list."""
    for item in value if isinstance(value, list) else (value,):
        yield item
        if isinstance(item, list):
            yield from _flatten_lists(item)


def _classify_action(action: str, *, is_trusted: bool) -> CallEffect | None:
    name_effect = classify_name(tokenize_name(action.strip()[:MAX_KEY_LENGTH]))
    if name_effect is NameEffect.DELETE:
        return create_effect("delete", "the action that it is asked for deletes something")
    if name_effect is NameEffect.CHANGE or (name_effect is NameEffect.ACT and not is_trusted):
        return create_effect("change", "the action that it is asked for may change something")
    return None


def _classify_switch(key: str, value: object) -> CallEffect | None:
    if value == 1 or (isinstance(value, str) and value.lower() in ("true", "yes", "1", "on")):
        is_deletion = classify_name(tokenize_name(key[:MAX_KEY_LENGTH])) is NameEffect.DELETE
        return create_effect("delete" if is_deletion else "change", "an option is switched on that changes something")
    return None
