"""The per-user background service: keys, settings, approvals and the bridge process. It imports no Qt."""
