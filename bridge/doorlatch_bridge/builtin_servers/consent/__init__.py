"""The consent workspace over MCP and HTTP."""
