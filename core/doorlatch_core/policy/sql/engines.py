"""Rules out the engines that would reject a query before they call any function in it."""

from collections.abc import Iterable

from doorlatch_core.policy.sql.grammar import is_sqlite_syntax
from doorlatch_core.policy.sql.lexer import NUMBER, STRING, is_foreign
from doorlatch_core.policy.sql.query import TokenizedQuery
from doorlatch_core.settings.model import Dialect

_ALL_BUT_POSTGRES: frozenset[Dialect] = frozenset({"mysql", "sqlite"})
_ALL_BUT_MYSQL: frozenset[Dialect] = frozenset({"postgres", "sqlite"})
_AFTER_A_CONDITION = frozenset({"", ")", ",", "and", "or", "group", "order", "limit"})


def list_possible_engines(query: TokenizedQuery, candidates: Iterable[Dialect]) -> list[Dialect]:
    """Return those of `candidates` that may accept `query`."""
    rejecting = _find_syntax_rejections(query)
    if "sqlite" in rejecting and is_sqlite_syntax(query.raw_tokens):  # it takes almost any words for a type's name
        rejecting.remove("sqlite")
    return [engine for engine in candidates if engine not in rejecting and not is_foreign(query.raw_tokens, engine)]


def _find_syntax_rejections(query: TokenizedQuery) -> set[Dialect]:
    tokens = query.tokens
    rejecting: set[Dialect] = set()
    # In a select list or after FROM, a word and a literal may be a name and its alias. One entry for each depth.
    allows_alias = [True]
    for index in range(len(query.raw_tokens)):
        token, second, third = tokens[index : index + 3]
        if token == "(":
            allows_alias.append(False)
        elif token == ")" and len(allows_alias) > 1:
            allows_alias.pop()
        elif token in ("select", "where", "having"):
            allows_alias[-1] = token == "select"
        elif (token, second) == ("distinct", "on"):
            rejecting |= _ALL_BUT_POSTGRES
        elif (token, second, third) == ("filter", "(", "where"):
            rejecting.add("mysql")
        elif (token, second) == ("interval", NUMBER) and third.isalpha():
            rejecting |= _ALL_BUT_MYSQL
        elif (token, second, tokens[index + 3]) == ("extract", "(", "from"):
            rejecting.add("sqlite")
        elif not allows_alias[-1] and second == STRING:
            if token == "ilike" or (token == "interval" and third in _AFTER_A_CONDITION):  # MySQL requires a unit
                rejecting |= _ALL_BUT_POSTGRES
            elif token == "separator" and third == ")":
                rejecting.add("sqlite")
    return rejecting
