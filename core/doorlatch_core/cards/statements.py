"""Parses SQL to summarize each statement. Import this module lazily: sqlglot is slow to load."""

import re
from typing import Literal, get_args

from msgspec import Struct
from sqlglot import Token, TokenType, exp
from sqlglot.dialects.dialect import Dialect as Grammar
from sqlglot.errors import SqlglotError

from doorlatch_core.policy.sql import classify_sql
from doorlatch_core.settings.model import Dialect

SqlVerb = Literal["read", "insert", "upsert", "update", "delete", "truncate", "drop", "create", "alter", "other"]

# Comments that MySQL and MariaDB run.
_EXECUTABLE_COMMENT = re.compile(r"/\*M?!")
_COMMENT = re.compile(r"/\*|--|#")
_VERBS: dict[type, SqlVerb] = {
    exp.Insert: "insert",
    exp.Update: "update",
    exp.Delete: "delete",
    exp.TruncateTable: "truncate",
    exp.Drop: "drop",
    exp.Create: "create",
    exp.Alter: "alter",
}
_PARSEABLE_KEYWORDS = {"SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "DROP", "CREATE", "ALTER"}
_TRANSACTION_CONTROL = re.compile(r"(?:BEGIN|COMMIT|END)(?: TRANSACTION| WORK)?|START TRANSACTION")


class SqlStatement(Struct, frozen=True):
    """The verb, targets and risk factors of one SQL statement."""

    verb: SqlVerb
    names: tuple[str, ...] = ()  # what it acts on, as written
    kind: str = "table"
    affects_all_rows: bool = False
    added_row_count: int | None = None
    is_destructive: bool = False  # a destructive CREATE OR REPLACE or ALTER
    cascades: bool = False
    calls_functions: bool = False


class ParsedStatement(Struct, frozen=True):
    """A SQL statement's summary, with its syntax tree and tokens."""

    statement: SqlStatement
    tree: exp.Expr | None
    tokens: list[Token]


def parse_statements(text: str, dialect: Dialect | None) -> list[ParsedStatement] | None:
    """Return None if `text` is ambiguous. If `dialect` is None, every dialect that can parse it must agree."""
    if _EXECUTABLE_COMMENT.search(text):
        return None
    parses = [
        dialect_parse
        for name in ([dialect] if dialect else get_args(Dialect))
        if (dialect_parse := _parse_in_dialect(text, name))
    ]
    # Dialects disagree on where strings and comments end, and therefore on which text is executed.
    compared = slice(None) if _COMMENT.search(text) else slice(-1, None)
    if (
        len({tuple(token.end for parsed in statements for token in parsed.tokens[compared]) for statements in parses})
        != 1
    ):
        return None
    complete_parses = [statements for statements in parses if all(parsed.tree for parsed in statements)] or parses[:1]
    if (
        len(
            {
                tuple((p.statement.verb, p.statement.affects_all_rows) for p in statements)
                for statements in complete_parses
            }
        )
        != 1
    ):
        return None
    return complete_parses[0]


def get_source_text(text: str, tokens: list[Token]) -> str:
    """The part of the text that these tokens span, exactly as written."""
    return text[tokens[0].start : tokens[-1].end + 1] if tokens else ""


def _parse_in_dialect(text: str, dialect: Dialect) -> list[ParsedStatement] | None:
    try:
        tokens = Grammar.get_or_raise(dialect).tokenize(text)
    except SqlglotError:
        return None
    groups: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type == TokenType.SEMICOLON:
            groups.append([])
        else:
            groups[-1].append(token)
    changes = [group for group in groups if group and not _TRANSACTION_CONTROL.fullmatch(_join_uppercase(group[:3]))]
    return [_parse_statement(dialect, group, text) for group in changes]


def _join_uppercase(tokens: list[Token]) -> str:
    return " ".join(token.text.upper() for token in tokens)


def _parse_statement(dialect: Dialect, tokens: list[Token], text: str) -> ParsedStatement:
    parser = Grammar.get_or_raise(dialect).parser()
    parser._warn_unsupported = lambda: None  # type: ignore[method-assign]  # it would log the SQL, secrets and all
    try:
        tree = parser.parse(tokens, text)[0] if tokens[0].text.upper() in _PARSEABLE_KEYWORDS else None
    except SqlglotError, RecursionError:
        tree = None
    if tree is None or isinstance(tree, exp.Command):
        return ParsedStatement(SqlStatement("other"), None, tokens)
    if isinstance(tree, exp.Query) and classify_sql(get_source_text(text, tokens), dialect).is_read:
        return ParsedStatement(SqlStatement("read"), tree, tokens)
    return ParsedStatement(_summarize_statement(tree, tokens), tree, tokens)


def _summarize_statement(tree: exp.Expr, tokens: list[Token]) -> SqlStatement:
    inner = [node for node in tree.find_all(exp.DML, exp.Into) if node is not tree]
    calls_functions = tree.find(exp.Anonymous) is not None
    verb, targets = _VERBS.get(type(tree)), _find_targets(tree)
    # sqlglot takes the modifier in MySQL's UPDATE IGNORE t for the table.
    if inner or not verb or not targets or targets[0].name.upper() in ("IGNORE", "LOW_PRIORITY", "QUICK"):
        return SqlStatement("other")
    values = tree.expression if verb == "insert" else None
    if verb == "insert" and (tree.args.get("conflict") or tree.args.get("alternative") or tree.args.get("ignore")):
        verb = "upsert"
    is_filtered = any(tree.args.get(part) for part in ("where", "limit", "using", "from_", "partition"))
    return SqlStatement(
        verb,
        tuple(".".join(part.name for part in table.parts) for table in targets),
        kind=str(tree.args.get("kind") or "table").lower(),
        affects_all_rows=verb in ("update", "delete", "truncate") and not is_filtered,
        added_row_count=len(values.expressions) if isinstance(values, exp.Values) else None,
        is_destructive=bool(tree.args.get("replace")) or (verb == "alter" and tree.find(exp.Drop) is not None),
        cascades=verb in ("drop", "truncate", "alter") and any(token.text.upper() == "CASCADE" for token in tokens),
        calls_functions=calls_functions,
    )


def _find_targets(tree: exp.Expr) -> list[exp.Table]:
    """Return the target tables, or [] if they are not simple, as in MySQL's multi-table changes."""
    if isinstance(tree, exp.Delete) and tree.args.get("tables"):
        return []
    named = [tree.this, *(tree.args.get("tables") or [])]
    if isinstance(tree, exp.TruncateTable | exp.Drop):
        named += tree.expressions
    tables = [node.this if isinstance(node, exp.Schema) else node for node in named if node]
    if isinstance(tree.this, exp.Index):
        return [exp.Table(this=tree.this.this)] if tree.this.this else []
    return tables if all(isinstance(table, exp.Table) and not table.args.get("joins") for table in tables) else []
