"""Finding and identifying image files."""
