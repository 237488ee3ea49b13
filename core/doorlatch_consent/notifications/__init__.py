"""Events and alerts, and their delivery to webhooks, Slack and e-mail."""
