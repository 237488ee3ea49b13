"""Parses rows from a database server's result. Each server has a different format."""

import ast
import csv
import json
import re
from contextlib import suppress

from msgspec import Struct

from doorlatch_core.previews.row_queries import COUNT_COLUMN
from doorlatch_core.tool import Json, get_result_text, list_content_blocks

MAX_RESULT_LENGTH = 2_000_000
_COUNT = re.compile(rf"{COUNT_COLUMN}[\W_]{{1,200}}([0-9]{{1,18}})\b(?![.,][0-9])", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r"[\s|+:=-]*")
_WRAPPERS = ("rows", "result", "results", "data", "records", "items")


class ResultTable(Struct, frozen=True):
    """Columns and rows parsed from a database server's result."""

    columns: list[str]  # empty if the server does not name them
    rows: list[list[object]]


def extract_count(result: Json) -> int | None:
    table = extract_table(result)
    if table and len(table.rows) == len(table.rows[0] if table.rows else ()) == 1:
        cell = str(table.rows[0][0])
        if re.fullmatch(r"[0-9]{1,18}", cell):
            return int(cell)
    text = get_result_text(result)[:MAX_RESULT_LENGTH]
    match = _COUNT.search(text) or re.fullmatch(r"\s*([0-9]{1,18})\s*", text)
    return int(match[1]) if match else None


def extract_table(result: Json) -> ResultTable | None:
    text = get_result_text(result)
    if table := _parse_structured_table(result.get("structuredContent")):
        return table
    if len(text) > MAX_RESULT_LENGTH:
        return None
    decoded_blocks = [
        _decode_value(str(block.get("text"))) for block in list_content_blocks(result, "text")
    ]  # some servers send one block per row
    values = (decoded_blocks if len(decoded_blocks) > 1 else None, *decoded_blocks)
    return next(filter(None, map(_parse_structured_table, values)), None) or _parse_text_table(text)


def _decode_value(text: str) -> object:
    """Decode JSON or a Python literal, which may follow a short introduction."""
    start = re.search(r"[\[{]", text[:500])
    if not start:
        return None
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(text, start.start())[0]
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        return _convert_literal(ast.parse(text[start.start() :], mode="eval").body)
    return None


def _convert_literal(node: ast.expr | None) -> object:
    """Nothing is evaluated: a cell such as Decimal('1.50') or datetime.date(2026, 1, 2) is converted to text."""
    match node:
        case ast.List() | ast.Tuple():
            return [_convert_literal(item) for item in node.elts]
        case ast.Dict():
            return {
                str(_convert_literal(key)): _convert_literal(value)
                for key, value in zip(node.keys, node.values, strict=True)
            }
        case ast.Call(args=[ast.Constant(value=str(text))]):
            return text
        case ast.Call():
            return ast.unparse(node)
    value = ast.literal_eval(node) if node else None
    return value if isinstance(value, str | int | float | None) else repr(value)


def _parse_structured_table(value: object, depth: int = 0) -> ResultTable | None:
    if isinstance(value, list) and value:
        if all(isinstance(row, dict) for row in value):
            columns = list(dict.fromkeys(name for row in value for name in row))
            return ResultTable(columns, [[row.get(name) for name in columns] for row in value])
        return ResultTable([], value) if all(isinstance(row, list) for row in value) else None
    if not isinstance(value, dict) or depth > 3:
        return None
    for wrapper in _WRAPPERS:
        if table := _parse_structured_table(value.get(wrapper), depth + 1):
            column_specs = value.get("columns") or value.get("fields")
            if table.columns or not isinstance(column_specs, list):
                return table
            return ResultTable(
                [str(item.get("name") if isinstance(item, dict) else item) for item in column_specs], table.rows
            )
    return None


def _parse_text_table(text: str) -> ResultTable | None:
    """Parse a pipe-delimited table or CSV."""
    lines = [line for line in text.splitlines() if not _SEPARATOR_LINE.fullmatch(line)]
    if len(lines) < 2 or lines[0].lstrip().startswith(("{", "[")):
        return None
    rows = [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in lines if "|" in line]
    if len(rows) < 2:
        try:
            rows = list(csv.reader(lines))
        except csv.Error:
            return None
    if len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return None
    return ResultTable(rows[0], [list(row) for row in rows[1:]])
