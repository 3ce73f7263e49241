"""Running trained networks, and their model files."""
