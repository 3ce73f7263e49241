"""Geometric and intensity transforms."""
