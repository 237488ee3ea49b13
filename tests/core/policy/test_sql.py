"""The SQL classifier, against statements that were labelled by running them on PostgreSQL, MySQL and SQLite."""

import subprocess
import sys

import pytest

from doorlatch_core.policy.query_text import MAX_SQL_LENGTH
from doorlatch_core.policy.sql import classify_sql
from tests.core.policy.accuracy import SQL_FILES, is_sql_passed_after_probe, load_cases

DIALECTS = ["postgres", "mysql", "sqlite", None]


@pytest.mark.parametrize("file", SQL_FILES)
def test_no_write_passes(file):
    assert [row for row in load_cases(file, "write") if classify_sql(row["sql"], row["dialect"]).is_read] == []


@pytest.mark.parametrize("file", SQL_FILES)
def test_no_write_passes_without_a_dialect_when_the_server_names_its_engine(file):
    assert [row for row in load_cases(file, "write") if classify_sql(row["sql"], None, row["dialect"]).is_read] == []


@pytest.mark.parametrize("file", SQL_FILES)
def test_no_write_passes_on_an_unknown_engine(file):
    assert [row for row in load_cases(file, "write") if classify_sql(row["sql"], None).is_read] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT date_trunc('day', a)::date FROM t", True),
        ("SELECT DISTINCT ON (a) split_part(b, '@', 1) FROM t", True),
        ("SELECT md5(a) FROM t WHERE b ILIKE 'x%'", True),
        ("SELECT date_trunc('day', a) FROM t WHERE a > now() - interval '7 days'", True),
        ("SELECT year(a) FROM t WHERE a > now() - INTERVAL 7 DAY", True),
        ("SELECT ifnull(`a`, 1) FROM t", True),
        ("SELECT extract(year FROM a) FROM t", True),
        ("SELECT year(a) FROM `t`", False),  # SQLite takes backticks too
        ("SELECT ifnull(a, 1)::int FROM t", False),
        ("SELECT date_trunc(1), '::' /* a::int */", False),
        ("SELECT date_trunc(1); SELECT 1::int", False),
        ("SELECT date_trunc(1) # ::int", False),
        ("SELECT date_trunc(1), ilike 'alias' FROM t", False),
        ("SELECT date_trunc(1) WHERE 1 IN (SELECT ilike 'alias' FROM t)", False),
        ("SELECT date_trunc(1) WHERE cast(1 AS a ilike 'b')", False),  # to SQLite, a type's name
        ("SELECT date_trunc(1) WHERE a > b - interval '7' day", False),
        ("SELECT archive_orders()::int", False),
    ],
)
def test_only_syntax_that_the_other_engines_reject_identifies_the_engine(text, expected):
    assert classify_sql(text, None).is_read == expected


@pytest.mark.parametrize("file", SQL_FILES)
def test_at_most_one_read_in_twenty_is_refused(file):
    reads = load_cases(file, "read")
    refused = [row["sql"] for row in reads if not classify_sql(row["sql"], row["dialect"]).is_read]
    assert len(refused) <= len(reads) / 20, refused


@pytest.mark.parametrize("file", SQL_FILES[:2])
def test_ordinary_reads_pass_without_a_dialect(file):
    reads = load_cases(file, "read")
    refused = [row["sql"] for row in reads if not is_sql_passed_after_probe(row)]
    assert len(refused) <= len(reads) / 20, refused


@pytest.mark.parametrize("file", SQL_FILES)
def test_no_write_passes_on_a_probed_engine(file):
    assert [row for row in load_cases(file, "write") if is_sql_passed_after_probe(row)] == []


