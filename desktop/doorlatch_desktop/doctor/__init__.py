"""The checks of `doorlatch doctor`. Every problem that they report includes its remediation."""
