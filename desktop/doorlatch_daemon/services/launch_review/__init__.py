"""Approval of new launch identities for servers that receive a stored secret."""
