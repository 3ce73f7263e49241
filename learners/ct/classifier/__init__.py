"""Lesion classifiers for CT slices."""
