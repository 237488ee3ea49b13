"""Exports the history as CSV or JSON Lines."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import structs

from doorlatch_core.base import codec
from doorlatch_core.base.display_text import escape_invisible
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.files import open_atomically
from doorlatch_core.base.i18n import _
from doorlatch_core.history.database import HistoryError
from doorlatch_core.history.reader import CallRecord, open_history
from doorlatch_core.history.salvage import read_all_calls

HistoryExportFormat = Literal["csv", "jsonl"]
COLUMNS = "id time app server tool sentence outcome decided_by reason duration_ms flagged via of late arguments".split()
# A spreadsheet takes these as the start of a formula. Where its separator is ; or a tab, a cell can start after one.
FORMULA = re.compile(r"(^|[;\t\n])(?=(?:[^\S\t\n]|\")*+[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\n])")
MAX_CELL_LENGTH = 32_000  # Excel spills a longer one into new rows
PROGRESS_INTERVAL = 2000


def format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def format_json_line(call: CallRecord) -> str:
    """Return `call` as one line of JSON. It is ASCII only, so it contains no terminal control sequence."""
    return codec.dump_json(structs.asdict(call) | {"time": format_timestamp(call.time)}) + "\n"


def format_csv_row(call: CallRecord) -> list[str]:
    from doorlatch_core.history.terms import format_call_summary

    values = structs.asdict(call) | {
        "time": format_timestamp(call.time),
        "sentence": format_call_summary(call),
        "outcome": call.outcome_label,
        "arguments": codec.dump_json(call.arguments, ensure_ascii=False),
    }
    return [_format_cell("" if values[name] is None else str(values[name])) for name in COLUMNS]


def export_history(
    path: Path, export_format: HistoryExportFormat, on_progress: Callable[[float], object] = lambda fraction: None
) -> int:
    """Write every readable call, oldest first, and return how many. The file is owner-only and written atomically."""
    count = 0
    encoding = (
        "utf-8-sig" if export_format == "csv" else "ascii"
    )  # without the byte order mark, Excel does not read UTF-8
    try:
        path.parent.resolve(strict=True)  # `open_atomically` would create a missing directory
        with open_atomically(path) as binary_file, io.TextIOWrapper(binary_file, encoding, newline="") as file:
            table = csv.writer(file, quoting=csv.QUOTE_ALL)
            if export_format == "csv":
                table.writerow(COLUMNS)
            for call in _iter_calls(on_progress):
                if export_format == "csv":
                    table.writerow(format_csv_row(call))
                else:
                    file.write(format_json_line(call))
                count += 1
    except OSError as error:
        text = _("Doorlatch cannot save {file} ({why}). Choose another place.")
        raise DoorlatchError(text.format(file=path, why=error.strerror)) from error
    return count


def _iter_calls(on_progress: Callable[[float], object]) -> Iterator[CallRecord]:
    first_id = last_id = 0
    with suppress(HistoryError), open_history() as history:  # `read_all_calls` handles it
        query = "SELECT (SELECT ifnull(min(seq), 0) FROM entries), (SELECT ifnull(max(seq), 0) FROM entries)"
        first_id, last_id = history.connection.execute(query).fetchone()
    for count, call in enumerate(read_all_calls(lambda _path: None)):
        if count % PROGRESS_INTERVAL == 0:
            on_progress(min(max(call.id - first_id, 0) / (last_id - first_id + 1), 1))
        yield call


def _format_cell(text: str) -> str:
    text = FORMULA.sub(r"\1'", escape_invisible(text))
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[:MAX_CELL_LENGTH]}… [cut: {len(text)} characters]"
