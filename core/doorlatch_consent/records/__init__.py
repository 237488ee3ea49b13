"""Consent records: intake, totals, export and retention."""
