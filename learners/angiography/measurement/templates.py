"""Estimating lumen diameters by fitting blurred templates to cross-sections.

A lumen no wider than the blur has the same apparent width at any diameter, and only its depth
varies. The relation of depth to diameter (proportional for a round lumen, constant for a slit) is
therefore estimated from the wider sections of the same vessel, as are the blur and the shape.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from learners.angiography.measurement.centreline import (
    ComplexPoints,
    compute_normals,
    find_min_cost_path,
    interpolate_at,
    refine_path,
)
from learners.shapes import BoolArray, Float32Array, Float64Array

# Lengths are in samples, spaced so that the healthy vessel is about HEALTHY_DIAMETER wide.
HEALTHY_DIAMETER = 16
SECTION_OFFSETS = np.arange(-18, 19)
DIAMETERS = (27 * np.linspace(0.04, 1, 44) ** 1.3).astype(np.float32)
BLUR_SIGMAS = np.geomspace(0.7, 4.6, 8)
DEPTH_POWERS = np.linspace(0, 1, 9, dtype=np.float32)
# An attenuation profile is (1 - x ** 2) ** roundness: flat, round or bell-shaped.
ROUNDNESSES = (0.0, 0.5, 1.5)
ROUNDNESS_PENALTIES = (1.01, 1, 1.08)
DEPTH_TOLERANCE = 0.04
INDEPENDENT_SAMPLES = 8
MIN_SPACING_PX = 0.65
SECTION_BLUR = 0.58
MISFIT_WINDOW_SECTIONS = 9
MAX_MISFIT = 0.03
MIN_HEALTHY_SECTIONS = 4
MAX_HEALTHY_SECTIONS = 18
MAX_REFERENCE_RATIO = 2.3
NEIGHBOUR_ALLOWANCE = 0.1
MIN_CONTRAST = 0.05
MIN_EXPLAINED_FRACTION = 0.7
MIN_CLEAR_FRACTION = 0.5
_JUMP_COST = 0.7 * np.subtract.outer(DIAMETERS, DIAMETERS) ** 2
_SLIT_COST = 2 * (1 - DEPTH_POWERS) ** 2


@dataclass(frozen=True)
class TemplateFit:
    """Each section's diameter and reference diameter.

    Attributes:
        misfit: The fraction of the signal that the templates miss systematically, as opposed to
            noise. A branch, an overlap or an irregular lumen raises it.
    """

    diameters_px: Float32Array
    reference_px: Float32Array
    misfit: float


def fit_templates(
    patch: Float32Array, points: ComplexPoints, lesion: slice, width_px: float
) -> TemplateFit | None:
    """Fit the sections at `points` of a vessel whose healthy width is about `width_px`.

    Returns:
        None if the misfit exceeds `MAX_MISFIT`, or a side of `lesion` has no clear healthy vessel.
    """
    spacing_px = max(MIN_SPACING_PX, 1.15 * width_px / HEALTHY_DIAMETER)
    offsets = compute_normals(points, 2.5)[:, None] * (spacing_px * SECTION_OFFSETS)
    strip = interpolate_at(patch, points[:, None] + offsets)
    cv2.GaussianBlur(strip, (1, 5), 0, strip, SECTION_BLUR)
    outside_lesion = np.ones(len(points), bool)
    outside_lesion[lesion] = False
    if (fit := _fit_sections(strip, outside_lesion)) is None:
        return None
    diameters, is_clear, misfit = fit
    diameters_px = diameters * np.float32(spacing_px)
    reference_px = _fit_reference_diameters(diameters_px, is_clear, lesion)
    return None if reference_px is None else TemplateFit(diameters_px, reference_px, misfit)


def _fit_sections(
    strip: Float32Array, outside_lesion: BoolArray
) -> tuple[Float32Array, BoolArray, float] | None:
    """Return each row's diameter in samples, whether it shows one clear vessel, and the misfit."""
    whitening, templates, norms = _build_templates()
    profiles = _isolate_attenuation(strip) @ whitening
    energy = (profiles**2).sum(1) + 1e-9
    blur_model = _select_blur_model(profiles[::2], energy[::2])
    matches, norm = profiles @ templates[blur_model].T, norms[blur_model]
    best_indices = matches.argmax(1)
    best_matches = matches.max(1)
    depths, residuals = best_matches / norm[best_indices], energy - best_matches**2
    is_clear = (best_matches**2 > MIN_EXPLAINED_FRACTION * energy) & (depths > MIN_CONTRAST)
    is_clear &= best_indices < len(DIAMETERS) - 1
    is_healthy = is_clear & outside_lesion
    errors = profiles - best_matches[:, None] * templates[blur_model][best_indices]
    systematic_errors = cv2.blur(errors, (1, MISFIT_WINDOW_SECTIONS))
    misfit = float((systematic_errors**2).sum() / energy.sum())
    # Any texture has a few dark minima, and the gaps between them would resemble a tight lesion.
    if not is_healthy.any() or is_clear.mean() < MIN_CLEAR_FRACTION or misfit > MAX_MISFIT:
        return None
    relative_diameters = DIAMETERS / _compute_quantile(DIAMETERS[best_indices[is_healthy]])
    expected_matches = (
        _compute_quantile(depths[is_healthy]) * norm * relative_diameters ** DEPTH_POWERS[:, None]
    )
    # A branch or a crossing vessel leaves a large residual, which down-weights its section.
    noise = (residuals + _compute_quantile(residuals))[:, None] / INDEPENDENT_SAMPLES + 1e-9
    depth_variation = depths[is_healthy].std() / depths[is_healthy].mean()
    variance = noise + ((DEPTH_TOLERANCE + 0.2 * depth_variation) * expected_matches[:, None]) ** 2
    # Twice the negative log likelihood, for a depth that may deviate a little from the expected.
    costs = (matches - expected_matches[:, None]) ** 2 / variance - np.maximum(
        matches, 0
    ) ** 2 / noise
    power_costs = costs[:, ~outside_lesion].min(2).sum(1) + _SLIT_COST
    return _fit_smooth_diameters(costs[power_costs.argmin()]), is_clear, misfit


