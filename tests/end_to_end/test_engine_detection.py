"""A server that names no engine is probed, against a real PostgreSQL and SQLite."""

import json
import sys

import psutil
import pytest

from tests.support.gateway import ROOT, build_server_settings, get_result_text, has_exited, is_error
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.waiting import wait_until

POSTGRES_READ = "SELECT split_part('a@b', '@', 1)"
# A read on SQLite. On the PostgreSQL database it calls a user-defined function that inserts a row.
SQLITE_READ = "SELECT ifnull(1, 2)"
SCHEMA = """
CREATE TABLE writes (id int);
CREATE FUNCTION ifnull(int, int) RETURNS int LANGUAGE sql AS 'INSERT INTO writes VALUES (1) RETURNING id'
"""


class DatabaseServer:
    def __init__(self, gateway, url):
        self._gateway, self._directory = gateway, gateway.directory / "data"
        self._directory.mkdir()
        self._addresses = {"main": url, "local": str(self._directory / "local.db")}
        self.set_default("main")

    def set_default(self, name):
        addresses = self._addresses | {"default": self._addresses[name]}
        (self._directory / "databases.json").write_text(json.dumps(addresses))

    def build_settings(self, extra=""):
        command = [sys.executable, "-P", str(ROOT / "tests/support/database_server.py"), str(self._directory)]
        return build_server_settings("data", command, extra)

    def start(self, extra=""):
        return self._gateway.start(self.build_settings(extra)).connect("data").initialize()

    def list_statements(self):
        log = self._directory / "statements.jsonl"
        statements = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        return ["probe" if "doorlatch_engine" in sql else sql for sql in statements]


@pytest.fixture
def server(gateway, postgres, postgres_url):  # noqa: F811
    with postgres.connect(postgres_url.rpartition("/")[2]) as connection:
        connection.run(SCHEMA)
        yield DatabaseServer(gateway, postgres_url)
        assert connection.run("SELECT count(*) FROM writes") == [[0]]


def run_query(client, sql, **arguments):
    return get_result_text(client.call("query", {"sql": sql, **arguments}))


def assert_asks(gateway, client, sql, **arguments):
    call_id = client.begin_call("query", {"sql": sql, **arguments})
    gateway.answer_card("n")
    assert is_error(client.wait_for_response(call_id))


def test_one_recorded_probe_precedes_the_first_dependent_read_and_calls_keep_their_order(gateway, server):
    client = server.start()
    assert run_query(client, "SELECT 0") == "[[0]]"
    statements = ["SELECT 1", POSTGRES_READ, "SELECT 2", POSTGRES_READ, "SELECT 3"]
    call_ids = [client.begin_call("query", {"sql": sql}) for sql in statements]
    assert not any(is_error(client.wait_for_response(call_id)) for call_id in call_ids)
    client.call("list_tables")
    client.list_tool_names()
    assert run_query(client, POSTGRES_READ) == '[["a"]]'
    assert_asks(gateway, client, SQLITE_READ)
    assert server.list_statements() == ["SELECT 0", "SELECT 1", "probe", *statements[1:], POSTGRES_READ]
    (probe,) = [call for call in gateway.read_history() if call.via == "preview"]
    assert (probe.tool, probe.outcome) == ("query", "ran")


def test_the_engine_is_cached_for_each_value_of_the_other_arguments(gateway, server):
    client = server.start()
    assert run_query(client, SQLITE_READ, database="local") == "[[1]]"
    assert_asks(gateway, client, SQLITE_READ, database="main")
    assert_asks(gateway, client, SQLITE_READ, database="missing")
    assert_asks(gateway, client, SQLITE_READ, database="local", params=[1])
    assert run_query(client, SQLITE_READ, database="local") == "[[1]]"
    assert server.list_statements() == ["probe", SQLITE_READ, "probe", "probe", SQLITE_READ]


@pytest.mark.parametrize("event", ["restart", "switch", "pipelined switch"])
def test_the_engine_is_forgotten_when_it_may_have_changed(gateway, server, event):
    server.set_default("local")
    client = server.start('tools.use_database = "allow"')
    assert run_query(client, SQLITE_READ) == "[[1]]"
    if event == "restart":
        server.set_default("main")
        psutil.Process(pid := int(get_result_text(client.call("get_pid")))).kill()
        wait_until(lambda: has_exited(pid) and not is_error(client.call("get_pid")))
    elif event == "switch":
        client.call("use_database", {"database": "main"})
    else:
        client.begin_call("use_database", {"database": "main"})
    assert_asks(gateway, client, SQLITE_READ)


def test_a_read_only_policy_probes_and_counts_the_call_once(gateway, server):
    gateway.start(server.build_settings('policy = "read-only"\ncalls_per_minute = 2'))
    client = gateway.connect("data").initialize()
    assert run_query(client, "SELECT 1") == "[[1]]"
    assert "only reading is allowed" in run_query(client, SQLITE_READ)
    assert run_query(client, POSTGRES_READ) == '[["a"]]'


@pytest.mark.parametrize(
    ("extra", "sql"),
    [
        ('policy = "approve"', POSTGRES_READ),
        (f"tools.query.arguments.sql = {{ one_of = [{json.dumps(POSTGRES_READ)}] }}", POSTGRES_READ),
        ("", f"{POSTGRES_READ}, archive_orders()"),
    ],
)
def test_no_probe_is_sent_if_the_policy_stops_it_or_it_cannot_change_the_verdict(gateway, server, extra, sql):
    assert_asks(gateway, server.start(extra), sql)
    assert server.list_statements() == []


def test_an_address_stored_as_a_secret_names_the_engine(keyring, gateway, server):
    address = "postgresql://ann:9f8e7d6c5b4a@127.0.0.1/shop"
    assert gateway.run("secret", "set", "data", input=address).returncode == 0
    gateway.write_default_settings(server.build_settings('env = { DATABASE_URL = "${secret:data}" }'))
    gateway.start().answer_card("y")
    wait_until(lambda: gateway.get_daemon_status().settings.servers)
    client = gateway.connect("data").initialize()
    assert run_query(client, POSTGRES_READ) == '[["a"]]'
    assert_asks(gateway, client, SQLITE_READ)
    assert server.list_statements() == [POSTGRES_READ]
    checked = gateway.run("check", "data", "query", json.dumps({"sql": POSTGRES_READ})).stdout
    assert "only reads" in checked
    assert "9f8e7d6c5b4a" not in f"{checked}{gateway.output}{gateway.read_history()}"
