"""The demo, which runs the whole product in a temporary directory."""
