"""Subprocesses and Ray clusters."""
