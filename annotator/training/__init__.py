"""Training rounds: their data, scheduling and promotion."""
