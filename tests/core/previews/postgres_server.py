"""A small MCP server over the PostgreSQL database whose URL is its argument."""

import json
import sys
from urllib.parse import urlsplit

import pg8000.native
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

url = urlsplit(sys.argv[1])
database = pg8000.native.Connection(url.username, url.hostname, url.path[1:], url.port)
server = MCPServer("database", log_level="ERROR")


@server.tool()
def query(sql: str) -> CallToolResult:
    """Run SQL."""
    try:
        rows = database.run(sql) or []
    except pg8000.native.DatabaseError as error:
        return CallToolResult(content=[TextContent(type="text", text=error.args[0]["M"])], is_error=True)
    names = [column["name"] for column in database.columns or []]
    text = json.dumps([dict(zip(names, row, strict=True)) for row in rows], default=str)
    return CallToolResult(content=[TextContent(type="text", text=text)])


server.run()
