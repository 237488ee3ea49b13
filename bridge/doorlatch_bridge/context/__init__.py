"""State that all connections of a bridge share."""
