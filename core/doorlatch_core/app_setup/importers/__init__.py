"""Imports servers from another gateway's settings or from a snippet in a server's README."""
