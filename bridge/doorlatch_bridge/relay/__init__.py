"""Relays one client connection to one server, and applies the policy to its requests."""
