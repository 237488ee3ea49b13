"""Recognizes SQL, and queries that write in other languages, by regular expressions alone."""

import re

from doorlatch_core.policy.lexicon import load_word_lists

MAX_SQL_LENGTH = 200_000
_SQL_CHANGE = (
    r"insert\s+(?:or|into|ignore)\b|(?:replace|merge)\s+into\b|delete\s+from\b|update\s+\S{1,200}\s+set\b"
    r"|(?:drop|alter|create|truncate)\s+(?:or\s+replace|table|database|schema|index|view|user|role|function)\b"
)
# What writes, in SQL and in the query languages of GraphQL, Cypher, SPARQL, MongoDB and Kusto.
_WRITES = re.compile(
    rf"\b(?:{_SQL_CHANGE})|(?:^|[}}\r])[\s,\ufeff]{{0,200}}+mutation\b|\b(?:create|merge)\s*+\("
    r"|\A\s*+(?:optional\s+match|match|unwind)\b(?s:.*)\b(?:set|delete|remove)\b|\b(?:insert|delete)\s+(?:data|where)\b"
    r"|\$(?:out|merge)\b|\.(?:drop|remove|(?:insert|update|delete|replace)(?:One|Many))\s*+\("
    r"|^\.(?:drop|set|append|alter|create|delete|purge)\b",
    re.IGNORECASE | re.MULTILINE,
)
_PLAINLY_SQL = re.compile(
    rf"(?:\s|#.*\n)*+(?:{_SQL_CHANGE}|explain\s+analy[sz]e\b|values\s*\(|call\s+[\w.]+\(|(?:select|with)\s[^(]*+\()",
    re.IGNORECASE,
)
_CHANGE_STATEMENT = re.compile(rf"\s*+(?:{_SQL_CHANGE}|call\s+[\w.]+\()", re.IGNORECASE)
_FIRST_WORD = re.compile(r"[\s(;\ufeff]*+(--|/\*|[A-Za-z]++)")


def is_writing_query(text: str) -> bool:
    return _WRITES.search(text) is not None


def is_change_statement(text: str) -> bool:
    return _CHANGE_STATEMENT.match(text) is not None


def has_appended_statement(text: str) -> bool:
    """Whether a semicolon in `text` is followed by SQL, as in `users; DROP TABLE orders`."""
    return ";" in text and any(map(has_sql_prefix, text.split(";")[1:]))


def is_unambiguous_sql(text: str) -> bool:
    """Whether `text` is SQL that may change something and that cannot be mistaken for search keywords."""
    return _PLAINLY_SQL.match(text) is not None


def has_sql_prefix(text: str) -> bool:
    if is_unambiguous_sql(text):
        return True
    match = _FIRST_WORD.match(text)
    if not match:
        return False
    first = match[1].lower()
    if first in ("--", "/*", "select", "with", "vacuum", "reindex"):
        return True
    return first in load_word_lists("sql")["other_statements"] and text[match.end() : match.end() + 1] not in (
        "",
        "_",
        "-",
    )
