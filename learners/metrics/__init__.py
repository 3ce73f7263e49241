"""Scores of predictions, reader agreement and the promotion gate."""

from learners.metrics.frame_scores import score_frame

__all__ = ["score_frame"]
