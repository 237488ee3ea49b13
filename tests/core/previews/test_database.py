"""Against a real PostgreSQL, behind an MCP server."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from doorlatch_core.previews.tables import extract_count, extract_table
from doorlatch_core.settings.model import ServerSettings

pytestmark = pytest.mark.anyio
SCHEMA = """
DROP TABLE IF EXISTS orders, "Set List", customers;
CREATE TABLE customers AS SELECT n AS id, 'Name ' || n AS name, 'Hunter' || n AS password FROM generate_series(1, 10) n;
CREATE TABLE orders AS SELECT n AS id, n % 10 + 1 AS customer, n > 1204 AS paid FROM generate_series(1, 2000) n;
CREATE TABLE "Set List" AS SELECT '{}'::json AS notes, 'where' AS "from";
"""


@pytest.fixture(scope="module")
def server(run_server, postgres):
    url = postgres.create_database()
    settings = ServerSettings(command=sys.executable, args=(str(Path(__file__).with_name("postgres_server.py")), url))
    with run_server(settings) as started, postgres.connect(url.rpartition("/")[2]) as connection:
        yield connection, (settings, *started)


@pytest.fixture
def connection(server):
    server[0].run(SCHEMA)
    return server[0]


@pytest.fixture
def database(server, connection, new_session):
    return new_session(*server[1])


async def test_a_delete(database, connection):
    card, _ = await database.preview("query", sql="DELETE FROM orders WHERE NOT paid")
    assert card.headline == "Claude wants to delete 1,204 rows from orders."
    assert card.warnings == ("This cannot be undone without a backup.",)
    assert card.preview.columns == ("id", "customer", "paid")
    assert card.preview.rows[:2] == (("1", "2", "false"), ("2", "3", "false"))
    assert connection.run("SELECT count(*) FROM orders") == [[2000]]


@pytest.mark.parametrize("dialect", [None, "postgres"])
@pytest.mark.parametrize(
    "sql",
    [
        "update public.orders o set paid = (id is distinct from 3) where o.id between 5 and 9 returning id",
        "UPDATE orders SET paid = id IS DISTINCT FROM 3 WHERE id < 4 -- a note",
        "UPDATE orders SET paid = true FROM customers c WHERE c.id >= orders.customer AND c.id < 4",
        "DELETE FROM orders o USING customers c WHERE c.id = o.customer AND c.name = 'Name 2';",
        "DELETE FROM orders a USING orders b WHERE a.id = b.id + 1990",
        "WITH few AS (SELECT id FROM customers LIMIT 2) DELETE FROM orders WHERE customer IN (SELECT id FROM few)",
        "DELETE FROM orders WHERE id = 1 -- why\n OR id = 2",
        "DELETE FROM orders WHERE id < 0",
        """UPDATE "Set List" SET "from" = 'limit' WHERE "from" = 'where'""",
        f"DELETE FROM orders WHERE id IN ({', '.join(map(str, range(500, 1500)))})",
    ],
    ids=lambda sql: sql[:40],
)
async def test_the_count_is_what_the_statement_then_changes(database, connection, sql, dialect):
    database.settings = replace(database.settings, sql_dialect=dialect)
    card, _ = await database.preview("query", sql=sql)
    connection.run(sql)
    assert f" {connection.row_count:,} row" in card.headline
    assert len(card.preview.rows) == min(5, connection.row_count)
    assert not any("cannot tell" in warning for warning in card.warnings)


@pytest.mark.parametrize(
    ("sql", "action"),
    [
        ("DELETE FROM orders", "delete 2,000 rows from orders"),
        ("BEGIN; UPDATE orders SET paid = true WHERE id > 0; COMMIT", "change 2,000 rows in orders"),
        ("TRUNCATE TABLE orders, customers RESTART IDENTITY", "delete 2,010 rows from orders, customers"),
        ("DROP TABLE IF EXISTS orders CASCADE", "delete the table orders and its 2,000 rows"),
    ],
)
async def test_all_rows(database, sql, action):
    card, _ = await database.preview("query", sql=sql)
    assert card.headline == f"Claude wants to {action}."
    assert card.warnings[0] == "This affects every row in orders."
    assert len(card.warnings) == len(set(card.warnings))


async def test_several_statements(database):
    card, _ = await database.preview("query", sql="DELETE FROM customers WHERE id = 1; DELETE FROM orders WHERE paid")
    assert card.headline == "Claude wants to delete rows from customers, then delete rows from orders."
    assert card.preview.summary.startswith("As things stand, this affects 1 row in customers and 796 rows in orders.")
    assert card.preview.rows == (("1", "Name 1", "[hidden]"),)


async def test_the_fingerprint_follows_the_rows(database, connection):
    async def after(change):
        connection.run(change)
        return (await database.preview("query", sql="DELETE FROM orders WHERE id < 50"))[1]

    first = await after("SELECT 1")
    assert await after("UPDATE orders SET paid = paid WHERE id = 1; DELETE FROM orders WHERE id = 99") == first
    edited = await after("UPDATE orders SET paid = true WHERE id = 1")
    assert len({first, edited, await after("DELETE FROM orders WHERE id = 49")}) == 3


async def test_a_condition_with_side_effects_is_never_run(database):
    card, fingerprint = await database.preview("query", sql="DELETE FROM orders WHERE id = nextval('ids')")
    assert (card.preview.state, fingerprint, database.reads) == ("failed", None, [])


async def test_a_missing_table(database):
    card, _ = await database.preview("query", sql="DELETE FROM absent")
    assert (card.preview.state, "does not exist" in card.preview.summary) == ("failed", True)


@pytest.mark.parametrize(
    "sql",
    [
        "WITH orders AS (SELECT 1 WHERE false) DELETE FROM orders",
        "SET search_path = other; DELETE FROM orders",
        "WITH x AS (DELETE FROM customers RETURNING id) DELETE FROM orders WHERE id IN (SELECT id FROM x)",
        "DELETE FROM orders USING orders JOIN customers ON customers.id = 1",
        "DELETE FROM orders WHERE id = $1",
        "DELETE FROM orders WHERE id = 1 /*! OR true */",
        "INSERT INTO orders VALUES (1)",
        "not SQL",
    ],
)
async def test_no_count_is_offered_where_it_could_be_wrong(database, sql):
    assert not database.can_preview("query", sql=sql)


async def test_a_server_with_one_tool_for_reading_and_one_for_writing(new_session):
    with closing(sqlite3.connect(":memory:")) as sqlite:
        sqlite.row_factory = sqlite3.Row
        sqlite.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (3)")

        def call(_name, arguments):
            return text_result(str([dict(row) for row in sqlite.execute(arguments["sql"])]))

        names = ("read_query_staging", "read_query", "write_query")
        tools = [{"name": name, "inputSchema": {"properties": {"sql": {"type": "string"}}}} for name in names]
        session = new_session(ServerSettings(command="x"), tools, call)
        card, _ = await session.preview("write_query", sql="DELETE FROM t WHERE a > 0 ORDER BY a DESC LIMIT 2")
    assert (card.headline, card.preview.rows) == ("Claude wants to delete 2 rows from t.", (("3",), ("2",)))
    assert {name for name, _arguments in session.reads} == {"read_query"}


def text_result(*texts):
    return {"content": [{"type": "text", "text": text} for text in texts]}


@pytest.mark.parametrize(
    "result",
    [
        text_result('[{"doorlatch_count": "42"}]'),
        text_result('{"success": true, "data": {"rows": [{"doorlatch_count": 42}], "count": 1}}'),
        text_result("Result of 1 query: [(42,)]"),
        text_result('{"doorlatch_count": 42}', "Took 3 ms"),
        text_result("| doorlatch_count |\n|---|\n| 42 |"),
        text_result(" doorlatch_count\n-----\n   42\n(1 row)"),
        text_result("doorlatch_count\n42"),
        {"structuredContent": {"columns": ["n"], "rows": [[42]]}},
    ],
)
def test_counts_in_the_formats_that_servers_use(result):
    assert extract_count(result) == 42


@pytest.mark.parametrize(
    "text", ["Ran SELECT count(*) AS doorlatch_count FROM t WHERE a = 5", "1 row", "", "[[" * 5000]
)
def test_no_other_number_is_taken_for_the_count(text):
    assert extract_count(text_result(text)) is None


@pytest.mark.parametrize(
    "result",
    [
        text_result("[{'a': 'x', 'b': Decimal('1.50')}]"),
        text_result("a,b\nx,1.50"),
        text_result("| a | b |\n|--|--|\n| x | 1.50 |"),
        text_result('{"a": "x", "b": "1.50"}', '{"a": "y", "b": "2"}'),
        text_result('{"fields": [{"name": "a"}, {"name": "b"}], "rows": [["x", "1.50"]]}'),
    ],
)
def test_rows_in_the_formats_that_servers_use(result):
    table = extract_table(result)
    assert (table.columns, table.rows[0]) == (["a", "b"], ["x", "1.50"])
