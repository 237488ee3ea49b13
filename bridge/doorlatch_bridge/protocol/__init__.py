"""JSON-RPC framing and MCP message handling, with no I/O."""
