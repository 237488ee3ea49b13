"""The bridge process and the shim: listeners, the relay and connections to upstream MCP servers."""
