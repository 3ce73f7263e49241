"""Outlining a lesion from one click or box."""

from learners.angiography.click.predictor import outline_at

__all__ = ["outline_at"]
