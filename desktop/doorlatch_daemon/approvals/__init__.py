"""Prompts for the user: tool calls, changed tools and other confirmations."""
