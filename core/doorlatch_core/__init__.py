"""Domain logic: settings, policy, approvals, cards and history. It imports neither Qt nor an MCP transport."""

__version__ = "0.1.0"
