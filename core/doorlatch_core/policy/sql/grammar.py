"""Checks that a query is well formed: what cannot be parsed is never a read."""

import re
import sqlite3
import threading
from functools import lru_cache

from doorlatch_core.policy.sql.lexer import STRING, Tokens, build_outline
from doorlatch_core.settings.model import Dialect

_MAX_TOKENS_FOR_SQLGLOT = 5_000
_MAX_CACHED_LENGTH = 4_000
_STRING = re.escape(STRING)
_UNIT = "(?:(?:year|day|hour|minute)_)?(?:microsecond|second|minute|hour|day|week|month|quarter|year)"
# Common forms of the other engines, rewritten in SQLite's grammar. Only the syntax check uses the result.
_SQLITE_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r" :: (?:double precision|timestamp with(?:out)? time zone|\w+)(?: \( 1(?: , 1)? \))?(?: \[ \])?": " collate c",
        r" (?:@>|<@|!?~\*?|#>>?|<=>|&&|\?[|&]|@[@?]|=>|div|mod|at time zone) ": " + ",
        r" (?:ilike|similar to|rlike|like binary) ": " like ",
        rf" (?:interval (?:1|{_STRING}) {_UNIT}|(?:interval|date|time|timestamp|timestamptz) {_STRING})(?![^ ])": " 1",
        r" extract \( \w+ from (?!\))": " f ( ",
        r" array \[([^\[\]]*+)\]": r" f (\1)",
        r" (?:any|array|(?<=[=<>] )all) \( select ": " ( select ",
        r" (?:left|right|(?<=[=<>] )all) \( ": " f ( ",
        r" within group \( order by ": " over ( order by ",
        r" select distinct on \(([^()]*+)\) ": r" select\1, ",
        r" join lateral ": " join ",
        r" fetch (?:first|next) 1 rows? only": " limit 1",
        rf" separator {_STRING} \)": " )",
        r" order by \w++(?: \. \w++)?(?: asc| desc)? \)": " )",
        r" pg_catalog \. ": " ",
        r" with (?:rollup|ordinality)(?![^ ])": "",
        r" \) (?:as )?(?!over |filter )\w++ \( \w++(?: , \w++)*+ \)": " ) as q",
    }.items()
]
_local = threading.local()


def is_well_formed(query: Tokens, dialects: tuple[Dialect, ...]) -> bool:
    """Whether it parses in any of the dialects. SQLite's parser is tried first, being twenty times as fast."""
    if query[0] == "table":
        query = ("select", "*", "from", *query[1:])
    text = build_outline(query)
    if query[0] in ("select", "values", "with") and (
        _can_sqlite_parse(text) or _can_sqlite_parse(_rewrite_for_sqlite(text))
    ):
        return True
    if len(query) > _MAX_TOKENS_FOR_SQLGLOT:
        return False
    can_parse = _can_sqlglot_parse if len(text) <= _MAX_CACHED_LENGTH else _can_sqlglot_parse.__wrapped__
    return any(can_parse(text, dialect) for dialect in dialects)


def is_sqlite_syntax(query: Tokens) -> bool:
    """Whether SQLite may accept `query`. Only a statement that it has been seen to reject gives False."""
    return query[0] not in ("select", "values", "with") or not _get_sqlite_error(build_outline(query)).endswith(
        "syntax error"
    )


def _rewrite_for_sqlite(text: str) -> str:
    text = f" {text}"  # so that every token follows a space
    for pattern, replacement in _SQLITE_REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _can_sqlite_parse(text: str) -> bool:
    return _get_sqlite_error(text) == "not authorized"


def _get_sqlite_error(text: str) -> str:
    """SQLite calls the authorizer, which denies everything, only after it has parsed the whole query."""
    if not hasattr(_local, "database"):
        _local.database = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)
        _local.database.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
    try:
        _local.database.execute(text)
    except sqlite3.Error as error:
        return str(error)
    return ""


@lru_cache(maxsize=512)
def _can_sqlglot_parse(text: str, dialect: Dialect) -> bool:
    import sqlglot
    from sqlglot import exp

    try:
        # The parser backtracks, on some nestings without end. The limit counts abandoned nodes too.
        trees = sqlglot.parse(text, read=dialect, max_nodes=100 + 8 * text.count(" "))
    except Exception:  # sqlglot raises more than its own errors on odd input, RecursionError among them
        return False
    tree = trees[0]
    if not isinstance(tree, exp.Query | exp.Values | exp.DML | exp.Create):
        return False
    # sqlglot wraps what it cannot parse in a Command, and accepts a SELECT of nothing.
    return not any(
        isinstance(node, exp.Command) or (isinstance(node, exp.Select) and not node.expressions) for node in tree.walk()
    )
