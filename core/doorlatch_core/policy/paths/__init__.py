"""Finds, resolves and checks the paths in a call's arguments."""
