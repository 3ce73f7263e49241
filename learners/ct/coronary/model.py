"""Coronary segmentation and lesion detection: coarse, fine, ensemble and refinement steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from learners.ct.coronary.contrast import estimate_blood_hu, standardise_hu
from learners.ct.coronary.stages import COARSE, FINE, LUMEN, STENOSIS
from learners.ct.measurement.centrelines import trace_centrelines
from learners.ct.measurement.lesions import CtLesion, measure_lesions
from learners.ct.measurement.vessels import (
    SECTION_PX,
    StraightenedVessel,
    build_section_grid,
    downsample_sections,
    interpolate_volume,
    isolate_central_lumen,
    straighten_vessel,
)
from learners.ct.volume import AIR_HU, Volume, VoxelBlock, VoxelMask, resize_volume
from learners.inference.runtime import Runtime
from learners.shapes import Float32Array, Float64Array

STANDARDISED_AIR = standardise_hu(np.array([AIR_HU])).item()
COARSE_THRESHOLD = 0.12
TRACING_THRESHOLD = 0.15
LUMEN_THRESHOLD = 0.5
MARGIN_MM = 5
WALL_MM = 1.2
MAX_VESSEL_VOLUME_ML = 150
"""Ten times the volume of two large trees. An undertrained network can segment the whole chest."""


@dataclass(frozen=True, eq=False)
class CoronarySegmentation:
    """The coronary arteries of one volume.

    Attributes:
        block: The part of `volume` that `probability` and `rejected` cover.
        probability: The lumen probability after refinement.
        rejected: The probability that refinement removed.
        vessels: One vessel for each path from an ostium to a tip.
    """

    volume: Volume
    block: VoxelBlock
    probability: Float32Array
    rejected: Float32Array
    vessels: tuple[StraightenedVessel, ...]

    @property
    def mask(self) -> VoxelMask:
        mask = np.zeros(self.volume.hu.shape, bool)
        mask[self.block] = self.probability > LUMEN_THRESHOLD
        return mask


class CoronaryModel:
    """The networks in a model directory. Those for measurement are loaded on first use."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.coarse = COARSE.load_runtime(directory)
        self.fine = FINE.load_runtime(directory)

    @cached_property
    def lumen(self) -> Runtime:
        return LUMEN.load_runtime(self.directory)

    @cached_property
    def stenosis(self) -> Runtime:
        return STENOSIS.load_runtime(self.directory)

    def measure_lumen(self, segmentation: CoronarySegmentation) -> CoronarySegmentation:
        """Recompute each vessel's sections with the lumen network. The mask is unchanged."""
        if not segmentation.vessels:
            return segmentation
        volume = segmentation.volume
        blood_hu = estimate_blood_hu(volume.resample(COARSE.step_mm))

        def measure_vessel(vessel: StraightenedVessel) -> StraightenedVessel:
            points = build_section_grid(vessel.centreline.points_mm, SECTION_PX)
            straightened = standardise_hu(
                interpolate_volume(volume.hu, volume.spacing_mm, points), blood_hu
            )
            sections = LUMEN.predict_probabilities(
                self.lumen, straightened, LUMEN.tile_array(straightened.shape), STANDARDISED_AIR
            )
            return isolate_central_lumen(vessel.centreline, sections)

        return replace(segmentation, vessels=tuple(map(measure_vessel, segmentation.vessels)))

    def segment(self, volume: Volume) -> CoronarySegmentation:
        """Segment the arteries. The result is empty if their volume is implausibly large."""
        coarse_volume = volume.resample(COARSE.step_mm)
        blood_hu = estimate_blood_hu(coarse_volume)
        coarse = predict_coarse_probability(self.coarse, coarse_volume, blood_hu)
        candidates_mm = coarse_volume.to_mm(np.argwhere(coarse > COARSE_THRESHOLD))
        if not 0 < len(candidates_mm) * COARSE.step_mm**3 < 1000 * MAX_VESSEL_VOLUME_ML:
            empty = np.zeros((0, 0, 0), np.float32)
            return CoronarySegmentation(volume, (slice(0, 0),) * 3, empty, empty, ())
        block = volume.get_bounding_block(candidates_mm, MARGIN_MM)
        heart = volume.crop(block).resample(FINE.step_mm)
        origin_mm = _get_block_origin_mm(volume, block)
        corners = FINE.tile_voxels(heart.to_index(candidates_mm - origin_mm))
        lumen = FINE.predict_probabilities(
            self.fine, standardise_hu(heart.hu, blood_hu), corners, STANDARDISED_AIR
        )
        # The ensemble is a product. The coarse network separates arteries from veins but blurs
        # their width, so an average would fill in the stenoses.
        voxels = np.nonzero(lumen > 0.01)
        context = interpolate_volume(
            coarse, coarse_volume.spacing_mm, heart.to_mm(np.transpose(voxels)) + origin_mm
        )
        lumen[voxels] *= np.minimum(1, context / COARSE_THRESHOLD)
        return refine_segmentation(volume, block, heart, lumen)

    def detect_lesions(self, segmentation: CoronarySegmentation) -> list[CtLesion]:
        """Return the lesions that the stenosis network detects, the most severe first."""
        return measure_lesions(
            segmentation.vessels, [self._score_sections(vessel) for vessel in segmentation.vessels]
        )

    def _score_sections(self, vessel: StraightenedVessel) -> Float64Array:
        """Return the stenosis network's score for each section."""
        straightened = downsample_sections(vessel.sections)
        probabilities = STENOSIS.predict_probabilities(
            self.stenosis, straightened, STENOSIS.tile_array(straightened.shape), 0
        )
        section_indices = np.arange(len(vessel.sections))
        central_scores = probabilities[:, 3:5, 3:5].mean((1, 2))
        return np.asarray(
            np.interp((section_indices - 0.5) / 2, np.arange(len(straightened)), central_scores)
        )


