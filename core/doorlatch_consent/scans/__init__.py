"""Crawls a site as a new visitor, and derives consent issues from what it observes."""
