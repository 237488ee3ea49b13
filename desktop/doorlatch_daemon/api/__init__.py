"""The daemon's interface for front ends and commands."""
