"""Detecting and blanking burned-in text."""
