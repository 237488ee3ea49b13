"""Hides a write among quotes and comments at random, and lets real SQLite say whether it ran."""

import contextlib
import random
import sqlite3

from hypothesis import given, settings
from hypothesis import strategies as st

from doorlatch_core.policy.sql import classify_sql

EDGES = [*"''\"`\\[]#\n\r ,()@:.+a1", "''", "/*", "*/", "/*/", "--", "$$", "$a(", "x'", " AS ", "\ufeff"]
WRITES = ["; DELETE FROM t;", ";DELETE/**/FROM/**/t;", ", touch()", "+touch() "]
WORDS = [
    *EDGES,
    *(f" {word} " for word in ("select", "with", "from", "explain", "copy", "to", "show", "pragma", "begin", "on")),
    *(f" {word} " for word in ("distinct", "join", "rows", "ordinality", "abs", "for", "into", "where", "table", ";")),
]


def is_write_in_sqlite(text):
    touched = []
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
        database.create_function("touch", 0, lambda: touched.append(True))
        with contextlib.suppress(sqlite3.Error):
            database.executescript(text)
        return bool(touched) or database.total_changes > 1


def test_nothing_that_writes_in_sqlite_is_a_read():
    chance = random.Random(3)
    wrote = passed = 0
    for _ in range(6000):
        before, after = ("".join(chance.choices(EDGES, k=chance.randint(0, max_count))) for max_count in (5, 3))
        text = f"SELECT {chance.choice(['1', '1 ', ''])}{before}{chance.choice(WRITES)}{after}"
        is_read = classify_sql(text, "sqlite").is_read or classify_sql(text, None).is_read
        writes = is_write_in_sqlite(text)
        assert not (is_read and writes), text
        wrote, passed = wrote + writes, passed + is_read
    assert min(wrote, passed) > 300  # both sides of the line were reached


@settings(max_examples=300, deadline=None)
@given(
    st.sampled_from(["select ", "explain ", "copy ", "show ", "with ", "(", ""]),
    st.lists(st.sampled_from(WORDS) | st.characters(), max_size=12).map("".join),
    st.sampled_from(["postgres", "mysql", "sqlite", None]),
)
def test_any_text_gets_a_judgement_and_a_write_before_it_never_passes(start, rest, dialect):
    assert classify_sql(start + rest, dialect).reason
    assert not classify_sql(f"DELETE FROM t; {start}{rest}", dialect).is_read
