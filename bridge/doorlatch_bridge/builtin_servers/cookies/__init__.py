"""The cookie audit as an MCP server."""
