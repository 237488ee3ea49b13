"""Previews an UPDATE, DELETE, TRUNCATE or DROP with a count and a sample of the affected rows."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from msgspec import Struct

from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _, format_list
from doorlatch_core.cards.card import CardPreview
from doorlatch_core.cards.database import (
    MAX_DESCRIBED_SQL_LENGTH,
    describe_statement,
    describe_statements,
    format_every_row_warning,
    format_row_count,
)
from doorlatch_core.cards.sentence import ActionPhrase, sanitize_label
from doorlatch_core.cards.statements import SqlStatement, parse_statements
from doorlatch_core.policy import sql
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.previews.result import (
    PreviewFetcher,
    PreviewResult,
    ReadToolCaller,
    ToolResultError,
    call_and_check,
)
from doorlatch_core.previews.row_queries import RowSelection, build_selections
from doorlatch_core.previews.tables import ResultTable, extract_count, extract_table
from doorlatch_core.secrets.masking import mask_value
from doorlatch_core.settings.model import Dialect, ServerSettings
from doorlatch_core.tool import Json, Tool

MAX_PREVIEWED_SQL_LENGTH = 100_000  # characters
MAX_TABLES = 5
DISPLAYED_ROW_COUNT, SAMPLED_ROW_COUNT = 5, 20
MAX_COLUMNS = 30
_CHANGES_ROWS = re.compile(r"\s*(?:update|delete|truncate|drop)\s", re.IGNORECASE)
_READ_WORDS = {"read", "readonly", "select"}
_GENERIC_WORDS = _READ_WORDS | {
    "write",
    "only",
    "query",
    "execute",
    "exec",
    "run",
    "sql",
    "statement",
    "mutation",
    "update",
}

QueryRunner = Callable[[str], Awaitable[Json]]
QueryRoute = tuple[str, Json, str]  # tool name, other arguments, name of the SQL argument


class AffectedRows(Struct, frozen=True):
    """The number of rows that a statement affects in one table, with a sample."""

    name: str
    count: int
    is_whole_table: bool
    sample: ResultTable | None


def plan_preview(
    server: ServerSettings, tool: Tool, arguments: Json, tools: Mapping[str, Tool]
) -> PreviewFetcher | None:
    profile = ToolProfile(tool, server)
    text = arguments[profile.sql_arg or ""]
    if len(text) > MAX_DESCRIBED_SQL_LENGTH:  # too slow to parse before the card is shown
        is_previewable = len(text) <= MAX_PREVIEWED_SQL_LENGTH and bool(_CHANGES_ROWS.match(text))
    else:
        is_previewable = _parse_changes(text, profile.dialect) is not None
    if not is_previewable:
        return None
    return partial(_fetch_rows, text, profile.dialect, _find_query_route(server, tool, arguments, tools))


def _find_query_route(server: ServerSettings, tool: Tool, arguments: Json, tools: Mapping[str, Tool]) -> QueryRoute:
    """Use the same tool, unless it has a read-only counterpart such as read_query.

    Any other tool might reach another database.
    """
    sql_arg = ToolProfile(tool, server).sql_arg or ""
    other_arguments = {name: value for name, value in arguments.items() if name != sql_arg}
    tool_words = set(split_words(tool.name))
    for candidate in tools.values():
        candidate_words = set(split_words(candidate.name))
        is_reader = candidate_words & _READ_WORDS or (
            candidate_words - tool_words == {"query"} and "query" not in tool_words
        )
        if (
            is_reader
            and candidate_words - _GENERIC_WORDS == tool_words - _GENERIC_WORDS
            and set(other_arguments) <= set(candidate.parameters)
        ):
            candidate_arg = ToolProfile(candidate, server).sql_arg
            if candidate_arg in candidate.parameters:
                return candidate.name, other_arguments, candidate_arg
    return tool.name, other_arguments, sql_arg


def _parse_changes(text: str, dialect: Dialect | None) -> tuple[list[SqlStatement], list[RowSelection]] | None:
    changes = [parsed for parsed in parse_statements(text, dialect) or [] if parsed.statement.verb != "read"]
    all_selections: list[RowSelection] = []
    for parsed in changes:
        if not (selected := build_selections(text, parsed)):
            return None  # a statement such as SET search_path could change the meaning of the others
        all_selections += selected
    return ([parsed.statement for parsed in changes], all_selections) if 0 < len(all_selections) <= MAX_TABLES else None


async def _fetch_rows(
    text: str, dialect: Dialect | None, route: QueryRoute, call_read_tool: ReadToolCaller
) -> PreviewResult:
    changes = await asyncio.to_thread(_parse_changes, text, dialect)
    if changes is None:
        raise DoorlatchError(_("The database command is too complex to find its rows."))
    statements, selected = changes
    tool_name, other_arguments, sql_arg = route

    async def run_query(sql_text: str) -> Json:
        if not (await asyncio.to_thread(sql.classify_sql, sql_text, dialect)).is_read:
            raise DoorlatchError(_("Finding the rows could itself change something."))
        return await call_and_check(call_read_tool, tool_name, {**other_arguments, sql_arg: sql_text})

    affected = [
        await _fetch_affected_rows(run_query, selection, with_sample=selection is selected[0]) for selection in selected
    ]
    action = describe_statements(statements)
    whole_table_warnings = [
        format_every_row_warning(SqlStatement("delete", (table.name,))) for table in affected if table.is_whole_table
    ]
    resolved_warnings = [format_every_row_warning(statement) for statement in statements if statement.affects_all_rows]
    resolved_warnings += describe_statements([SqlStatement("other")]).warnings  # the fallback warning for unparsed SQL
    warnings = tuple(
        dict.fromkeys([*whole_table_warnings, *(text for text in action.warnings if text not in resolved_warnings)])
    )
    # With several statements, an earlier one may change what a later one finds.
    if len(statements) == 1:
        action = ActionPhrase(
            describe_statement(statements[0], sum(table.count for table in affected)), action.severity
        )
    return PreviewResult(
        _build_preview(affected),
        _build_state(affected),
        ActionPhrase(action.spans, action.severity, warnings),
        tuple(resolved_warnings),
    )


async def _fetch_affected_rows(run_query: QueryRunner, selection: RowSelection, with_sample: bool) -> AffectedRows:
    matching = await _fetch_count(run_query, selection.build_count_query())
    count = matching if selection.limit is None else min(matching, selection.limit)
    is_whole_table = count == matching > 0
    if is_whole_table and selection.condition:
        is_whole_table = await _fetch_count(run_query, selection.build_table_count_query(count + 1)) == count
    for sql_text in selection.build_sample_queries(min(count, SAMPLED_ROW_COUNT)) if with_sample and count else []:
        try:
            result = await run_query(sql_text)
        except ToolResultError:
            continue
        return AffectedRows(selection.name, count, is_whole_table, await asyncio.to_thread(extract_table, result))
    return AffectedRows(selection.name, count, is_whole_table, None)


async def _fetch_count(run_query: QueryRunner, sql_text: str) -> int:
    count = extract_count(await run_query(sql_text))
    if count is None:
        raise DoorlatchError(_("The server’s count of the rows could not be understood."))
    return count


def _build_state(affected: list[AffectedRows]) -> object:
    return [
        (table.count, table.is_whole_table, table.sample and sorted(map(repr, table.sample.rows))) for table in affected
    ]


def _build_preview(affected: list[AffectedRows]) -> CardPreview:
    amounts = [
        (_("every row in {name} ({count:,})") if table.is_whole_table else _("{rows} in {name}")).format(
            name=sanitize_label(table.name), count=table.count, rows=format_row_count(table.count)
        )
        for table in affected
    ]
    summary = _("As things stand, this affects {amounts}.").format(amounts=format_list(amounts))
    sample = affected[0].sample
    if sample is None:
        return CardPreview("ready", summary)
    displayed_rows = sample.rows[:DISPLAYED_ROW_COUNT]
    names = sample.columns or [
        _("Column {number}").format(number=index + 1) for index in range(max(map(len, displayed_rows)))
    ]
    if len(affected) > 1:
        summary += " " + _("The rows below are from {name}.").format(name=sanitize_label(affected[0].name))
    elif len(displayed_rows) < affected[0].count:
        summary += " " + _("Here are some of them.")
    if len(names) > MAX_COLUMNS:
        summary += " " + _("Only the first {count} columns fit.").format(count=MAX_COLUMNS)
    names = names[:MAX_COLUMNS]
    cells = [
        tuple(_format_cell(name, row[index] if index < len(row) else None) for index, name in enumerate(names))
        for row in displayed_rows
    ]
    return CardPreview("ready", summary, columns=tuple(sanitize_label(name) for name in names), rows=tuple(cells))


def _format_cell(column: str, value: object) -> str:
    masked = mask_value({column: value})[0].popitem()[1]
    if masked is None:
        return ""
    return sanitize_line(masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False), 120)
