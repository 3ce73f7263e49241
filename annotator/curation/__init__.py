"""Corrections to stored frames: removal, resplitting, pseudonymization and redaction."""
