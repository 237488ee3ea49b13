"""The daemon's stores: keys, settings, pins and the history."""