def predict_coarse_probability(
    runtime: Runtime, coarse_volume: Volume, blood_hu: float
) -> Float32Array:
    """Return the coarse network's artery probability for each voxel of `coarse_volume`."""
    corners = COARSE.tile_array(coarse_volume.hu.shape)
    return COARSE.predict_probabilities(
        runtime, standardise_hu(coarse_volume.hu, blood_hu), corners, STANDARDISED_AIR
    )


def refine_segmentation(
    volume: Volume, block: VoxelBlock, heart: Volume, lumen: Float32Array
) -> CoronarySegmentation:
    """Trace centrelines, and keep the voxels within the reference radius of one.

    Args:
        heart: `block` of `volume`, resampled to an isotropic grid.
        lumen: The lumen probability on the grid of `heart`.
    """
    voxels = np.argwhere(lumen > TRACING_THRESHOLD)
    centrelines = trace_centrelines(heart.to_mm(voxels), FINE.step_mm)
    vessels = [straighten_vessel(line, lumen, heart.spacing_mm) for line in centrelines]
    candidates, refined = np.argwhere(lumen > 0.02), np.zeros_like(lumen)
    if vessels:
        points = np.concatenate([vessel.centreline.points_mm for vessel in vessels])
        radii_mm = np.concatenate([vessel.reference_mm / 2 + WALL_MM for vessel in vessels])
        neighbours = KDTree(heart.to_mm(candidates)).query_ball_point(points, radii_mm)
        kept_indices = tuple(candidates[np.unique(np.concatenate(neighbours)).astype(int)].T)
        refined[kept_indices] = lumen[kept_indices]
    origin_mm = _get_block_origin_mm(volume, block)
    shape = volume.hu[block].shape
    translated_vessels = tuple(
        StraightenedVessel(
            replace(v.centreline, points_mm=v.centreline.points_mm + origin_mm), v.sections
        )
        for v in vessels
    )
    return CoronarySegmentation(
        volume,
        block,
        resize_volume(refined, shape),
        resize_volume(lumen - refined, shape),
        translated_vessels,
    )


def build_segmentation_from_mask(volume: Volume, mask: VoxelMask) -> CoronarySegmentation:
    """Compute the centrelines and diameters of an annotated `mask`, which must not be empty."""
    block = volume.get_bounding_block(volume.to_mm(np.argwhere(mask)), MARGIN_MM)
    heart = volume.crop(block).resample(FINE.step_mm)
    return refine_segmentation(
        volume, block, heart, resize_volume(mask[block].astype(np.float32), heart.hu.shape)
    )


def _get_block_origin_mm(volume: Volume, block: VoxelBlock) -> Float64Array:
    return np.asarray(np.multiply([axis.start for axis in block], volume.spacing_mm))
