"""Listeners that accept client connections: shims on the local socket, and HTTP clients."""
