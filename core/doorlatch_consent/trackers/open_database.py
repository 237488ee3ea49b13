"""Reads the Open Cookie Database, which cannot be matched by name alone."""

import asyncio
import csv
import io
import re
from pathlib import Path

import httpx
import msgspec
from sqlalchemy.orm import Session

from doorlatch_consent.constants import Category
from doorlatch_consent.store.models import WorkspaceProperty, generate_id
from doorlatch_consent.trackers.rows import TrackerRow, TrackerTable
from doorlatch_core.base.display_text import sanitize_line
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.net.http_client import create_client

HOME_PAGE = "https://github.com/jkwakman/Open-Cookie-Database"
DOWNLOAD_URL = "https://raw.githubusercontent.com/jkwakman/Open-Cookie-Database/master/open-cookie-database.csv"
DOWNLOAD_TIMEOUT_SECONDS = 30
MAX_BYTES = 20_000_000

_TABLE_PROPERTY = "open-cookie-database"
_EDITION_PROPERTY = "open-cookie-database-edition"
_NAME_COLUMN = "cookie / data key name"
_COLUMNS = ("id", "platform", "category", _NAME_COLUMN, "domain", "description", "retention period", "wildcard match")
_CATEGORIES: dict[str, Category] = {
    "functional": "necessary",  # the database's word for strictly necessary
    "necessary": "necessary",
    "security": "necessary",
    "personalization": "preferences",
    "analytics": "analytics",
    "marketing": "marketing",
}
_WILDCARDS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_DOMAIN = re.compile(r"[a-z0-9-]+(?:\.[a-z0-9-]+)+")
# A name made only of these could be any site's own.
_GENERIC_WORDS = (
    "access|account|active|anonymous|api|app|auth|basket|browser|cache|campaign|cart|check|client|code|consent|cookies?"
    "|count|country|csrf|currency|current|customer|data|date|device|enabled|first|guest|hash|history|id|in|info|is|key"
    "|landing|lang|language|last|locale|location|logged|login|mode|name|new|opt|out|page|partner|pool|pref|prefs"
    "|preferences|ref|referrer|refresh|region|remember|server|sess|session|settings|sharing|sid|site|source|state|status"
    "|store|test|theme|time|timestamp|token|track|tracking|type|uid|url|user|uuid|version|visit|visitor|web|welcome|zone"
)
_GENERIC_NAME = re.compile(f"(?:{_GENERIC_WORDS})+")

_cached_table: tuple[str, TrackerTable] | None = None


def is_generic(name: str) -> bool:
    letters = re.sub("[^a-z0-9]", "", name.lower())
    min_length = 3 - name.endswith("_") if name.startswith("_") else 5  # _fbp and _ga_ are vendors' marks; _s is not
    is_one_word = re.fullmatch("[A-Za-z][a-z]{0,8}[-_.]?", name) is not None
    # Words overlap (cookie-sid, cookies-id), so the ways to split a long name would be too many to try.
    is_plain = len(letters) <= 50 and _GENERIC_NAME.fullmatch(letters) is not None
    return len(letters) < min_length or is_one_word or is_plain


def parse_table(content: bytes) -> tuple[TrackerTable, int]:
    """The usable rows, and how many were left out because only their generic name could have matched them."""
    if len(content) > MAX_BYTES:
        raise DoorlatchError("That file is over 20 MB, far larger than the Open Cookie Database. Check that it is one.")
    try:
        lines = _read_csv_lines(content.decode("utf-8-sig"))
    except (UnicodeDecodeError, csv.Error) as error:
        raise DoorlatchError(f"That file cannot be read ({error}). Save it as CSV in UTF-8.") from error
    rows = [row for number, line in lines if (row := _parse_row(number, line))]
    if not rows:
        raise DoorlatchError(f"That file lists no usable cookies. Get a fresh copy from {HOME_PAGE}.")
    return TrackerTable("Open Cookie Database", "Apache-2.0", HOME_PAGE, rows), len(lines) - len(rows)


