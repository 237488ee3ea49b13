"""Protects AI apps' settings, watches them and restores them."""
