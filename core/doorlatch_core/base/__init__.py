"""Errors, files, serialization and text utilities that every layer may use."""
