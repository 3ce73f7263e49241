"""Rendering and parsing Label Studio's label configs."""
