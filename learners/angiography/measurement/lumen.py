"""Estimating the lumen of each cross-section along a centreline, with the lumen network."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from learners.angiography.measurement.centreline import ComplexPoints, compute_normals
from learners.angiography.measurement.strip import (
    NORMAL_SMOOTHING_SECTIONS,
    compute_spacing,
    preprocess_strip,
    sample_strip,
)
from learners.inference.onnx_model import INPUT_NAME, open_session
from learners.shapes import BoolArray, Float32Array

if TYPE_CHECKING:
    import onnxruntime

LUMEN_MODEL_PATH = Path(__file__).parents[1] / "weights" / "lumen" / "model.onnx"


@dataclass(frozen=True)
class LumenSections:
    """A value for each cross-section, in the pixels of the patch.

    Attributes:
        centres: The centres of the lumen, which may lie beside the given centreline.
        is_on_vessel: False past an occlusion, and where the centreline has left the vessel.
        expected_errors: The expected error of `narrowings`.
    """

    centres: ComplexPoints
    diameters_px: Float32Array
    reference_px: Float32Array
    is_on_vessel: BoolArray
    expected_errors: Float32Array

    @property
    def narrowings(self) -> Float32Array:
        """The fraction of the reference diameter that each section has lost."""
        return 1 - self.diameters_px / self.reference_px


def estimate_sections(patch: Float32Array, points: ComplexPoints, width_px: float) -> LumenSections:
    """Return the sections at `points` of a vessel whose healthy width is about `width_px`."""
    spacing_px = compute_spacing(width_px)
    strip = preprocess_strip(sample_strip(patch, points, spacing_px))
    # The mean with the strip rotated by 180 degrees does not depend on the curve's direction.
    batch = np.stack([strip, strip[::-1, ::-1]])
    forward, backward = np.asarray(_get_session(LUMEN_MODEL_PATH).run(None, {INPUT_NAME: batch})[0])
    signs = np.array([[1], [1], [-1], [1], [1]], np.float32)
    diameters, reference, offsets, presence, errors = (forward + signs * backward[:, ::-1]) / 2
    centres = points + compute_normals(points, NORMAL_SMOOTHING_SECTIONS) * spacing_px * offsets
    return LumenSections(
        centres, diameters * spacing_px, reference * spacing_px, presence > 0, errors
    )


@cache
def _get_session(path: Path) -> onnxruntime.InferenceSession:
    return open_session(path)
