"""Classifies a tool call as a read or a change."""
