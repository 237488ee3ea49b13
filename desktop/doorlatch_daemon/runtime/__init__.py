"""Events, subprocesses and file watching for the daemon."""
