"""The merged server, which exposes all upstream servers as one, each through its own relay."""
