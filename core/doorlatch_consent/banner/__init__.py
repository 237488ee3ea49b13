"""The banner: its settings, its lint, its versions and the files that a site serves."""
