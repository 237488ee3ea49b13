"""The forms in which each kind of statement is a read. Any other form raises NotReadOnlyError."""

import re

from doorlatch_core.policy.lexicon import load_word_lists
from doorlatch_core.policy.sql.lexer import NUMBER, STRING, VARIABLE, NotReadOnlyError, Tokens, build_outline
from doorlatch_core.policy.sql.query import PADDING, TokenizedQuery, is_name
from doorlatch_core.settings.model import Dialect

_WORD_LISTS = load_word_lists("sql")
_QUERIES = frozenset({"select", "with", "values", "table", "("})
_WRITES = frozenset({"insert", "update", "delete", "merge"})
_EXPLAINS = frozenset({"explain", "describe", "desc"})
_EXPLAINABLE = _QUERIES | _WRITES | {"replace", "create"}
_WATCHED = _WRITES | _WORD_LISTS["never_in_a_query"] | {"into", "for", "lock", ":=", '"nextval', '"into'}
_ONLY_IN = {
    "copy": ("postgres",),
    "pragma": ("sqlite",),
    "show": ("postgres", "mysql"),
    **dict.fromkeys(("describe", "desc", "checksum"), ("mysql",)),
}

# These match the outline of a statement.
_NAME = r"[^\W\d][\w$]*"
_DOTTED = rf"{_NAME}(?: \. {_NAME})*"
_VALUE = rf"(?:{_NAME}|{NUMBER}|{re.escape(STRING)})"
_MODES = (
    r"(?: (?:,|read only|(?:not )?deferrable|with consistent snapshot"
    r"|isolation level (?:serializable|repeatable read|read (?:un)?committed)))*"
)
_BEGIN = re.compile(rf"(?:begin(?: deferred)?(?: work| transaction)?|start transaction){_MODES}")
_END = re.compile(r"(?:commit|end|rollback|abort)(?: work| transaction)?(?: and no chain)?")
_INSIDE_TRANSACTION = re.compile(
    rf"set transaction{_MODES}|set local (?:statement_timeout|lock_timeout|work_mem) (?:=|to) {_VALUE}"
    rf"|(?:savepoint|release(?: savepoint)?|rollback(?: work| transaction)? to(?: savepoint)?) {_NAME}"
)
_COPY_OPTIONS = rf" to stdout(?: (?:{_VALUE}|[(),*]))*"
_COPY_TABLE = re.compile(rf"copy {_DOTTED}(?: \( {_NAME}(?: , {_NAME})* \))?{_COPY_OPTIONS}")
_COPY_QUERY_END = re.compile(rf"\){_COPY_OPTIONS}")
_SHOW = re.compile(rf"show(?: (?:{_VALUE}|[.,?@]|\( \* \)|\( \)))+")
_DESCRIBE = re.compile(rf"(?:explain|describe|desc) {_DOTTED}(?: {_VALUE})?")
_CHECKSUM = re.compile(rf"checksum table {_DOTTED}(?: , {_DOTTED})*(?: quick| extended)?")
_PRAGMA = re.compile(rf"pragma (?:{_NAME} \. )?(?P<name>\w+)(?P<argument> \( {_VALUE} \)| = {_VALUE})?")


def check_statements(statements: list[Tokens], dialect: Dialect | None) -> list[TokenizedQuery]:
    """Returns the queries within them, whose calls and grammar remain to be checked."""
    queries: list[TokenizedQuery] = []
    in_transaction = False
    for tokens in statements:
        if tokens[0] in _QUERIES:
            queries.append(_check_query(tokens, dialect))
            continue
        text = build_outline(tokens)
        if not in_transaction and _BEGIN.fullmatch(text):
            in_transaction = True
        elif in_transaction and _END.fullmatch(text):
            in_transaction = False
        elif not (in_transaction and _INSIDE_TRANSACTION.fullmatch(text)):
            queries += _check_other_statement(tokens, text, dialect)
    if in_transaction:
        raise NotReadOnlyError("the SQL leaves a transaction open")
    return queries