def _fit_reference_diameters(
    diameters_px: Float32Array, is_clear: BoolArray, lesion: slice
) -> Float32Array | None:
    """Return the line through the typical healthy diameters before and after the lesion."""
    clear_indices = np.flatnonzero(is_clear)
    mean_indices = []
    widths = []
    for outward_indices in (
        clear_indices[clear_indices < lesion.start][::-1],
        clear_indices[clear_indices >= lesion.stop],
    ):
        side_indices = outward_indices[:MAX_HEALTHY_SECTIONS]
        if len(side_indices) < MIN_HEALTHY_SECTIONS:
            return None
        mean_indices.append(side_indices.mean())
        widths.append(_compute_quantile(diameters_px[side_indices], 0.45))
    # Such a ratio means two vessels: the centreline has run into the aorta or a side branch.
    if max(widths) > MAX_REFERENCE_RATIO * min(widths):
        return None
    slope = (widths[1] - widths[0]) / (mean_indices[1] - mean_indices[0])
    line = widths[0] + slope * (np.arange(len(is_clear)) - mean_indices[0])
    return np.asarray(np.maximum(line, min(widths) / 2), np.float32)


def _isolate_attenuation(strip: Float32Array) -> Float32Array:
    """Return the negated intensity relative to the background, without adjacent vessels."""
    smoothed = np.asarray(cv2.blur(strip, (3, 1)), np.float32)
    centre = len(SECTION_OFFSETS) // 2
    background = smoothed.max(1, keepdims=True) + 1
    allowance = (
        NEIGHBOUR_ALLOWANCE
        * _compute_quantile(1 - smoothed[:, centre] / background[:, 0])
        * background
    )
    running_max = np.empty_like(strip)
    running_max[:, centre:] = np.maximum.accumulate(smoothed[:, centre:], axis=1)
    running_max[:, centre::-1] = np.maximum.accumulate(smoothed[:, centre::-1], axis=1)
    return np.asarray(np.maximum(strip, running_max - allowance) / -background, np.float32)


def _select_blur_model(profiles: Float32Array, energy: Float32Array) -> int:
    """Return the index of the best-fitting blur and roundness. A tie favours a round lumen."""
    _, templates, norms = _build_templates()
    unit_profiles = profiles / np.sqrt(energy[:, None] + 0.1 * _compute_quantile(energy, 0.7))
    fits = (
        (templates.reshape(-1, len(SECTION_OFFSETS)) @ unit_profiles.T)
        .reshape(*norms.shape, -1)
        .max(1)
    )
    residuals_by_model = ((unit_profiles**2).sum(1) - fits**2).sum(1).reshape(len(BLUR_SIGMAS), -1)
    return int((residuals_by_model * ROUNDNESS_PENALTIES).argmin())


def _compute_quantile(values: Float32Array, fraction: float = 0.5) -> float:
    """Return a quantile without interpolation, ten times as fast as NumPy's on short arrays."""
    return float(np.sort(values)[int(fraction * len(values))])


def _fit_smooth_diameters(costs: Float32Array) -> Float32Array:
    """Return the diameters that minimize `costs` plus a penalty on changes between sections."""
    path = refine_path(find_min_cost_path(costs, _JUMP_COST), costs)
    return np.asarray(np.interp(path, np.arange(len(DIAMETERS)), DIAMETERS), np.float32)


@cache
def _build_templates() -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return a whitening matrix, unit templates by blur model and diameter, and their norms."""
    texture_covariance = 0.8 * np.exp(
        -0.5 * (np.subtract.outer(SECTION_OFFSETS, SECTION_OFFSETS) / (HEALTHY_DIAMETER / 2)) ** 2
    )
    slope_covariance = 1e8 + 1e5 * np.outer(SECTION_OFFSETS, SECTION_OFFSETS)
    noise_covariance = np.diag(1 / np.clip((19.5 - np.abs(SECTION_OFFSETS)) / 7, 0, 1))
    variances, eigenvectors = np.linalg.eigh(
        noise_covariance + texture_covariance + slope_covariance
    )
    whitening = eigenvectors / np.sqrt(variances)
    lumen_offsets = (np.arange(40) + 0.5) / 20 - 1
    distances = SECTION_OFFSETS[:, None] - DIAMETERS[:, None, None] / 2 * lumen_offsets
    profiles: list[Float64Array] = []
    for sigma in BLUR_SIGMAS:
        kernel = np.exp(-0.5 * np.minimum(np.abs(distances) / sigma, 8) ** 2)
        kernel *= DIAMETERS[:, None, None] / len(lumen_offsets) / (sigma * np.sqrt(2 * np.pi))
        profiles += [
            kernel @ (1 - lumen_offsets**2) ** roundness @ whitening for roundness in ROUNDNESSES
        ]
    norms = np.linalg.norm(profiles, axis=2)
    unit_profiles = np.array(profiles) / norms[..., None]
    return whitening.astype(np.float32), unit_profiles.astype(np.float32), norms.astype(np.float32)
