"""Launches the installed browser behind a filtering proxy, for scans and screenshots."""
