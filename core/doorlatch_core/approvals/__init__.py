"""Approval requests, grants, and the inbox of requests that timed out."""
