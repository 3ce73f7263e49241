"""What is known about a training strip."""

from typing import NamedTuple

import numpy as np

from learners.shapes import BoolArray, Float32Array

SECTION_COUNT = 64
UNKNOWN = -1.0


class StripTargets(NamedTuple):
    """A value for each section. Lengths are in columns, and `UNKNOWN` marks a missing value.

    Attributes:
        presence: 1 where the section is on the vessel, and 0 where it is not.
        lesion: 1 for the sections whose greatest narrowing lies between the two bounds.
    """

    diameter: Float32Array
    reference: Float32Array
    offset: Float32Array
    presence: Float32Array
    lesion: Float32Array
    min_narrowing: Float32Array
    max_narrowing: Float32Array

    @classmethod
    def from_bounds(cls, is_lesion: BoolArray, bounds: tuple[float, float] | None) -> StripTargets:
        """Return the targets of a real strip. Without `bounds`, it shows no vessel."""
        unknown = np.full(SECTION_COUNT, UNKNOWN, np.float32)
        presence = np.where(is_lesion, np.float32(bounds is not None), unknown)
        lesion = (presence > 0).astype(np.float32)
        low, high = (np.full_like(unknown, bound) for bound in bounds or (0, 1))
        return cls(unknown, unknown, unknown, presence, lesion, low, high)
