"""Approvals through Slack."""
