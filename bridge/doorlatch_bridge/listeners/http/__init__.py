"""The Streamable HTTP listener, on loopback. This package is imported only once HTTP access is enabled."""
