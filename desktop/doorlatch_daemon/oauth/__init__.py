"""The OAuth client for sign-in and for set-up. Import its modules lazily, because they load the MCP SDK."""
