"""Classifies SQL as read-only or not, for PostgreSQL, MySQL and SQLite."""

import re
from functools import lru_cache

from msgspec import Struct

from doorlatch_core.policy.query_text import MAX_SQL_LENGTH, is_change_statement
from doorlatch_core.policy.sql.calls import check_calls
from doorlatch_core.policy.sql.field_calls import check_field_calls
from doorlatch_core.policy.sql.grammar import is_well_formed
from doorlatch_core.policy.sql.lexer import (
    DEFAULT_MODES,
    NotReadOnlyError,
    is_foreign,
    list_lexer_modes,
    split_statements,
)
from doorlatch_core.policy.sql.query import TokenizedQuery
from doorlatch_core.policy.sql.statements import check_statements
from doorlatch_core.settings.model import Dialect

_MAX_CACHED_LENGTH = 4_000
# Digits between these characters cannot move the edge of any token, and no rule looks at a number's value.
_PLAIN_NUMBER = re.compile(r"[0-9](?<=[ =<>(,][0-9])[0-9]*+(?![^ ),;])")
_COMMENT_START = re.compile(r"--|#|/\*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class SqlClassification(Struct, frozen=True):
    """Whether SQL only reads, with the reason."""

    is_read: bool
    reason: str


_READ = SqlClassification(True, "the SQL only reads")


def classify_sql(text: str, dialect: Dialect | None, likely_dialect: Dialect | None = None) -> SqlClassification:
    """With no `dialect`, `text` is a read only if it is one on all three engines.

    `likely_dialect`, if known, then determines which functions are built in. Without it, a function must be built into
    every engine that may accept the query.
    """
    if len(text) <= _MAX_CACHED_LENGTH:
        return _classify_cached(_PLAIN_NUMBER.sub("1", text), dialect, likely_dialect)
    if len(text) > MAX_SQL_LENGTH:
        return SqlClassification(False, "the SQL is too long to check")
    return _classify_cached.__wrapped__(text, dialect, likely_dialect)


def has_change_after_commented_semicolon(text: str) -> bool:
    """Some servers split `text` at every semicolon, even one in a comment, and run each part."""
    comment = _COMMENT_START.search(text) if ";" in text else None
    return comment is not None and any(map(is_change_statement, text[comment.end() :].split(";")[1:]))


@lru_cache(maxsize=512)
def _classify_cached(text: str, dialect: Dialect | None, likely_dialect: Dialect | None) -> SqlClassification:
    try:
        parses = _parse_all_modes(text, dialect, likely_dialect)
    except NotReadOnlyError as refusal:
        return SqlClassification(False, str(refusal))
    if any(all(is_well_formed(query.raw_tokens, dialects) for query in queries) for queries, dialects in parses):
        return _READ
    return SqlClassification(False, "the SQL could not be understood")


def _parse_all_modes(
    text: str, dialect: Dialect | None, likely_dialect: Dialect | None
) -> list[tuple[list[TokenizedQuery], tuple[Dialect, ...]]]:
    """Check `text` in every lexer mode. Return the queries of the complete default-mode parses, with their dialects."""
    if "\0" in text:
        raise NotReadOnlyError("the SQL has a character at which some databases stop reading")
    if not text.isascii() and _SURROGATE.search(text):  # a server may drop it, and so join two words
        raise NotReadOnlyError("the SQL has a broken character")
    if dialect in (None, "sqlite") and "pragma_optimize" in text.lower():  # a table, and can be named by a string
        raise NotReadOnlyError("the SQL makes the database rewrite its statistics")
    parses = []
    lexer_modes = list_lexer_modes(text, dialect)
    for mode in lexer_modes:
        statements, is_complete = split_statements(text, mode)
        if not dialect and len(lexer_modes) > 1:
            runnable = [tokens for tokens in statements if not is_foreign(tokens, mode.dialect)]
            statements, is_complete = runnable, is_complete and len(runnable) == len(statements)
        engines = (mode.dialect,) if dialect or len(lexer_modes) > 1 else tuple(DEFAULT_MODES)
        queries = check_statements(statements, dialect)
        for query in queries:
            check_calls(query, dialect or likely_dialect, engines)
            if dialect in (None, "postgres"):
                check_field_calls(query)
        if is_complete and statements and mode == DEFAULT_MODES[mode.dialect]:
            parses.append((queries, engines))
    return parses
