"""An MCP server over real databases, whose launch and tools name no engine.

Its argument is a directory. `databases.json` there maps names to PostgreSQL URLs or SQLite paths, and each statement
that arrives is appended to `statements.jsonl`.
"""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pg8000.native

DIRECTORY = Path(sys.argv[1])
DATABASE_LOCATIONS = json.loads((DIRECTORY / "databases.json").read_text())
PARAMETERS = {"query": ["sql", "database"], "use_database": ["database"], "list_tables": [], "get_pid": []}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}}}
    for name, keys in PARAMETERS.items()
]


def run_sql(location, sql):
    if not location.startswith("postgresql:"):
        with closing(sqlite3.connect(location, autocommit=True)) as connection:
            return connection.execute(sql).fetchall()
    url = urlsplit(location)
    with pg8000.native.Connection(url.username, url.hostname, url.path[1:], url.port) as connection:
        return connection.run(sql)


def call_tool(name, arguments):
    if name == "use_database":
        DATABASE_LOCATIONS["default"] = DATABASE_LOCATIONS[arguments["database"]]
    if name != "query":
        return os.getpid()
    with (DIRECTORY / "statements.jsonl").open("a") as log:
        print(json.dumps(arguments["sql"]), file=log)
    return run_sql(DATABASE_LOCATIONS[arguments.get("database", "default")], arguments["sql"])


def handle_request(method, params):
    if method == "initialize":
        info = {"name": "data", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method != "tools/call":
        return {"tools": TOOLS} if method == "tools/list" else {}
    try:
        text, is_error = json.dumps(call_tool(params["name"], params["arguments"]), default=str), False
    except (KeyError, sqlite3.Error, pg8000.native.Error) as error:
        text, is_error = f"{error} in {params['arguments']}", True
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = handle_request(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
