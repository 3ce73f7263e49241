"""Synthetic angiograms with known stenoses."""

from learners.angiography.phantom.angiogram import draw_phantom

__all__ = ["draw_phantom"]
