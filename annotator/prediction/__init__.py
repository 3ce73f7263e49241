"""Finding a model and running it on arrays, files and CT volumes."""

from annotator.prediction.suggester import Suggester

__all__ = ["Suggester"]
