"""Every database query, by subject."""
