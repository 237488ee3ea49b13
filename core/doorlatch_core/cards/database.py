"""Describes SQL statements for cards and the history."""

from doorlatch_core.base.i18n import _, ngettext
from doorlatch_core.cards.card import Severity
from doorlatch_core.cards.sentence import (
    ActionPhrase,
    Spans,
    compose_spans,
    flatten_spans,
    get_max_severity,
    join_series,
    quote_value,
)
from doorlatch_core.cards.statements import SqlStatement, parse_statements
from doorlatch_core.settings.model import Dialect

MAX_DESCRIBED_SQL_LENGTH = 4_000  # characters; parsing more would delay the card
MAX_LISTED_NAMES = 3


def format_row_count(count: int) -> str:
    return ngettext("{count:,} row", "{count:,} rows", count).format(count=count)


def describe_sql(text: str, dialect: Dialect | None) -> ActionPhrase:
    parsed_statements = parse_statements(text, dialect) if len(text) <= MAX_DESCRIBED_SQL_LENGTH else None
    return describe_statements(
        [parsed.statement for parsed in parsed_statements] if parsed_statements else [SqlStatement("other")]
    )


def describe_statements(statements: list[SqlStatement]) -> ActionPhrase:
    changes = [statement for statement in statements if statement.verb != "read"]
    if not changes:
        return ActionPhrase(compose_spans(_("run a database query")))
    if len(changes) > MAX_LISTED_NAMES:
        spans = compose_spans(_("run {count} database commands"), count=f"{len(changes):,}")
    else:
        spans = join_series([describe_statement(change) for change in changes], _("{first}, then {next}"))
    warnings = dict.fromkeys(warning for change in changes for warning in _list_warnings(change))
    return ActionPhrase(spans, get_max_severity(*map(_get_severity, changes)), tuple(warnings))


def describe_statement(statement: SqlStatement, count: int | None = None) -> Spans:
    """`count` is the number of rows affected, once a preview has found it."""
    if statement.verb == "insert":
        count = statement.added_row_count
    amount = (
        format_row_count(count) if count is not None else _("every row") if statement.affects_all_rows else _("rows")
    )
    template = {
        "insert": _("add {rows} to {name}"),
        "upsert": _("add or replace rows in {name}"),
        "update": _("change {rows} in {name}"),
        "delete": _("delete {rows} from {name}"),
        "truncate": _("delete {rows} from {name}"),
        "drop": _("delete the {kind} {name}") if count is None else _("delete the {kind} {name} and its {rows}"),
        "create": _("create or replace the {kind} {name}")
        if statement.is_destructive
        else _("create the {kind} {name}"),
        "alter": _("remove part of the {kind} {name}")
        if statement.is_destructive
        else _("restructure the {kind} {name}"),
    }.get(statement.verb, _("run a database command"))
    kind = statement.kind + ("s" if len(statement.names) > 1 else "")
    return compose_spans(template, rows=amount, kind=_(kind), name=_quote_names(statement))


def format_every_row_warning(statement: SqlStatement) -> str:
    return _("This affects every row in {name}.").format(name=flatten_spans(_quote_names(statement)))


def _quote_names(statement: SqlStatement) -> Spans:
    if not statement.names:
        return ()
    quoted_names = join_series([quote_value(name) for name in statement.names[:MAX_LISTED_NAMES]])
    if len(statement.names) <= MAX_LISTED_NAMES:
        return quoted_names
    return compose_spans(
        _("{some} and {count} more"), some=quoted_names, count=f"{len(statement.names) - MAX_LISTED_NAMES:,}"
    )


def _get_severity(statement: SqlStatement) -> Severity:
    if statement.verb in ("update", "delete", "truncate"):
        return "irreversible"
    if statement.verb == "drop" and statement.kind in ("table", "database", "schema"):
        return "irreversible"
    is_creation = statement.verb in ("insert", "create") and statement.kind in ("table", "view", "index", "schema")
    is_additive = is_creation and not statement.is_destructive and not statement.calls_functions
    return "change" if is_additive else "serious"


def _list_warnings(statement: SqlStatement) -> list[str]:
    warnings = [format_every_row_warning(statement)] if statement.affects_all_rows else []
    if _get_severity(statement) == "irreversible":
        warnings.append(_("This cannot be undone without a backup."))
    elif statement.is_destructive:
        warnings.append(_("What is removed or replaced may not be recoverable without a backup."))
    if statement.verb == "other":
        warnings.append(_("Doorlatch cannot tell all that this command does. It may change or delete data."))
    if statement.cascades:
        warnings.append(_("It also deletes whatever depends on this, which may include other tables."))
    if statement.calls_functions:
        warnings.append(_("It also runs a database function, which may do more than is shown here."))
    return warnings
