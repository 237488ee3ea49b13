"""RPC between the daemon, the bridge and commands."""
