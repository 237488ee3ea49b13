"""The cookie audit: evaluates the attributes of a site's cookies against a local policy."""
