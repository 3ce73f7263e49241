"""Converting the U-Net's output maps to each task's regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from learners.angiography.contours import ConnectedComponent, find_components
from learners.angiography.measurement.stenosis import estimate_narrowing
from learners.angiography.unet.settings import UNetSettings
from learners.inference.runtime import sigmoid
from learners.regions import Region, Regions, Suggestion
from learners.shapes import Float32Array, Image, Mask, Polygon
from learners.tasks import STENOSIS, SYNTAX_SEGMENTS, VESSEL, Task

MAX_SEGMENT_POINTS = 60
SEGMENT_LOGIT_STRIDE = 4
TYPICAL_LESION_AREA = 900

type Candidate = tuple[ConnectedComponent, Polygon]


@dataclass(frozen=True)
class UNetOutput:
    """The U-Net's output for one frame. The maps are square, with the frame at their top left.

    Attributes:
        stenosis: The stenosis probabilities.
        vessel: The vessel probabilities.
        segment_logits: The segments' logits, `SEGMENT_LOGIT_STRIDE` times coarser than the maps.
        image: The frame.
    """

    stenosis: Float32Array
    vessel: Float32Array
    segment_logits: Float32Array
    embedding: Float32Array
    image: Image
    settings: UNetSettings

    def to_suggestion(self, task: Task) -> Suggestion:
        """Return the regions of `task`: none if it is untrained or the frame shows no artery."""
        if task not in self.settings.tasks or not self._has_artery():
            return Suggestion((), embedding=self.embedding)
        if task is Task.STENOSIS:
            shown, doubtful = self._extract_lesions()
            return Suggestion(
                shown, self._compute_uncertainty(self.stenosis), doubtful, self.embedding
            )
        if task is Task.VESSELS:
            return Suggestion(
                self._extract_vessels(), self._compute_uncertainty(self.vessel), (), self.embedding
            )
        segments = self._extract_segments()
        uncertainty = (
            float(np.mean([1 - (region.score or 0) for region in segments])) if segments else 0.0
        )
        return Suggestion(segments, uncertainty, (), self.embedding)

    @property
    def _scale(self) -> float:
        return float(max(self.image.shape) / len(self.vessel))

    def _scale_area(self, area_at_512: float) -> float:
        return area_at_512 * (len(self.vessel) / 512) ** 2

    def _has_artery(self) -> bool:
        if Task.VESSELS not in self.settings.tasks:
            return True
        vessel_area = np.count_nonzero(self.vessel > self.settings.vessel_threshold)
        return bool(vessel_area >= self._scale_area(self.settings.least_artery_area))

    def _compute_uncertainty(self, probability: Float32Array) -> float:
        """Return the ambiguous fraction of the predicted area. An empty prediction gives 0."""
        foreground = probability[probability > 0.05]
        ambiguous_area = (4 * foreground * (1 - foreground)).sum()
        confident_area = (foreground**2).sum()
        return float(
            ambiguous_area
            / (ambiguous_area + confident_area + self._scale_area(TYPICAL_LESION_AREA))
        )

    def find_candidates(self) -> list[Candidate]:
        """Return each peak of the stenosis map that is large enough, with its outline."""
        settings = self.settings
        min_area = self._scale_area(settings.least_lesion_area)
        min_peak_area = self._scale_area(settings.least_peak_area)
        return [
            (component, polygon)
            for parent in find_components(self.stenosis, settings.faint_threshold, min_area)
            for component in parent.split_peaks(min_peak_area, settings.lesion_threshold)
            if component.mask.sum() >= min_area and (polygon := component.to_polygon(self._scale))
        ]

    def compute_score_features(self, candidates: Sequence[Candidate]) -> Float32Array:
        """Return a row for each of a frame's candidates, for `score_coefficients` to weight.

        The columns are 1, the logit of the mean probability, the logarithm of the relative area,
        how far the mean probability lies below that of the frame's strongest candidate, and the
        narrowing of the lumen at the frame's full resolution.
        """
        components = [component for component, _ in candidates]
        narrowings = [estimate_narrowing(self.image, polygon) for _, polygon in candidates]
        means = _compute_mean_probabilities(components).clip(0.01, 0.99)
        areas = np.array([component.mask.sum() for component in components]) / self._scale_area(
            TYPICAL_LESION_AREA
        )
        logits = np.log(means / (1 - means))
        gaps = means.max(initial=0) - means
        return np.stack([np.ones_like(means), logits, np.log(areas), gaps, narrowings], axis=1)

    def _score_candidates(self, candidates: Sequence[Candidate]) -> Float32Array:
        if self.settings.score_coefficients is None:
            return _compute_mean_probabilities([component for component, _ in candidates])
        return sigmoid(self.compute_score_features(candidates) @ self.settings.score_coefficients)

    def _extract_lesions(self) -> tuple[Regions, Regions]:
        """Return the candidates that pass the score thresholds, and the others."""
        settings = self.settings
        peaks = self.find_candidates()
        scores = self._score_candidates(peaks)
        candidates = [
            Region(
                STENOSIS, polygon, round(float(score), 3), segment=self._predict_segment(component)
            )
            for (component, polygon), score in zip(peaks, scores, strict=True)
        ]
        candidates.sort(key=lambda region: -(region.score or 0))
        thresholds = [settings.first_score] + [settings.further_score] * (settings.most_lesions - 1)
        shown_count = sum(
            (region.score or 0) >= threshold
            for region, threshold in zip(candidates, thresholds, strict=False)
        )
        return tuple(candidates[:shown_count]), tuple(candidates[shown_count:])

    def _predict_segment(self, component: ConnectedComponent) -> str | None:
        if Task.SEGMENTS not in self.settings.tasks:
            return None
        rows, columns = np.nonzero(component.mask)
        rows, columns = rows + component.window[0].start, columns + component.window[1].start
        mean_logits = self.segment_logits[
            :, rows // SEGMENT_LOGIT_STRIDE, columns // SEGMENT_LOGIT_STRIDE
        ].mean(axis=1)
        return SYNTAX_SEGMENTS[int(mean_logits.argmax())]

    @cached_property
    def _filtered_vessel_map(self) -> Float32Array:
        """The vessel map without its small components."""
        settings = self.settings
        filtered = np.zeros_like(self.vessel)
        for component in find_components(
            self.vessel, settings.vessel_threshold, self._scale_area(settings.least_vessel_area)
        ):
            filtered[component.window] = np.maximum(
                filtered[component.window], component.probability
            )
        return filtered

    def _extract_vessels(self) -> Regions:
        size_px = max(self.image.shape)
        threshold = self.settings.vessel_threshold
        upsampled = cv2.resize(self._filtered_vessel_map, (size_px, size_px))[
            : self.image.shape[0], : self.image.shape[1]
        ]
        mask = upsampled > threshold
        if not mask.any():
            return ()
        return (Region(VESSEL, Mask.from_array(mask), round(float(upsampled[mask].mean()), 3)),)

    def _extract_segments(self) -> Regions:
        settings = self.settings
        segment_indices, confidence = self._classify_vessel_pixels()
        regions = []
        for index in np.unique(
            segment_indices[self._filtered_vessel_map > settings.vessel_threshold]
        ):
            segment_map = self._filtered_vessel_map * (segment_indices == index)
            for component in find_components(
                segment_map,
                settings.vessel_threshold,
                self._scale_area(settings.least_segment_area),
            ):
                if polygon := component.to_polygon(self._scale, MAX_SEGMENT_POINTS):
                    score = float(confidence[component.window][component.mask].mean())
                    regions.append(Region(SYNTAX_SEGMENTS[index], polygon, round(score, 3)))
        return tuple(regions)

    def _classify_vessel_pixels(self) -> tuple[NDArray[np.int64], Float32Array]:
        """Return each vessel pixel's most probable segment index, and its probability."""
        is_vessel = self._filtered_vessel_map > 0
        logits = cv2.resize(self.segment_logits.transpose(1, 2, 0), self.vessel.shape)[is_vessel]
        segment_indices = np.full(is_vessel.shape, -1)
        confidence = np.zeros_like(self.vessel)
        segment_indices[is_vessel] = logits.argmax(axis=1)
        confidence[is_vessel] = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        return segment_indices, confidence


def _compute_mean_probabilities(components: Sequence[ConnectedComponent]) -> Float32Array:
    return np.array(
        [component.probability[component.mask].mean() for component in components], np.float32
    )