def _read_csv_lines(text: str) -> list[tuple[int, dict[str, str]]]:
    # Spreadsheets save with semicolons or tabs too, and people put a title above the header.
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            header = [" ".join(cell.lower().split()) for cell in cells]
            if set(_COLUMNS) <= set(header):
                lines = ((reader.line_num, dict(zip(header, map(str.strip, row), strict=False))) for row in reader)
                return [
                    (number, line)
                    for number, line in lines
                    if line.get(_NAME_COLUMN, _NAME_COLUMN).lower() not in ("", _NAME_COLUMN)
                ]
            if reader.line_num > 20:
                break
    raise DoorlatchError(
        f"That file lacks the Open Cookie Database's columns ({', '.join(_COLUMNS)}). See {HOME_PAGE}."
    )


def _parse_row(number: int, line: dict[str, str]) -> TrackerRow | None:
    category = _CATEGORIES.get(line.get("category", "").lower())
    is_prefix = _WILDCARDS.get(line.get("wildcard match", "missing").lower())
    if category is None or is_prefix is None:
        column = "Category" if category is None else "Wildcard match"
        value = sanitize_line(line.get(column.lower(), ""), 40)
        raise DoorlatchError(f"Line {number} has an unknown {column}, “{value}”. Correct it, or get a fresh copy.")
    name = sanitize_line(line[_NAME_COLUMN].rstrip("*"), 200)
    # The Domain column names the vendor even for cookies set on the site's own domain, so it only guards generic names.
    domains = tuple(_DOMAIN.findall(line["domain"][:1000].lower())) if is_generic(name) else ()
    if not name or (is_generic(name) and not domains):
        return None
    return TrackerRow(
        id=sanitize_line(line["id"], 100),
        kind="cookie",
        pattern=f"{name}*" if is_prefix or line[_NAME_COLUMN].endswith("*") else name,
        category=category,
        domains=domains,
        provider=sanitize_line(line["platform"], 100) or None,
        purpose=sanitize_line(" ".join(line["description"].split()), 600) or None,
        duration=sanitize_line(line["retention period"], 100) or None,
        original_category=line["category"].capitalize(),
    )


def read_source(source: str) -> bytes:
    """The operator chose the file or address, so it may be anywhere."""
    try:
        if not source.startswith(("http://", "https://")):
            with Path(source).expanduser().open("rb") as file:
                return file.read(MAX_BYTES + 1)
        return asyncio.run(_download_file(source))
    except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
        reason = str(error).partition("\n")[0]
        raise DoorlatchError(
            f"{source} could not be read ({reason}). Save the CSV from {HOME_PAGE}, and give its path."
        ) from error


async def _download_file(url: str) -> bytes:
    """Stop reading once the body exceeds MAX_BYTES."""
    content = bytearray()
    async with (
        create_client(url) as client,
        client.stream("GET", url, follow_redirects=True, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response,
    ):
        async for chunk in response.raise_for_status().aiter_bytes():
            content += chunk
            if len(content) > MAX_BYTES:
                break
    return bytes(content)


def save_table(session: Session, table: TrackerTable) -> None:
    session.merge(WorkspaceProperty(name=_TABLE_PROPERTY, value=msgspec.json.encode(table).decode()))
    session.merge(WorkspaceProperty(name=_EDITION_PROPERTY, value=generate_id("edition")))


def load_table(session: Session) -> TrackerTable | None:
    """Return the imported table, if any. Decoding it dominates most calls, so the latest edition is cached."""
    global _cached_table
    if (edition := session.get(WorkspaceProperty, _EDITION_PROPERTY)) is None:
        return None
    cached = _cached_table
    if cached is None or cached[0] != edition.value:
        cached = _cached_table = (
            edition.value,
            msgspec.json.decode(session.get_one(WorkspaceProperty, _TABLE_PROPERTY).value, type=TrackerTable),
        )
    return cached[1]
