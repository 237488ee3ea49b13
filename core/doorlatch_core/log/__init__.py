"""The diagnostic log. Only the daemon writes it, since only the daemon can redact every stored secret."""
