"""Immutable, content-hashed versions of the annotations and splits."""
