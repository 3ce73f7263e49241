"""Synthetic coronary CT scans."""
