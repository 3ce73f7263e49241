"""Reading, encoding and writing clinical tables."""
