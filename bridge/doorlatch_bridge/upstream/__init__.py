"""Upstream servers: launching, transports and restarts."""
