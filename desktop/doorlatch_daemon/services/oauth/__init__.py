"""OAuth sign-in to remote servers."""
