"""Continuous export of the history to a file or an OTLP collector."""