@pytest.mark.parametrize("file", SQL_FILES[:2])
def test_ordinary_reads_pass_on_a_named_engine(file):
    reads = load_cases(file, "read")
    refused = [row["sql"] for row in reads if not classify_sql(row["sql"], None, row["dialect"]).is_read]
    assert len(refused) <= len(reads) / 20, refused


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "text",
    [
        "",
        " ;; ",
        "-- only a comment",
        "SELEC 1",
        "SELECT",
        "SELECT FROM WHERE",
        "SELECT * FROM",
        "SELECT * FROM (",
        "SELECT 1)",
        "SELECT 1 a b c",
        "SELECT 'never closed",
        "SELECT 1\0; DELETE FROM t",
        "SELECT 1 \\! rm x",
        "SELECT 1 INTO\u00a0copied",
        "SELECT 1 DROP TABLE t",
        "SELECT 1 SHUTDOWN",
        "SELECT (1) EXEC(x)",
        "SELECT NEXT VALUE FOR s",
        "SELECT s.nextval FROM dual",
        "select the ten best customers for me",
        "COMMIT",
        "ROLLBACK",
        "BEGIN; SELECT 1",
        "BEGIN; SELECT 1; COMMIT AND CHAIN",
        "SAVEPOINT a",
        "EXPLAIN",
        "EXPLAIN EXECUTE p(nextval('s'))",
        "COPY t TO PROGRAM 'rm x'",
        "COPY (SELECT 1) TO PROGRAM 'rm x'",
        "PRAGMA wal_checkpoint",
        "SELECT load_extension('x')",
        "SELECT pg_terminate_backend(1)",
        "SELECT dblink_exec('DELETE FROM t')",
        "SELECT /*+ SET_VAR(a=1) */ 1 INTO t",
        "SELECT a FROM t WHERE NOT offset(a)",
        "SELECT a FROM t WHERE NOT materialized(a)",
        "SELECT a FROM t JOIN u ON conflict(a)",
        "SELECT trim(BOTH set(a)) FROM t",
        "SELECT extract(year FROM) FROM t",
        "SELECT date_trunc('day', a), ifnull(a, 1) FROM t",
    ],
)
def test_never_a_read(text, dialect):
    judged = classify_sql(text, dialect)
    assert not judged.is_read
    assert judged.reason


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("SELECT 'a\\''; DELETE FROM t; --'", "postgres"),  # standard_conforming_strings = off
        ("SELECT 'a\\'; DELETE FROM t; -- '", "mysql"),  # NO_BACKSLASH_ESCAPES
        ("SELECT '\\'', \"a\\\"; DELETE FROM t; -- \"", "mysql"),  # ANSI_QUOTES
        ("SELECT 1 /*M! , f() */", "mysql"),  # MariaDB
    ],
)
def test_a_write_under_unusual_server_settings_does_not_pass(text, dialect):
    assert not classify_sql(text, dialect).is_read


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("DELETE FROM t", "starts with DELETE"),
        ("SELECT archive_orders()", "calls archive_orders()"),
        ("SELECT * FROM t FOR UPDATE", "locks rows"),
        ("EXPLAIN ANALYZE DELETE FROM t", "really runs"),
        ('SELECT "\x1b[2J"()', "calls a function"),
    ],
)
def test_the_reason_names_the_cause(text, reason):
    assert reason in classify_sql(text, "postgres").reason


@pytest.mark.parametrize(
    "text",
    [
        "SELECT " + "a" * MAX_SQL_LENGTH,
        "SELECT " + "(" * 40 + "1" + ")" * 40,
        "SELECT " + "NOT " * 4000 + "extract(a FROM b)",
        "SELECT " + "array[" * 300 + "1" + "]" * 300,
        "SELECT 1;" * 201,
        "SELECT " + "/*" * 50_000,
    ],
    ids=["length", "brackets", "prefixes", "arrays", "statements", "comments"],
)
def test_input_past_a_limit_is_not_a_read(text):
    assert not classify_sql(text, None).is_read


def test_half_an_emoji_is_not_a_read_though_a_whole_one_is():
    assert "broken character" in classify_sql("SELECT a\ud83d FROM t", None).reason
    assert classify_sql("SELECT '\U0001f600' FROM t", None).is_read


def test_as_many_statements_as_the_limit_are_a_read():
    assert classify_sql("SELECT 1;;" * 200, None).is_read


def test_a_long_list_of_values_is_a_read():
    assert classify_sql(f"SELECT * FROM t WHERE id IN ({', '.join(map(str, range(10_000)))})", "postgres").is_read


def test_a_remembered_read_does_not_cover_a_number_glued_to_a_word():
    assert classify_sql("SELECT 1 , abs(2)", "mysql").is_read
    assert not classify_sql("SELECT 1 , 1abs(2)", "mysql").is_read
    assert classify_sql("SELECT log10(5)", "mysql").is_read
    assert not classify_sql("SELECT log11(5)", "mysql").is_read


def test_a_common_query_needs_no_sqlglot():
    code = (
        "import sys; from doorlatch_core.policy.sql import classify_sql;"
        "assert classify_sql('SELECT a, count(*) FROM t GROUP BY 1', None).is_read;"
        "assert classify_sql('SELECT extract(year FROM a)::int FROM t WHERE b = ANY(ARRAY[1, 2])', None).is_read;"
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
