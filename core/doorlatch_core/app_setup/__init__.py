"""Discovers the MCP servers in AI apps' config files, routes them through Doorlatch, and restores the files."""
