"""Finds the parameter of a tool that holds SQL."""

import re

from doorlatch_core.policy.lexicon import load_word_lists, normalize_key, split_words
from doorlatch_core.tool import Json, Tool, get_description

_WORD_LISTS = load_word_lists("tool_words")
_GENERIC_WORDS = _WORD_LISTS["runners"] | _WORD_LISTS["database_words"] | {"query", "raw", "statement", "read"}

_ENGINE = "(?:SQL|PostgreSQL|Postgres|MySQL|SQLite)"
_RUNS_SQL = re.compile(rf"\b(?:{_ENGINE}|SELECT) (?:\w+ )?(?:quer|statement|command)", re.IGNORECASE)
_IS_SQL = re.compile(r"\b(?:SQL|SELECT)\b")
_IS_A_SEARCH = re.compile(r"natural[- ]language|plain English|\b(?:keywords?|search|question|semantic)\b", re.I)
_OTHER_LANGUAGE = re.compile(r"\b(?!\w*SQL)\w{1,12}QL\b|SQL-like|\b(?:Cypher|Lucene|MongoDB|JMESPath|XPath|Gremlin)\b")


def find_sql_parameter(tool: Tool, name: list[str], *, has_dialect: bool) -> str | None:
    texts = {key: schema for key, schema in tool.parameters.items() if _can_hold_text(schema)}
    for key in texts:
        if normalize_key(key) in _WORD_LISTS["sql_parameters"]:
            return key
    if is_search(name) or not _WORD_LISTS["shell_words"].isdisjoint(name):
        return None
    runs = "query" in name or not _WORD_LISTS["runners"].isdisjoint(name)
    names_engine = not _WORD_LISTS["sql_engines"].isdisjoint(name)
    for key, schema in texts.items():
        description = get_description(schema)
        if normalize_key(key) in _WORD_LISTS["command_parameters"]:
            if "sql" in name:
                return key
        elif normalize_key(key) in _WORD_LISTS["query_parameters"] and not _OTHER_LANGUAGE.search(description):
            if _RUNS_SQL.search(description) and not description.lower().startswith(("natural", "question")):
                return key
            if _IS_A_SEARCH.search(description):
                continue
            if _IS_SQL.search(description) or name[-1:] == ["sql"]:
                return key
            if runs and (
                names_engine or has_dialect or _RUNS_SQL.search(tool.description) or _is_generic_query_tool(tool, name)
            ):
                return key
    return None


def _is_generic_query_tool(tool: Tool, name: list[str]) -> bool:
    """query, run_query or query_database, where nothing says that it takes anything but SQL."""
    is_other = _IS_A_SEARCH.search(tool.description) or has_other_query_language(tool)
    return _GENERIC_WORDS.issuperset(name) and not is_other and tool.hints.get("readOnlyHint") is not True


def _can_hold_text(schema: Json) -> bool:
    return schema.get("type") not in ("boolean", "integer", "number", "object") and "enum" not in schema


def is_search(name: list[str]) -> bool:
    return not _WORD_LISTS["search_words"].isdisjoint(name)


def has_other_query_language(tool: Tool) -> bool:
    texts = (tool.description, *map(get_description, tool.parameters.values()))
    return any(map(_OTHER_LANGUAGE.search, texts))


def is_sql_key(key: str) -> bool:
    """sql, setup_sql or sqlQuery, but not sql_dialect."""
    return normalize_key(key) in _WORD_LISTS["sql_parameters"] or split_words(key)[-1:] == ["sql"]
