"""Daemon services, which are independent of each other."""
