"""Writers that copy history entries to external destinations."""
