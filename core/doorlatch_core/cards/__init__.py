"""Builds approval cards: plain-language descriptions of calls, tool changes and settings changes."""
