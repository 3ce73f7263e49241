"""Replaying the annotation loop with a simulated reader, to measure selection strategies."""
