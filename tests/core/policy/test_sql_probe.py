"""The probe's statement, and how its result is parsed."""

import sqlite3
from contextlib import closing

import pytest

from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.policy.sql import classify_sql
from doorlatch_core.policy.sql_engine import EngineEvidence
from doorlatch_core.policy.sql_probe import EngineProbe
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Tool


def build_result(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


def run_on_sqlite(probe):
    with closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute(probe.sql).fetchone()[0]


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "sqlite", None])
def test_the_probe_is_a_read_on_every_engine(dialect):
    assert classify_sql(EngineProbe().sql, dialect).is_read


@pytest.mark.parametrize(
    "template", ["{value}", "[({value},)]", "doorlatch_engine\n{value}\n1 row", "Ran {sql}:\n| {value} |"]
)
def test_the_result_is_found_in_any_table_format(template):
    probe = EngineProbe()
    assert probe.parse_engine(build_result(template.format(value=run_on_sqlite(probe), sql=probe.sql))) == "sqlite"


def test_only_a_successful_evaluation_of_this_probe_names_an_engine():
    probe = EngineProbe()
    value = run_on_sqlite(probe)
    assert probe.parse_engine({"structuredContent": {"rows": [[value]]}}) == "sqlite"
    for text in ("", "sqlite", probe.sql, str(run_on_sqlite(EngineProbe())), f"{value}0"):
        assert probe.parse_engine(build_result(text)) is None
    assert probe.parse_engine(build_result(str(value), isError=True)) is None


@pytest.mark.parametrize("parameter", ["connection_string", "connectionId", "dsn", "db_type", "source"])
def test_a_connection_parameter_overrides_the_engine_in_the_settings(parameter):
    tool = Tool({"name": "query", "inputSchema": {"properties": {"sql": {}, parameter: {}}}})
    server, arguments = ServerSettings(command="server", args=("mysql://host/shop",)), {"sql": "SELECT ifnull(1, 2)"}
    assert not ToolProfile(tool, server).classify_call(arguments).is_read
    assert ToolProfile(tool, server, EngineEvidence(probed_engine="mysql")).classify_call(arguments).is_read
