"""Exporting a workspace's annotations and models."""
