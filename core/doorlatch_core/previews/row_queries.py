"""Turns a statement that changes rows into queries that find those rows.

The queries are cut from the statement's own text. Writing them out again from a parse tree could change their meaning.
"""

from msgspec import Struct
from sqlglot import Token, exp

from doorlatch_core.cards.statements import ParsedStatement, get_source_text

COUNT_COLUMN = "doorlatch_count"
_CLAUSES = ("UPDATE", "DELETE", "FROM", "USING", "SET", "WHERE", "RETURNING", "ORDER BY", "LIMIT")
_DDL_KEYWORDS = ("DROP", "TRUNCATE", "TABLE", "IF", "EXISTS", "CASCADE", "RESTRICT", "RESTART", "CONTINUE", "IDENTITY")


class RowSelection(Struct, frozen=True):
    """The SQL clauses that select the affected rows of one table."""

    name: str
    table: str
    prefix: str = ""  # a WITH clause
    condition: str = ""
    order: str = ""
    limit: int | None = None

    def build_count_query(self) -> str:
        return self._build_select(f"count(*) AS {COUNT_COLUMN}")

    def build_table_count_query(self, max_rows: int) -> str:
        """Count at most `max_rows` rows, which is enough to tell whether the table has unselected rows."""
        return f"SELECT count(*) AS {COUNT_COLUMN} FROM (SELECT 1 AS one FROM {self.table} LIMIT {max_rows}) AS part"

    def build_sample_queries(self, size: int) -> list[str]:
        """Return queries to try in turn: ordered by the first column if it is sortable, otherwise unordered."""
        orders = [f" ORDER BY {self.order}"] if self.order else [" ORDER BY 1", ""]
        return [f"{self._build_select('*')}{order} LIMIT {size}" for order in orders]

    def _build_select(self, select_list: str) -> str:
        where = f" WHERE {self.condition}" if self.condition else ""
        return f"{self.prefix} SELECT {select_list} FROM {self.table}{where}".lstrip()


def build_selections(text: str, parsed: ParsedStatement) -> list[RowSelection] | None:
    """Return the selections of the rows that `parsed` changes, or None if they cannot be determined exactly."""
    statement, tree = parsed.statement, parsed.tree
    if tree is None or tree.find(exp.Placeholder, exp.Parameter):
        return None
    if statement.verb in ("update", "delete"):
        selection = None if _is_shadowed(tree) else _select_changed_rows(text, parsed)
        return [selection] if selection else None
    if statement.verb in ("truncate", "drop") and statement.kind == "table":
        tables: list[list[Token]] = [[]]
        for token in parsed.tokens:
            if _get_keyword(text, token) == ",":
                tables.append([])
            elif _get_keyword(text, token) not in _DDL_KEYWORDS:
                tables[-1].append(token)
        if len(tables) == len(statement.names) and all(tables):
            return [
                RowSelection(name, get_source_text(text, table))
                for name, table in zip(statement.names, tables, strict=True)
            ]
    return None


def _get_keyword(text: str, token: Token) -> str:
    """Uses the source text, so that a quoted name or a string is never mistaken for a keyword."""
    return " ".join(get_source_text(text, [token]).upper().split())


def _is_shadowed(tree: exp.Expr) -> bool:
    """Whether the target's name would mean something else in a query, as after WITH orders AS (…)."""
    target = tree.this
    if any(cte.alias.lower() == target.name.lower() for cte in tree.find_all(exp.CTE)):
        return True
    joined = [table for part in tree.args.get("using") or [] for table in part.find_all(exp.Table)]
    return any(table.alias_or_name.lower() == target.alias_or_name.lower() for table in joined)


def _select_changed_rows(text: str, parsed: ParsedStatement) -> RowSelection | None:
    clauses: dict[str, list[Token]] = {"": []}
    current, depth, previous = "", 0, ""
    for token in parsed.tokens:
        word = _get_keyword(text, token)
        depth += (word == "(") - (word == ")")
        is_join = word == "USING" and (current == "USING" or (current == "FROM" and "UPDATE" in clauses))
        if depth == 0 and word in _CLAUSES and previous not in (".", "DISTINCT") and not is_join:
            if word in clauses:
                return None
            current, clauses[word] = word, []
        else:
            clauses[current].append(token)
        previous = word
    part = {name: get_source_text(text, tokens) for name, tokens in clauses.items()}
    table, joined_tables = (
        (part["UPDATE"], part.get("FROM")) if "UPDATE" in part else (part.get("FROM"), part.get("USING"))
    )
    limit, condition = part.get("LIMIT"), part.get("WHERE", "")
    if not table or (limit is not None and not (limit.isascii() and limit.isdigit() and len(limit) < 19)):
        return None
    if joined_tables:
        condition = f"EXISTS (SELECT 1 FROM {joined_tables}{f' WHERE {condition}' if condition else ''})"
    name = parsed.statement.names[0]
    return RowSelection(
        name, table, part[""], condition, part.get("ORDER BY", ""), None if limit is None else int(limit)
    )
