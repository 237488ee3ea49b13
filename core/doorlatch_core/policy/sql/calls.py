"""Finds every function that a statement could call, and refuses those not known to be harmless."""

from collections.abc import Sequence

from doorlatch_core.policy.decision import DEPENDS_ON_ENGINE
from doorlatch_core.policy.lexicon import load_word_lists
from doorlatch_core.policy.sql.engines import list_possible_engines
from doorlatch_core.policy.sql.lexer import DEFAULT_MODES, NAME, NUMBER, STRING, NotReadOnlyError
from doorlatch_core.policy.sql.query import TokenizedQuery, is_name
from doorlatch_core.settings.model import Dialect

_WORD_LISTS = load_word_lists("sql")
_QUERY_START = frozenset({"select", "with", "table"})
# Words that are grammar before a bracket only after one of these, and could otherwise name a function.
_GRAMMAR_AFTER = {
    "against": {")"},
    "by": {"group", "order", "partition"},
    "columns": {STRING},
    "filter": {")"},
    "first": {"fetch"},
    "index": {"use", "force", "ignore"},
    "key": {"use", "force", "ignore"},
    "over": {")", "nulls"},
    "repeatable": {")"},
    "sets": {"grouping"},
    "system": {"tablesample"},
    "bernoulli": {"tablesample"},
    "varying": {"character", "char", "bit"},
    "zone": {"time"},
    "to": {"similar"},
    "of": {"member"},
}


def check_calls(query: TokenizedQuery, engine: Dialect | None, candidates: Sequence[Dialect]) -> None:
    """With no `engine`, a function must be built into each of `candidates` that may accept `query`.

    `candidates` are the engines that split the text into these tokens.
    """
    # One engine must have all the functions even if no candidate accepts the query, as on an engine of another kind.
    providers = [engine] if engine else list(DEFAULT_MODES)
    possible_engines = None
    for opener in query.closers:
        index = opener - 1
        token = query.tokens[index]
        if token in _WORD_LISTS["everywhere"] or token in _WORD_LISTS["reserved_before_bracket"]:
            continue
        if not (is_name(token) or token == STRING) or _is_not_a_call(query, index):
            continue
        providers = [provider for provider in providers if _is_harmless(query, index, provider)]
        if not providers:
            raise build_unknown_function_error(token)
        if possible_engines is None:
            possible_engines = [] if engine else list_possible_engines(query, candidates)
        if not set(possible_engines).issubset(providers):
            raise NotReadOnlyError(f"{build_unknown_function_error(token)} {DEPENDS_ON_ENGINE}")


def build_unknown_function_error(token: str) -> NotReadOnlyError:
    name = token.lstrip(NAME)
    label = f"{name[:64]}()" if name.isascii() and name.isidentifier() else "a function"
    return NotReadOnlyError(f"the SQL calls {label}, which may change something")


def _is_harmless(query: TokenizedQuery, index: int, dialect: Dialect) -> bool:
    tokens, name = query.tokens, query.tokens[index]
    if tokens[index - 1] == ".":
        if dialect != "postgres" or index < 2 or query.raw_tokens[index - 2] != "pg_catalog":
            return False
        name = query.raw_tokens[index]
    if name == "last_insert_id":  # with an argument, it sets the value
        return dialect == "mysql" and tokens[index + 2] == ")"
    if name == "operator":
        return dialect == "postgres" and tokens[index + 2 : index + 4] == ("pg_catalog", ".")
    if name.startswith("pragma_") and dialect == "sqlite":
        return (
            name.removeprefix("pragma_")
            in _WORD_LISTS["pragmas_that_report"] | _WORD_LISTS["pragmas_that_read_when_bare"]
        )
    return name in _WORD_LISTS["everywhere"] or name in _WORD_LISTS[dialect]


def _is_not_a_call(query: TokenizedQuery, index: int) -> bool:
    """Whether the name before this bracket is a type, an alias with its columns, or a part of the grammar."""
    tokens, closer = query.tokens, query.closers[index + 1]
    before = tokens[index - 1]
    if before == ")":
        # What follows DISTINCT ON (a) or OPERATOR(+) is a value, though it looks like an alias after a subquery.
        opener = query.openers.get(index - 1, 0)
        if tokens[opener - 1] == "operator" or (tokens[opener - 2], tokens[opener - 1]) == ("distinct", "on"):
            return False
    if tokens[index] in _WORD_LISTS["between_values"]:
        # After a bare word it may be a call, as that word may be any engine's keyword: SQL_NO_CACHE ilike(a).
        follows_a_value = before in (")", "]", STRING, NUMBER) or before.startswith(NAME)
        inside = tokens[index + 2]
        return follows_a_value or inside == "select" or (tokens[index] == "join" and inside in ("with", "values"))
    if (before, tokens[index]) == ("not", "materialized"):
        return tokens[index - 2] == "as"
    if (before, tokens[index]) == ("on", "conflict"):
        return tokens[closer + 1] == "do"
    if before in ("as", "::") or before in _GRAMMAR_AFTER.get(tokens[index], ()):
        return True
    if before == "into" or (before == "." and tokens[index - 3] == "into"):
        return True
    columns = tokens[index + 2 : closer]
    if not (all(map(is_name, columns[::2])) and set(columns[1::2]) <= {","}) or tokens[index] == STRING:
        return False
    if before in (")", "ordinality"):
        return True
    # FROM f(a) AS (b int) looks like the head of a CTE, up to what its bracket holds.
    after = [token for token in tokens[closer + 1 : closer + 7] if token not in ("not", "materialized")]
    if before in ("with", "recursive", ",") and after[:2] == ["as", "("]:
        return after[2] in _QUERY_START or after[2] == "(" or after[2:4] == ["values", "("]
    return False
