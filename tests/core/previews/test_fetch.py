from doorlatch_core.previews import fetch
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import Tool

SERVER = ServerSettings(command="database-server", policy="sql-approve-writes")
TOOL = Tool({"name": "query", "inputSchema": {"properties": {"sql": {"type": "string"}}}})


def test_short_sql_is_slow_only_until_the_parser_is_loaded():
    arguments = {"sql": "DELETE FROM orders"}
    fetch._import_database_planner.cache_clear()
    assert fetch.is_slow_to_describe(SERVER, TOOL, arguments)
    assert fetch.can_preview(SERVER, TOOL, arguments, {"query": TOOL})
    assert not fetch.is_slow_to_describe(SERVER, TOOL, arguments)
    assert fetch.is_slow_to_describe(SERVER, TOOL, {"sql": "DELETE FROM orders" + " " * fetch.MAX_INLINE_SQL_LENGTH})
