"""The one training loop. Importing this package loads torch."""

from learners.training.loop import train

__all__ = ["train"]
