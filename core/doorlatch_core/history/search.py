"""Searches calls and notes, newest first, one page at a time."""

import heapq
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile

from msgspec import Struct

from doorlatch_core.history.database import SQLITE_ERRORS
from doorlatch_core.history.index import (
    MAX_INDEXED_PREFIX_LENGTH,
    IndexAccessError,
    IndexPart,
    build_tag,
    list_parts,
    open_index,
    remove_index,
)
from doorlatch_core.history.reader import CallRecord, HistoryNote, HistoryReader, open_history
from doorlatch_core.history.terms import (
    EntryCategory,
    extract_call_terms,
    extract_terms,
    get_categories,
    has_all_prefixes,
)

MAX_ID = 1 << 62
SCAN_PAGE_SIZE = 100
MIN_SCANNED_CALLS = 1000  # unindexed calls scanned regardless of SCAN_SECONDS
SCAN_SECONDS = 0.12
MAX_NOTES = 5000
MAX_QUERY_TERMS = 20
MAX_PREFIX_EXPANSIONS = 8


class HistoryQuery(Struct, frozen=True):
    """The text and filters of a history search."""

    text: str = ""
    kind: EntryCategory | None = None  # None matches every call and note, except preview reads
    server: str | None = None
    since: float = 0


class SearchResults(Struct, frozen=True):
    """One page of search results, newest first."""

    entries: list[CallRecord | HistoryNote]
    is_complete: bool  # False if older calls were left out because the index does not cover them yet


def search_history(query: HistoryQuery, limit: int, before: int = MAX_ID) -> SearchResults:
    with open_history() as history:
        try:
            with open_index() as index:
                return _Search(history, index, query, before).get_results(limit)
        except IndexAccessError:  # the next update reports it
            return _Search(history, None, query, before).get_results(limit)
        except SQLITE_ERRORS:
            results = _Search(history, None, query, before).get_results(limit)  # raises if the history is corrupt
            with suppress(IndexAccessError):
                remove_index()  # an update may not read the damaged page, and so would keep it
            return results


class _Search:
    def __init__(
        self, history: HistoryReader, index: sqlite3.Connection | None, query: HistoryQuery, before: int
    ) -> None:
        self._history, self._index, self._query, self._before = history, index, query, before
        self._terms = set(sorted(extract_terms(query.text), key=len)[-MAX_QUERY_TERMS:])
        self._kind = query.kind or "call"
        self._deadline = time.monotonic() + SCAN_SECONDS
        self._scanned_count = 0
        self._is_complete = True

    def get_results(self, limit: int) -> SearchResults:
        newest: Iterator[CallRecord | HistoryNote] = heapq.merge(
            self._iter_calls(), self._iter_notes(), key=lambda entry: -entry.id
        )
        entries = list(islice(takewhile(lambda entry: entry.time >= self._query.since, newest), limit))
        return SearchResults(entries, self._is_complete)

    def _iter_notes(self) -> Iterator[HistoryNote]:
        if self._query.kind in (None, "note") and self._query.server is None:
            for note in self._history.list_notes(MAX_NOTES):
                if note.id < self._before and (
                    not self._terms or has_all_prefixes(extract_terms(note.text), self._terms)
                ):
                    yield note

    def _iter_calls(self) -> Iterator[CallRecord]:
        for part in list_parts(self._history.connection, self._index) if self._kind != "note" else ():
            if part.first < self._before:
                yield from self._scan_unindexed(part)
                yield from self._query_index(part)

    def _scan_unindexed(self, part: IndexPart) -> Iterator[CallRecord]:
        before = min(self._before, part.last + 1)
        while before > part.through + 1:
            if self._scanned_count >= MIN_SCANNED_CALLS and time.monotonic() > self._deadline:
                self._is_complete = False
                return
            page = self._history.list_newest_calls(SCAN_PAGE_SIZE, before)
            self._scanned_count += len(page)
            for call in takewhile(lambda call: call.id > part.through, page):
                if self._is_match(call) and (
                    not self._terms or has_all_prefixes(extract_call_terms(call), self._terms)
                ):
                    yield call
            before = page[-1].id if page else 0

    def _query_index(self, part: IndexPart) -> Iterator[CallRecord]:
        if not (self._index and part.is_indexed):
            return
        tags = [
            build_tag("kind", self._kind),
            *([build_tag("server", self._query.server)] if self._query.server else []),
        ]
        match = " AND ".join(
            [*(f'"{tag}"' for tag in tags), *(_build_prefix_query(self._index, part, term) for term in self._terms)]
        )
        query = f"SELECT rowid FROM {part.table} WHERE {part.table} MATCH ? AND rowid < ? ORDER BY rowid DESC"
        for (call_id,) in self._index.execute(query, (match, self._before)):
            if (call := self._history.get_call(call_id)) and self._is_match(call):
                yield call

    def _is_match(self, call: CallRecord) -> bool:
        return self._query.server in (None, call.server) and self._kind in get_categories(call)


def _build_prefix_query(index: sqlite3.Connection, part: IndexPart, prefix: str) -> str:
    """Build the FTS query for terms that start with `prefix`.

    SQLite reads every row for a prefix query, but can skip rows for whole terms.
    """
    if len(prefix) > MAX_INDEXED_PREFIX_LENGTH:
        vocabulary = f"fts5vocab(main, {part.table}, instance)"
        index.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.in_{part.table} USING {vocabulary}")
        query = f"SELECT term FROM in_{part.table} WHERE term >= ? LIMIT 1"
        expansions: list[str] = []
        while len(expansions) <= MAX_PREFIX_EXPANSIONS:
            (word,) = index.execute(query, (f"{expansions[-1]}\x01" if expansions else prefix,)).fetchone() or ("",)
            if not word.startswith(prefix):
                return "({})".format(" OR ".join(f'"{term}"' for term in expansions or [prefix]))
            expansions.append(word)
    return f'"{prefix}"*'
