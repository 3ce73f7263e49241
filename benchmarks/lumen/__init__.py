"""Training of the lumen network."""
