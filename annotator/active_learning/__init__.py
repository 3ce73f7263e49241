"""Selecting the frames to annotate next."""
