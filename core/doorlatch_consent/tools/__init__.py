"""The workspace's MCP tools. `registry` lists them, and `runner` enforces their common rules."""
