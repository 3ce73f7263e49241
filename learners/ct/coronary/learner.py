"""The learner of `ct-coronary`, which maps slices to and from a model of whole volumes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from learners.ct.coronary.model import LUMEN_THRESHOLD, CoronaryModel, CoronarySegmentation
from learners.ct.slices import LazyVolume, Slice, require_slice
from learners.protocol import Example, Run
from learners.regions import Region, Regions, Suggestion
from learners.shapes import BinaryMask, Float32Array, Image, Mask
from learners.tasks import VESSEL, Task

CACHED_VOLUME_COUNT = 256
DOUBTFUL_THRESHOLD = 0.25
HALF_UNCERTAINTY_AREA_MM2 = 15
EMBEDDING_GRID_SIZE = 6


class CoronaryPredictor:
    """Segments a volume once, when the first of its slices is requested."""

    def __init__(self, directory: Path) -> None:
        self.model = CoronaryModel(directory)
        self._cache: dict[str, list[Suggestion]] = {}

    def predict(self, images: Sequence[Image | Slice], task: Task) -> list[Suggestion]:
        """Call `predict_slices`. Raises `UserError` for an image that is not a `Slice`."""
        return self.predict_slices([require_slice(image) for image in images], task)

    def predict_slices(self, slices: Sequence[Slice], task: Task) -> list[Suggestion]:
        """Return one suggestion for each of `slices`."""
        return [self._predict_volume(item.volume)[item.index] for item in slices]

    def _predict_volume(self, volume: LazyVolume) -> list[Suggestion]:
        # The cache holds the key and not `volume`, which may keep its voxels in memory.
        if not (suggestions := self._cache.get(volume.key)):
            segmentation = self.model.segment(volume.load())
            depth = len(segmentation.volume.hu)
            suggestions = [build_slice_suggestion(segmentation, index) for index in range(depth)]
            recent = list(self._cache.items())[-CACHED_VOLUME_COUNT:]
            self._cache = dict([*recent, (volume.key, suggestions)])
        return suggestions


class CoronaryLearner:
    """Trains and loads the four networks of a `CoronaryModel`."""

    def load(self, folder: Path) -> CoronaryPredictor:
        return CoronaryPredictor(folder)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        from learners.ct.coronary.patches import build_training_volumes
        from learners.ct.coronary.training import train_coronary

        train_coronary(build_training_volumes(examples, task), start, run)


def build_slice_suggestion(segmentation: CoronarySegmentation, slice_index: int) -> Suggestion:
    """Build one slice's suggestion.

    Its uncertainty grows with the area that has a low probability or was rejected by refinement.
    """
    depth, height, width = segmentation.volume.hu.shape
    lumen, rejected = np.zeros((2, height, width), np.float32)
    z_range, *yx_ranges = segmentation.block
    if z_range.start <= slice_index < z_range.stop:
        lumen[tuple(yx_ranges)] = segmentation.probability[slice_index - z_range.start]
        rejected[tuple(yx_ranges)] = segmentation.rejected[slice_index - z_range.start]
    vessel_mask = lumen > LUMEN_THRESHOLD
    # Low probability at a confident vessel's border is partial volume, not uncertainty.
    dilated_mask = cv2.dilate(vessel_mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    doubtful_mask = (lumen + rejected > DOUBTFUL_THRESHOLD) & ~dilated_mask
    doubtful_area_mm2 = float(doubtful_mask.sum() * np.prod(segmentation.volume.spacing_mm[1:]))
    thumbnail = cv2.resize(
        lumen, (EMBEDDING_GRID_SIZE, EMBEDDING_GRID_SIZE), interpolation=cv2.INTER_AREA
    )
    return Suggestion(
        _build_regions(vessel_mask, lumen),
        uncertainty=doubtful_area_mm2 / (doubtful_area_mm2 + HALF_UNCERTAINTY_AREA_MM2),
        doubtful=_build_regions(doubtful_mask, lumen + rejected),
        embedding=np.append(10 * np.sqrt(thumbnail), np.float32(slice_index / depth)),
    )


def _build_regions(mask: BinaryMask, probability: Float32Array) -> Regions:
    if not mask.any():
        return ()
    return (
        Region(
            VESSEL,
            Mask.from_array(mask),
            float(np.ceil(1000 * probability[mask].mean())) / 1000,
        ),
    )
