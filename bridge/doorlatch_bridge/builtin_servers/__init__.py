"""The built-in MCP servers: thin adapters over the consent workspace and the cookie audit."""