def _check_other_statement(tokens: Tokens, text: str, dialect: Dialect | None) -> list[TokenizedQuery]:
    first = tokens[0]
    if dialect and dialect not in _ONLY_IN.get(first, (dialect,)):
        raise NotReadOnlyError(f"this kind of database has no {first.upper()} statement")
    if first in _EXPLAINS:
        return _check_explain(tokens, text, dialect)
    if first == "pragma":
        _check_pragma(text)
        return []
    if first == "show":
        end = tokens.index("where") if "where" in tokens else len(tokens)
        if _SHOW.fullmatch(build_outline(tokens[:end])) and "into" not in tokens:
            return [_check_query(("select", NUMBER, *tokens[end:]), dialect)]
    elif tokens[:2] == ("copy", "("):
        end = next((index for index in range(len(tokens)) if tokens[index : index + 2] == (")", "to")), 0)
        if end and tokens[2] in _QUERIES and _COPY_QUERY_END.fullmatch(build_outline(tokens[end:])):
            return [_check_query(tokens[2:end], dialect)]
    elif _COPY_TABLE.fullmatch(text) or _CHECKSUM.fullmatch(text):
        return []
    if first in _WORD_LISTS["other_statements"]:
        raise NotReadOnlyError(f"the SQL has a statement that starts with {first.upper()}")
    raise NotReadOnlyError("the SQL could not be understood")


def _check_pragma(text: str) -> None:
    match = _PRAGMA.fullmatch(text)
    if match and match["name"] in _WORD_LISTS["pragmas_that_report"]:
        return
    if not match or match["argument"] or match["name"] not in _WORD_LISTS["pragmas_that_read_when_bare"]:
        raise NotReadOnlyError("the SQL has a PRAGMA that may change the database or its settings")


def _check_explain(tokens: Tokens, text: str, dialect: Dialect | None) -> list[TokenizedQuery]:
    tokens += PADDING
    start = 1
    if tokens[1] == "(" and tokens[2] not in _QUERIES and ")" in tokens:
        start = tokens.index(")") + 1
    while tokens[start] in _WORD_LISTS["explain_options"] or tokens[start] == "=":
        start += 1
    inner = tokens[start : -len(PADDING)]
    if tokens[start] not in _EXPLAINABLE:
        if (
            dialect in (None, "mysql")
            and _DESCRIBE.fullmatch(text)
            and _WORD_LISTS["other_statements"].isdisjoint(tokens[1:2])
        ):
            return []
        raise NotReadOnlyError("the SQL explains a statement that may run while it is explained")
    # PostgreSQL also accepts an option in quotes.
    runs = any(
        (token in ("analyze", "analyse") and tokens[index + 1] not in ("false", "off")) or token[0] == '"'
        for index, token in enumerate(tokens[:start])
    )
    if runs and inner[0] not in _QUERIES:
        raise NotReadOnlyError("EXPLAIN ANALYZE really runs the change that it explains")
    return [_check_query(inner, dialect, only_planned=not runs)]


def _check_query(tokens: Tokens, dialect: Dialect | None, *, only_planned: bool = False) -> TokenizedQuery:
    """A statement that is only planned writes nothing itself, but planning can call functions and take locks."""
    query = TokenizedQuery(tokens)
    marked = query.tokens
    if not _WATCHED.isdisjoint(marked):
        for index, token in enumerate(marked):
            if token in _WATCHED and (reason := _find_write_reason(marked, index, dialect, only_planned)):
                raise NotReadOnlyError(reason)
    return query


def _find_write_reason(tokens: Tokens, index: int, dialect: Dialect | None, only_planned: bool) -> str | None:
    before, token, after = tokens[index - 1], tokens[index], tokens[index + 1]
    if token in ('"nextval', '"into'):
        return "the SQL may store a value or advance a sequence"
    if token == "for":
        if (tokens[index - 2], before) == ("next", "value"):
            return "the SQL advances a sequence"
        return "the SQL locks rows" if after in ("update", "share", "no", "key") else None
    if token == "lock":
        return "the SQL locks rows" if tokens[index + 1 : index + 3] == ("in", "share") else None
    if token == ":=":  # to PostgreSQL, this names an argument
        sets = dialect != "postgres" and (not is_name(before) or tokens[index - 2] == VARIABLE)
        return "the SQL sets a variable" if sets else None
    if token == "into":
        planned = only_planned and after not in ("outfile", "dumpfile", VARIABLE)
        return None if planned else "the SQL stores its result with INTO"
    if token in _WRITES:
        is_column = after in ("", ",", ")", "=") or (token == "insert" and after == "(")
        return None if only_planned or is_column else f"the SQL has {token.upper()} inside a query"
    return f"the SQL has {token.upper()} inside a query"
