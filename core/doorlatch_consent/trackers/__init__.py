"""Classifies cookies, storage keys and hosts by looking them up in tables."""
