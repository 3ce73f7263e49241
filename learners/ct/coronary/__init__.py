"""Coarse-to-fine segmentation of coronary arteries in CT."""
