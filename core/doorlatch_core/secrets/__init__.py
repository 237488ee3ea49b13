"""Keys, the encrypted vault, and the detection, masking and redaction of secrets."""
