"""Transports for servers that are reached over HTTP. This package is imported only when one is used."""
