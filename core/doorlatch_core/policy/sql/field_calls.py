"""Finds calls without brackets: PostgreSQL takes (5).f for f(5), and x.f likewise where x is a function in FROM."""

from collections.abc import Iterator
from itertools import pairwise

from doorlatch_core.policy.lexicon import load_word_lists
from doorlatch_core.policy.sql.calls import build_unknown_function_error
from doorlatch_core.policy.sql.lexer import NAME
from doorlatch_core.policy.sql.query import TokenizedQuery, is_name

_WORD_LISTS = load_word_lists("sql")
_BEFORE_A_TABLE = ("from", "join", "lateral", ",", "(")
_OTHER_CLAUSES = frozenset({"select", "where", "group", "having", "order", "limit"})
_CLAUSE_TOKENS = _OTHER_CLAUSES | _WORD_LISTS["functions_without_brackets"] | {"(", ")", ",", "from", "on", "join"}


def check_field_calls(query: TokenizedQuery) -> None:
    tokens = query.tokens
    columns = _find_function_table_columns(query) if query.dots and _may_have_function_tables(query) else {}
    for dot in query.dots:
        owner = tokens[dot - 1]
        if not columns and is_name(owner):
            continue
        field = tokens[dot + 1].lstrip(NAME)
        allowed = columns.get(_normalize_alias(owner)) if is_name(owner) else frozenset()
        if allowed is not None and field not in allowed and field not in _WORD_LISTS["plain_fields"]:
            raise build_unknown_function_error(field)


def _may_have_function_tables(query: TokenizedQuery) -> bool:
    tokens = query.tokens
    if "from" not in tokens:
        return False
    after_from = tokens[tokens.index("from") :]
    return "(" in after_from or not _WORD_LISTS["functions_without_brackets"].isdisjoint(after_from)


def _normalize_alias(token: str) -> str:
    return token.lstrip(NAME)[:15]  # PostgreSQL cuts names at 63 bytes


def _find_function_table_columns(query: TokenizedQuery) -> dict[str, frozenset[str]]:
    """The names by which functions in FROM may be known, each with the columns declared for it."""
    tokens, closers = query.tokens, query.closers
    columns_by_alias: dict[str, frozenset[str]] = {}
    for function, end in _iterate_from_functions(query):
        alias_index = end + 1 + 2 * (tokens[end + 1] == "with")
        alias_index += tokens[alias_index] == "as"
        declared = (
            tokens[alias_index + 2 : closers[alias_index + 1]] if alias_index + 1 in closers else (tokens[alias_index],)
        )
        # A column definition list gives types too, and only the word after each comma is a column.
        names = frozenset(name.lstrip(NAME) for before, name in pairwise((",", *declared)) if before == ",")
        for alias, columns in {
            _normalize_alias(function): frozenset[str](),
            _normalize_alias(tokens[alias_index]): names,
        }.items():
            columns_by_alias[alias] = columns_by_alias.get(alias, columns) & columns
    return columns_by_alias


def _iterate_from_functions(query: TokenizedQuery) -> Iterator[tuple[str, int]]:
    """Yield the functions in FROM that may return a scalar, each with the index of its last token."""
    tokens, openers = query.tokens, query.openers
    clauses = ["select"]  # one for each open bracket
    for index, token in enumerate(tokens):
        if token not in _CLAUSE_TOKENS:
            continue
        clause = clauses[-1]
        if token == "(":
            clauses.append("from" if clause == "from" and tokens[index - 1] in _BEFORE_A_TABLE else "bracket")
        elif token == "from":
            compares = tokens[index - 1] == "distinct" and tokens[index - 2] in ("is", "not")
            clauses[-1] = clause if compares or clause == "bracket" else "from"
        elif token in _OTHER_CLAUSES:
            clauses[-1] = token
        elif token == "on" and clause == "from":
            clauses[-1] = "on"
        elif token in (",", "join") and clause == "on":
            clauses[-1] = "from"
        elif token in _WORD_LISTS["functions_without_brackets"] and clause == "from":
            yield token, index
        elif index in openers:
            clauses.pop()
            opener = openers[index]
            function, before = tokens[opener - 1], tokens[opener - 2]
            is_function = function not in _BEFORE_A_TABLE and before in (*_BEFORE_A_TABLE, ".")
            if clauses[-1] == "from" and (is_function or (before, function) == ("rows", "from")):
                function = function.lstrip(NAME)
                if function in ("cast", "trim", "extract"):  # these go by names that cannot be read off the text
                    raise build_unknown_function_error(function)
                if function not in _WORD_LISTS["return_rows"] and not function.startswith("pragma_"):
                    yield function, index
