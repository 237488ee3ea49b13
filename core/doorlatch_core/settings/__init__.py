"""The settings file: its schema, parsing, validation and editing."""
