"""Synchronizing the database with Label Studio projects."""
